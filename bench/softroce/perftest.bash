# Starts perftest pairs in the Soft-RoCE guest, from rxe0 to rxe1. For sourcing.

next_tcp_port=18600

# start_pair OUTPUT [PREFIX...] -- TOOL [OPTION...]
# Starts a server, then a client behind PREFIX, both in the background. Sets client_pid.
start_pair() {
  local output=$1 prefix=() port=$((next_tcp_port++)) tries
  shift
  while [[ $1 != -- ]]; do prefix+=("$1") && shift; done
  shift
  timeout 120 "$@" -d rxe1 -x 1 -F -u 20 -p "$port" >"$output.server" 2>&1 &
  for ((tries = 0; tries < 200; ++tries)); do
    grep --quiet ":$(printf %04X "$port") 0*:0000 0A" /proc/net/tcp /proc/net/tcp6 && break
    sleep 0.1
  done
  timeout 120 "${prefix[@]}" "$@" -d rxe0 -x 1 -F -u 20 -p "$port" 127.0.0.1 >"$output" 2>&1 &
  # shellcheck disable=SC2034
  client_pid=$!
}
