# Argument: the directory of a running command. Its watchdog kills it within a second of this.
rm -rf "$1"
