# Arguments: runs of files, each after its length. A file is its path, its precondition, its size, its
# content or else the staged file that holds it, and how many of its old bytes stay before and after
# that content. For each it prints its new version, or one word.

# Content is `=` and a format for printf, which takes no process, or else base64.
decode() {
  case $1 in =*) printf "${1#=}" ;; *) printf %s "$1" | base64 -d ;; esac
}

put() {
  path=$1 dir=${1%/*}
  if has_link "$path"; then echo link; return; fi
  if ! holds "$path" "$2"; then echo precondition; return; fi
  if [ ! -d "$dir" ] && ! mkdir -p "$dir" 2>/dev/null; then
    while [ ! -e "$dir" ]; do dir=${dir%/*}; done
    if [ -d "$dir" ]; then echo denied; else echo parent; fi
    return
  fi
  lock 9 "$dir" || return
  if ! holds "$path" "$2"; then echo precondition; return; fi
  if [ -d "$path" ]; then echo directory; return; fi
  if [ ! -w "$dir" ] || { [ -e "$path" ] && ! { [ -f "$path" ] && [ -w "$path" ]; }; }; then echo denied; return; fi

  temp=$dir/.agentfs-tmp
  rm -f "$temp"
  {
    [ "$6" = 0 ] || head -c "$6" "$path"
    if [ -n "$5" ]; then cat "$5"; else decode "$4"; fi
    [ "$7" = 0 ] || tail -c "$7" "$path"
  } >"$temp"
  # A command takes no lock, so it may have changed the bytes that were kept.
  if [ "$6$7" != 00 ] && ! holds "$path" "$2"; then rm -f "$temp"; echo precondition; return; fi
  if [ "$(stat -c %s "$temp")" != "$3" ]; then rm -f "$temp"; echo full; return; fi
  if [ -f "$path" ]; then
    chown "$(stat -c %u:%g "$path")" "$temp" 2>/dev/null
    chmod "$(stat -c %a "$path")" "$temp"
    # A version must not repeat, however coarse the clock.
    while [ "$(stat -c %y "$temp")" = "$(stat -c %y "$path")" ]; do touch "$temp" || return; done
  fi
  sync "$temp" 2>/dev/null
  if ! mv -fT "$temp" "$path" 2>/dev/null; then
    rm -f "$temp"
    if [ -d "$path" ]; then echo directory; else echo denied; fi
    return
  fi
  sync "$dir" 2>/dev/null
  echo "=$(version "$path")"
}

# A run is in one directory, and has its content with it. If all its files are new, this stores them
# with a few processes in all. Otherwise it fails, and has changed no file.
put_new() {
  left=$1 dir=${2%/*} names= sizes=
  shift
  ! has_link "$dir" && { [ -d "$dir" ] || mkdir -p "$dir"; } && lock 9 "$dir" && cd "$dir" || return
  temp=.agentfs-copy
  rm -rf $temp && mkdir $temp || return
  while [ "$left" -gt 0 ]; do
    name=./${1##*/}
    [ ! -e "$name" ] && [ ! -L "$name" ] && [ ! -e "$temp/$name" ] && decode "$4" >"$temp/$name" || break
    names=$names$name$NEWLINE sizes="$sizes$3 " left=$((left - 1))
    shift 7
  done
  set -f
  IFS=$NEWLINE
  set -- $names
  if [ "$left" -gt 0 ] || [ "$(cd $temp && stat -c %s "$@" | tr '\n' ' ')" != "$sizes" ]; then
    rm -rf $temp
    return 1
  fi
  if (cd $temp && { sync "$@"; mv -f "$@" ..; }) && versions=$(stat -c "=$VERSION" "$@"); then
    printf '%s\n' "$versions"
  else
    for name; do [ -e "$temp/$name" ] && echo denied || echo "=$(version "$name")"; done
  fi
  rm -rf $temp
  sync .
  return 0
} 2>/dev/null

while [ $# -gt 0 ]; do
  count=$1
  shift
  if [ "$count" -gt 1 ] && (put_new "$count" "$@"); then
    shift $((7 * count))
    continue
  fi
  while [ "$count" -gt 0 ]; do
    outcome=$(put "$1" "$2" "$3" "$4" "$5" "$6" "$7")
    printf '%s\n' "${outcome:-denied}"
    [ -z "$5" ] || rm -f "$5"
    shift 7
    count=$((count - 1))
  done
done
