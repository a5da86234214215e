# Starts and waits for the programs of cluster.sh.

die() {
  echo "cluster.sh: $*" >&2
  exit 1
}

await() {
  local end=$((SECONDS + 120))
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < end)) || die "gave up on: $* $(tail -n 5 "$BED"/log/*)"
    sleep .3
  done
}

# run starts a command in the background, under the name $1.
run() {
  printf '%q ' exec "${@:2}" >"$BED/cmd/$1"
  launch "$1"
}

launch() {
  setsid bash "$BED/cmd/$1" </dev/null >>"$BED/log/$1" 2>&1 &
  echo $! >"$BED/pid/$1"
}

# child_of gives the process that unshare or nsenter, running under the name $1, has forked.
child_of() { pgrep -P "$(cat "$BED/pid/$1")"; }
