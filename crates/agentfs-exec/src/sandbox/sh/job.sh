# One command of a lasting sandbox, given `job`, `shell` and `command`. Its status is two lines: its
# process group, and then its exit code.
exec 4>"$job/output" 3>"$job/status"
echo $$ >&3
(exec "$shell" -c -- "$command" >&4 2>&4 3>&- 4>&-)
echo $? >&3
