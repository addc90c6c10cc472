# Arguments, for each file: its path, its precondition, its size, and its content in base64 or else
# the staged file that holds it. For each it prints its new version, or one word.
put() {
  path=$1 dir=${1%/*}
  if has_link "$path"; then echo link; return; fi
  if ! holds "$path" "$2"; then echo precondition; return; fi
  if [ ! -d "$dir" ] && ! mkdir -p "$dir" 2>/dev/null; then
    while [ ! -e "$dir" ]; do dir=${dir%/*}; done
    if [ -d "$dir" ]; then echo denied; else echo parent; fi
    return
  fi
  exec 9<"$dir" && flock 9 || return
  if ! holds "$path" "$2"; then echo precondition; return; fi
  if [ -d "$path" ]; then echo directory; return; fi
  if [ ! -w "$dir" ] || { [ -e "$path" ] && ! { [ -f "$path" ] && [ -w "$path" ]; }; }; then echo denied; return; fi

  temp=$dir/.agentfs-tmp
  rm -f "$temp"
  if [ -n "$5" ]; then cat "$5"; else printf %s "$4" | base64 -d; fi >"$temp"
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

while [ $# -gt 0 ]; do
  outcome=$(put "$1" "$2" "$3" "$4" "$5")
  printf '%s\n' "${outcome:-denied}"
  [ -z "$5" ] || rm -f "$5"
  shift 5
done
