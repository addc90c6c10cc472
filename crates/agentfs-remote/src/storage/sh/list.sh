# Arguments: the path of a directory, and then `children`, or `files` and a pattern for their names,
# or `search`, that pattern, and patterns for grep. The fifth is `pruned`. It prints entries. Links
# are listed whatever their names, since one may lead to a directory.
#
# `occupied` is `children` with a few files from inside each subdirectory, each after a `>`. `first`
# is `files`, but only as many as its fourth argument. `everything` has what is not a file too.
[ -d "$1" ] && ! has_link "$1" || exit 0
pruned=$5
case $2 in
  children) depth='-maxdepth 1'; walk "$1" -exec stat -c "$ENTRY" {} + ;;
  occupied)
    (depth='-maxdepth 1'; walk "$1" -exec stat -c "$ENTRY" {} +)
    for child in "$1"/*/ "$1"/.[!.]*/; do
      [ -d "$child" ] && [ ! -L "${child%/}" ] || continue
      case $child in *"$NEWLINE"*) continue ;; esac
      # A glob takes no process, and most directories have a file of their own.
      for file in "$child"*; do
        case $file in *"$NEWLINE"*) continue ;; esac
        if [ -f "$file" ] && [ ! -L "$file" ]; then printf '>%s\n' "$file"; continue 2; fi
      done
      walk "${child%/}" -type f -print | head -n 3 | sed -n 's|^\./|>./|p'
    done ;;
  first) walk "$1" -type f -name "$3" -print | head -n "$4" | while IFS= read -r path; do
      case $path in ./*) stat -c "$ENTRY" "$path" 2>/dev/null || echo unreadable ;; *) echo "$path" ;; esac
    done ;;
  everything) walk "$1" -exec stat -c "$ENTRY" {} + ;;
  files) walk "$1" \( -type l -o -type f -name "$3" \) -exec stat -c "$ENTRY" {} + ;;
  search)
    # Other patterns pass the files in which the text has other bytes: UTF-16, and those with a
    # Kelvin sign or a long s. Only exit code 2 is a failure of grep's.
    export ENTRY TEXT="$4" OTHER="$(printf '^\377\376\n^\376\377\n\342\204\252\n\305\277')"
    [ -n "$TEXT" ] || TEXT=$(printf '[\200-\377]')
    walk "$1" -type l -exec stat -c "$ENTRY" {} + -o -type f -name "$3" -exec sh -c '
      files=$(grep -ali -e "$TEXT" -e "$OTHER" "$@"); status=$?
      [ -z "$files" ] || printf "%s\n" "$files" | tr "\n" "\0" | xargs -0 stat -c "$ENTRY"
      [ $status -lt 2 ]' sh {} + |
    # A large binary file is not worth sending only to be skipped. Its mark is control bytes, as
    # many as the kit asks for: NULs alone may be text in UTF-16, or a damaged log.
    while IFS= read -r entry; do
      size=${entry#*|} path=./${entry#*|./}
      size=${size%%|*}
      if [ "$size" -gt 65536 ] 2>/dev/null && [ $(head -c 65536 "$path" | tr -cd '\1-\7\16-\31\34-\37\177' | wc -c) -ge 2048 ]; then
        case $(head -c 2 "$path" | base64) in //4= | /v8=) ;; *) continue ;; esac
      fi
      printf '%s\n' "$entry"
    done ;;
esac
