# A container's first process. Argument: its lifetime in seconds, which SIGUSR1 starts again. The
# container ends when this does, and no other signal from inside can reach it.
#
# It counts the seconds that it sees go by, so a laptop's sleep is one. `command eval` keeps it alive
# when no process can be started, and waiting for `sleep` reaps the orphans that it is given.
left=$1 last=
trap 'left=$1' USR1
while [ "$left" -ge 0 ]; do
  command eval 'sleep 1' 2>/dev/null
  read -r now _ </proc/uptime || exit
  [ "${now%.*}" = "$last" ] || left=$((left - 1))
  last=${now%.*}
done
