# Argument: the directory of a running command. It kills the command and its watchdog.
read -r group watchdog <"$1/ids" && kill -KILL "-$group" "$watchdog"
rm -rf "$1"
