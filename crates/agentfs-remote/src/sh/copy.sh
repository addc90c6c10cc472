# Arguments: a verb, and then that verb's own.
verb=$1
shift
case $verb in
  # Paths. It prints the mode and the path of each that is there.
  modes) stat -c '%a %n' "$@" 2>/dev/null ;;
  # A mode, then paths. Changing a mode changes a file's version, so those that have it are passed over.
  chmod)
    mode=$1
    shift
    find "$@" -prune -type f ! -perm "$mode" -exec chmod "$mode" {} + ;;
  # A directory. It prints the path and the target of each link, with a NUL after each.
  links)
    [ -d "$1" ] && ! has_link "$1" || exit 0
    find "$1" -type l -exec sh -c '
      for link; do printf "%s\0" "$link"; readlink "$link"; printf "\0"; done' sh {} + 2>/dev/null ;;
  # A path and a target, to make a link, or a path alone, to remove one. It prints `done`.
  link)
    ! has_link "${1%/*}" || exit 0
    if [ $# = 1 ]; then
      { [ ! -L "$1" ] || rm -f "$1"; } && echo done
    else
      # A directory whose files have all been deleted may still be there.
      [ -L "$1" ] || rmdir "$1" 2>/dev/null
      mkdir -p "${1%/*}" && ln -sT -- "$2" "$1" && echo done
    fi ;;
  # It prints the root's path, with no link in it and no slash at its end.
  root) printf %s "${PWD%/}" ;;
  # A holder, seconds, then a key for each directory. Each has a file that names its holder, and when
  # that turn ends by this machine's clock. It prints `busy` if another holder has any of them.
  turn)
    holder=$1 seconds=$2
    shift 2
    lock 9 "$STAGING" && now=$(date +%s) || exit 0
    turn=$STAGING/.agentfs-lock.turn
    for key; do
      { read -r other until <"$turn-$key"; } 2>/dev/null || continue
      if [ "$other" != "$holder" ] && [ "$until" -gt "$now" ]; then echo busy; exit; fi
    done
    for key; do
      rm -f "$turn-$key"
      [ "$seconds" = 0 ] || echo "$holder $((now + seconds))" >"$turn-$key"
    done ;;
esac
