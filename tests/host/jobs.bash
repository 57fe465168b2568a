# Senders with the shim, and what `perf-shim top` says of them. For sourcing after common.bash.
# shellcheck disable=SC2154 # common.bash sets build, perf_shim and scratch
sender=$build/tests/host/sender
library=$build/preload/libperf_shim.so
declare -A jobs

end_jobs() {
  kill -KILL "${jobs[@]}" 2>/dev/null || true
  rm -rf "$scratch"
}
trap end_jobs EXIT

# start NAME bulk|hog|small [VARIABLE=VALUE...] [WRAPPER...]: writes NAME.log and NAME.errors.
start() {
  local name=$1 shape
  case $2 in
    bulk) shape=(65536 1 4 5000) ;;
    hog) shape=(65536 4 4 5000) ;;
    small) shape=(16 1 1 20000) ;;
  esac
  shift 2
  env "PERF_SHIM_TENANT=$name" "PERF_SHIM_LOG=$scratch/$name.log" "$@" \
    env "LD_PRELOAD=$library${LD_PRELOAD:+:$LD_PRELOAD}" "$sender" "${shape[@]}" 2>"$name.errors" &
  jobs[$name]=$!
}

has_ended() { ! kill -0 "$1" 2>/dev/null; }

# finish NAME...: each must have had all its completions, and its data must have arrived.
finish() {
  local name pid child
  for name; do
    pid=${jobs[$name]}
    # A wrapper that forks does not pass the signal on.
    read -r child _ <<<"$(cat "/proc/$pid/task/$pid/children" 2>/dev/null)"
    kill "${child:-$pid}"
  done
  for name; do
    await "$name to end" has_ended "${jobs[$name]}"
    wait "${jobs[$name]}" || fail "$name: $(<"$name.errors")"
    unset "jobs[$name]"
  done
}

# shows CONDITION: `tenant(NAME)` in the jq condition is that tenant's entry.
shows() {
  "$perf_shim" top --json >top.json
  jq --exit-status "def tenant(\$name): .tenants[] | select(.tenant == \$name); $1" top.json >/dev/null
}

await_top() { await "top to show $1" shows "$1" || fail "it shows $(<top.json)"; }

await_event() { await "a $2 event with $3" has_event "$1.log" "$2" "$3" || fail "$(cat "$1".*)"; }

# refuses TEXT COMMAND...
refuses() {
  local text=$1
  shift
  ! "$@" 2>refusal || fail "$* did not fail"
  expect_warning refusal "$text"
}
