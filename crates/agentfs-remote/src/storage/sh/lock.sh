# `lock 9 DIR` waits for a directory's lock, and holds it until this shell or subshell ends. A second
# lock takes another number.
if command -v flock >/dev/null; then
  lock() { eval "exec $1<\"\$2\"" && flock "$1"; }
else
  # Sets `who` to a living process's id and the time it started, which no other will ever have.
  identify() {
    read -r who <"/proc/$1/stat" || return
    set -- "${who%% *}" ${who##*) }
    [ "$2" != Z ] && who=$1.${21}
  } 2>/dev/null

  # Each process lays a claim, and then looks for others'. Of two that do so at once, at least one
  # sees the other and steps back. A claim dies with its process, so nothing ever has to be broken.
  lock() {
    [ -d "$2" ] || exit
    claims=$STAGING/.agentfs-lock.$(stat -c %d.%i "$2") && identify self || return
    me=$who
    eval "claim$1=\$claims.\$me"
    trap 'rm -f "$claim8" "$claim9"' EXIT
    turn=${me%.*}
    while true >"$claims.$me"; do
      rival=
      for claim in "$claims".*; do
        owner=${claim#"$claims".}
        [ "$owner" != "$me" ] || continue
        if identify "${owner%.*}" && [ "$who" = "$owner" ]; then rival=$owner; else rm -f "$claim"; fi
      done
      [ -n "$rival" ] || return 0
      rm -f "$claims.$me"
      turn=$(((turn * 75 + 74) % 65537))
      sleep "0.0$((turn % 50 + 10))" 2>/dev/null || sleep 1
    done
    return 1
  }
  claim8= claim9=
fi
