# Arguments: the most bytes to send inline, the most to send in all, then paths. For each it prints
# its entry and its content in base64, or its entry and `large`, or one word.
inline=$1 budget=$2
shift 2
for path; do
  [ "$budget" -gt 0 ] || break
  if has_link "$path"; then echo link; continue; fi
  if [ ! -f "$path" ]; then echo missing; continue; fi
  # Read again until the file is the same before and after.
  before=
  while entry=$(stat -c "$ENTRY" "$path" 2>/dev/null); [ "$entry" != "$before" ]; do
    before=$entry size=${entry#*|}
    size=${size%%|*}
    if [ "${size:-0}" -gt "$inline" ]; then content=large; break; fi
    content=$(base64 "$path" 2>/dev/null) || content=denied
  done
  if [ -z "$entry" ]; then echo missing; continue; fi
  [ "$content" = large ] || budget=$((budget - size))
  printf '%s\n%s\n.\n' "$entry" "$content"
done
