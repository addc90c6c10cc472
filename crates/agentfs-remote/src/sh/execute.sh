# Arguments: a directory to make, the timeout in seconds, half the output to send, `-i` or nothing,
# where to start, the command, then variables. It prints the exit code, `timeout` or `crowded`, then
# the output's size, and its ends.
#
# The output goes to a file, so that a background child holds up nothing.
dir=$1 left=$2 half=$3 clear=$4 start=$5 command=$6
shift 6
mkdir -m 700 "$dir" && true >"$dir/out" && exec 8<"$dir/out" || { echo unstaged 0; exit; }
{ [ -d "$start" ] || mkdir -p "$start"; } && cd -P "$start" || { rm -rf "$dir"; echo nowhere 0; exit; }
[ -x /bin/bash ] && shell=/bin/bash || shell=/bin/sh
setsid env $clear PATH="$PATH" "$@" "$shell" -c -- "$command" </dev/null >"$dir/out" 2>&1 8<&- &
group=$!

# The watchdog has a session of its own, to outlive this script if the connection is cut. A shell
# that cannot fork ends, so it is its trap that kills.
setsid sh -c '
  left=$1 dir=$2 group=$3 why=crowded
  stop() { true >"$dir/$why"; kill -KILL "-$group"; }
  trap stop EXIT
  while [ "$left" -gt 0 ]; do sleep 1; left=$((left - 1)); done
  why=timeout' sh "$left" "$dir" "$group" </dev/null >/dev/null 2>&1 &
watchdog=$!
echo "$group $watchdog" >"$dir/ids"
# A cancellation that came before that line has found nothing to kill, and has removed the directory.
[ -d "$dir" ] || kill -KILL "-$group"

wait "$group" 2>/dev/null
code=$?
kill -KILL "$watchdog" 2>/dev/null
for why in timeout crowded; do [ ! -e "$dir/$why" ] || code=$why; done
# The processes that were killed count against the limit until they have been reaped, and this waits
# for that without making one.
if [ $code = crowded ] && read -r until _ </proc/uptime; then
  until=$((${until%.*} + 2))
  while read -r now _ </proc/uptime && [ "${now%.*}" -lt $until ]; do :; done
fi
# The command may have emptied the staging directory.
[ -f "$dir/out" ] && out=$dir/out || out=/proc/self/fd/8
size=$(stat -L -c %s "$out")
echo "$code $size"
if [ "$size" -le $((2 * half)) ]; then
  head -c "$size" <&8
else
  head -c "$half" <&8
  tail -c "$half" "$out"
fi
rm -rf "$dir"
