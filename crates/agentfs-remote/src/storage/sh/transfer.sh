# Arguments: the source, the destination, `move` or `copy`, and `overwrite` or nothing. It prints
# one word. With `merge` it has changed nothing, and the files must go one by one.
from=$1 to=$2 dir=${2%/*}
if has_link "$from" || has_link "$to"; then echo link; exit; fi
if [ ! -e "$from" ]; then echo missing; exit; fi
if [ ! -d "$dir" ] && ! mkdir -p "$dir" 2>/dev/null; then
  while [ ! -e "$dir" ]; do dir=${dir%/*}; done
  if [ -d "$dir" ]; then echo denied; else echo parent; fi
  exit
fi
# The two locks are always taken in the same order, so that two moves cannot wait for each other.
first=$(printf '%s\n' "$dir" "${from%/*}" | sort | head -n 1)
lock 9 "$first" || { echo denied; exit; }
if [ "$dir" != "${from%/*}" ]; then
  if [ "$first" = "$dir" ]; then second=${from%/*}; else second=$dir; fi
  lock 8 "$second" || { echo denied; exit; }
fi
if [ -e "$to" ] && [ -z "$4" ]; then echo exists; exit; fi
if [ -d "$to" ]; then echo merge; exit; fi
if [ -e "$to" ] && [ ! -w "$to" ]; then echo denied; exit; fi

if [ "$3" = copy ]; then
  temp=$dir/.agentfs-copy
  rm -rf "$temp"
  if ! cp -RP "$from" "$temp" 2>/dev/null; then rm -rf "$temp"; echo uncopied; exit; fi
  from=$temp
fi
if mv -fT "$from" "$to" 2>/dev/null; then sync "$dir" 2>/dev/null; echo done; else echo denied; fi
