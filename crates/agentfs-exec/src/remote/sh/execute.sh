# Arguments: a directory to make, the timeout in seconds, half the output to send, `-i` or nothing,
# the command, then variables. It prints the exit code or `timeout`, the output's size, and its ends.
#
# The output goes to a file, so that a background child holds up nothing.
dir=$1 left=$2 half=$3 clear=$4 command=$5
shift 5
mkdir -m 700 "$dir" && : >"$dir/out" && exec 8<"$dir/out" || exit
[ -x /bin/bash ] && shell=/bin/bash || shell=/bin/sh
setsid env $clear PATH="$PATH" "$@" "$shell" -c -- "$command" </dev/null >"$dir/out" 2>&1 8<&- &
group=$!

# The watchdog has a session of its own, to outlive this script if the connection is cut. Removing
# the directory cancels the command.
setsid sh -c '
  left=$1
  while [ -d "$2" ] && [ "$left" -gt 0 ]; do sleep 1; left=$((left - 1)); done
  true >"$2/late"
  kill -KILL "-$3"' sh "$left" "$dir" "$group" </dev/null >/dev/null 2>&1 &
watchdog=$!

wait "$group" 2>/dev/null
code=$?
kill "$watchdog" 2>/dev/null
[ ! -e "$dir/late" ] || code=timeout
size=$(stat -c %s "$dir/out")
echo "$code $size"
if [ "$size" -le $((2 * half)) ]; then
  head -c "$size" <&8
else
  head -c "$half" <&8
  tail -c "$half" "$dir/out"
fi
rm -rf "$dir"
