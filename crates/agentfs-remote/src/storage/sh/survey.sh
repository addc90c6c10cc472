# Arguments: the path of the directory where a search starts, and `pruned`. It prints the entries of
# the files that decide what git ignores, in it and above it, and the directories near its top, each
# after a `>`.
[ -d "$1" ] && ! has_link "$1" || exit 0
pruned=$2
export ENTRY
describe='for path; do
  shift
  set -- "$@" "$path"
  case $path in */.git) [ -L "$path" ] || set -- "$@" "$path/index" "$path/info/exclude" ;; esac
done
stat -c "$ENTRY" "$@" 2>/dev/null; true'

above=$1
while [ "$above" != . ]; do
  above=${above%/*}
  sh -c "$describe" sh "$above/.git" "$above/.gitignore"
done
walk "$1" \( -name .git -prune -o -name .gitignore \) -exec sh -c "$describe" sh {} +
depth='-maxdepth 4'
walk "$1" -name .git -prune -o -type d -print | head -n 20000 | sed -n 's|^\./|>./|p'
