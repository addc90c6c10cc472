# Arguments: paths, with a `/` after a directory's, and each directory after all that it holds. It
# prints how many files went, or one word. A directory that has gained something is left.
count=0
for path; do
  shift
  if has_link "${path%/*}"; then echo link; exit; fi
  case $path in
    */) dirs="$dirs
$path" ;;
    *) if [ -L "$path" ] || { [ -e "$path" ] && [ ! -d "$path" ]; }; then
        set -- "$@" "$path"
        count=$((count + 1))
      fi ;;
  esac
done
rm -f "$@" || { echo denied; exit; }
printf '%s\n' "$dirs" | while IFS= read -r dir; do
  [ -z "$dir" ] || { rm -rf "$dir.agentfs-tmp" "$dir.agentfs-copy"; rmdir "$dir"; } 2>/dev/null
done
echo $count
