# Arguments: the directory where commands start, a user and group or nothing, and `/` or nothing.
#
# With no user, it makes the directory if it can. It prints `ready`, or else the user and group for
# whom root should run it. Root gives that user the directory, if that is missing. `/` says that the
# sandbox is ours: the user must then be able to write in it, and in `/` too, as mounts need.
dir=$1 user=$2 top=$3
if [ -z "$user" ]; then
  mkdir -p "$dir" && { [ -z "$top" ] || { [ -w "$top" ] && [ -w "$dir" ]; }; } &&
    echo ready || echo "$(id -u):$(id -g)"
elif [ -n "$top" ] || [ ! -d "$dir" ]; then
  # Root may not give files away in a container that was started as another user.
  # A directory that is mounted there is the host's, and is left as it is.
  grep -qF " $dir " /proc/self/mountinfo ||
    { mkdir -p "$dir" && { chown "$user" "$dir" || chmod 1777 "$dir"; }; }
  [ -z "$top" ] || chmod 1777 "$top"
fi
