# Arguments: the path of a file, and its precondition.
lock 9 "${1%/*}" || { echo denied; exit; }
if has_link "$1"; then echo link
elif [ ! -f "$1" ]; then echo missing
elif ! holds "$1" "$2"; then echo precondition
elif rm -f "$1"; then echo deleted
else echo denied
fi
