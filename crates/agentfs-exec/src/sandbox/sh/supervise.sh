# The shell that stays in a lasting sandbox. It takes orders until agentfs has gone.
#
# A job is not started with `&`, which would have it and all its children ignore Ctrl-C.
while read -r verb number; do
  case $verb in
    start) command -p setsid -f /bin/sh "${0%/*}/$number/sh" </dev/null || exit ;;
    end) kill -s KILL -- "-$number" ;;
  esac
done
