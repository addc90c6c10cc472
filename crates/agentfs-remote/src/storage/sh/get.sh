# Arguments: the most bytes to send inline, the most to send in all, then paths. For each it prints
# its entry and its content in base64, or its entry and `large`, or one word.
inline=$1 budget=$2
shift 2

# If all are small files that stay as they are, a few processes are enough. It then prints `joined`,
# their entries, and all their content as one. Otherwise it fails.
join() {
  for path; do
    case $PWD${path#.} in //proc/* | //sys/*) return 1 ;; esac
    [ -f "$path" ] && [ -r "$path" ] && ! has_link "$path" || return
  done
  entries=$(stat -c "$ENTRY" "$@") || return
  total=0
  set -f
  IFS=$NEWLINE
  for entry in $entries; do
    size=${entry#*|}
    size=${size%%|*}
    total=$((total + size))
    [ "$size" -le "$inline" ] && [ "$total" -le "$budget" ] || return
  done
  content=$(cat "$@" | head -c $((total + 1)) | base64)
  [ "$(stat -c "$ENTRY" "$@")" = "$entries" ] && printf 'joined\n%s\n%s\n' "$entries" "$content"
} 2>/dev/null
[ $# -gt 1 ] && (join "$@") && exit

for path; do
  [ "$budget" -gt 0 ] || break
  if has_link "$path"; then echo link; continue; fi
  if [ ! -f "$path" ]; then echo missing; continue; fi
  # Read again until the file is the same before and after, or has only grown, as a log does.
  content=changing
  for try in 1 2 3 4 5; do
    entry=$(stat -c "$ENTRY" "$path" 2>/dev/null) || break
    size=${entry#*|} inode=${entry#*|*|*|}
    size=${size%%|*} inode=${inode%% *}
    if [ "$size" -gt "$inline" ]; then content=large; break; fi
    if [ ! -r "$path" ]; then content=denied; break; fi
    # The kernel's own files claim to be empty, whatever they hold.
    [ "$size" -gt 0 ] && most=$size || most=$inline
    read=$(head -c "$most" "$path" 2>/dev/null | base64)
    after=$(stat -c "$ENTRY" "$path" 2>/dev/null)
    grown=${after#*|*|*|"$inode" }
    if [ "$after" = "$entry" ] || { [ "$size" -gt 0 ] && [ "${grown%% *}" -gt "$size" ]; } 2>/dev/null; then
      content=$read
      break
    fi
  done
  if [ -z "$entry" ]; then echo missing; continue; fi
  [ "$content" = large ] || budget=$((budget - size))
  printf '%s\n%s\n.\n' "$entry" "$content"
done
