# What the scripts on files start with. Each path is relative to the root, and starts with `./`.
export LC_ALL=C TZ=UTC0
VERSION='%i %s %y %z'
# An entry is its mode in hex, size, time, version and path.
ENTRY="%f|%s|%Y|$VERSION|%n"
NEWLINE='
'

# Whether the path, or a directory above it, is a link.
has_link() {
  at=$1
  while [ "$at" != . ]; do
    [ -L "$at" ] && return
    at=${at%/*}
  done
  return 1
}

version() { stat -c "$VERSION" "$1" 2>/dev/null; }

# Whether a file meets a precondition: `*` for any, `-` for none, or `=` and a version.
holds() {
  case $2 in
    '*') ;;
    -) [ ! -f "$1" ] ;;
    *) [ -f "$1" ] && [ "=$(version "$1")" = "$2" ] ;;
  esac
}

# Runs find over a directory, past names with a line feed in them, the kernel's own
# trees, our temporary files, and the paths in `pruned`, which has a pattern on each line.
walk() {
  top=$1
  shift
  set -- \) -prune -o -name "*$NEWLINE*" -prune -exec echo unnameable \; -o "$@"
  [ "$PWD" != / ] || set -- -o -path ./proc -o -path ./sys -o -path ./dev "$@"
  set -f
  IFS=$NEWLINE
  for pattern in $pruned; do set -- -o -path "$pattern" "$@"; done
  set +f
  unset IFS
  hex='[0-9a-f][0-9a-f][0-9a-f][0-9a-f]'
  set -- -o -name .agentfs-copy -o -name '.agentfs-lock.*' -o -name ".agentfs-$hex$hex$hex$hex*" "$@"
  find "$top" -mindepth 1 $depth \( -name .agentfs-tmp "$@" 2>/dev/null || echo unreadable
}
depth= pruned=
