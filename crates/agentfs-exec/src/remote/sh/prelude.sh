# What the scripts on files start with. Each path is relative to the root, and starts with `./`.
export LC_ALL=C TZ=UTC0
# An entry is its mode in hex, size, time, version and path.
ENTRY='%f|%s|%Y|%i %s %y %z|%n'

# Whether the path, or a directory above it, is a link.
has_link() {
  at=$1
  while [ "$at" != . ]; do
    [ -L "$at" ] && return
    at=${at%/*}
  done
  return 1
}

version() { stat -c '%i %s %y %z' "$1" 2>/dev/null; }

# Whether a file meets a precondition: `*` for any, `-` for none, or `=` and a version.
holds() {
  case $2 in
    '*') ;;
    -) [ ! -f "$1" ] ;;
    *) [ -f "$1" ] && [ "=$(version "$1")" = "$2" ] ;;
  esac
}

# Runs find over a directory, past names that could not be told from a line end, the kernel's own
# trees, and our temporary files.
walk() {
  top=$1
  shift
  [ "$PWD" = / ] && kernel='-o -path ./proc -o -path ./sys -o -path ./dev' || kernel=
  find "$top" -mindepth 1 $depth \( -name '.agentfs-*' $kernel \) -prune \
    -o -name '*[[:cntrl:]]*' -prune -exec echo unnameable \; -o "$@" 2>/dev/null || echo unreadable
}
depth=
