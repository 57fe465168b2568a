# Starts unmodified perftest servers and clients, in the Soft-RoCE guest (from rxe0 to rxe1) or on
# the emulated NIC. For sourcing.

if [[ -e /sys/class/infiniband/rxe0 && -z ${SYSFS_PATH:-} ]]; then
  # A long transport timeout: at 20 Mbit/s, a queue outlasts the default.
  server_options=(--ib-dev rxe1 --gid-index 1 --qp-timeout 20 --CPU-freq)
  client_options=(--ib-dev rxe0 --gid-index 1 --qp-timeout 20 --CPU-freq)
else
  server_options=(--CPU-freq)
  client_options=(--CPU-freq)
fi
perftest_timeout_seconds=120

# await WHAT COMMAND...: retries the command for up to a minute.
await() {
  local what=$1 deadline=$((SECONDS + 60))
  shift
  until "$@"; do
    ((SECONDS < deadline)) || { echo "gave up waiting for $what" >&2 && return 1; }
    sleep 0.05
  done
}

file_has() { [[ -e $1 && $(<"$1") == *"$2"* ]]; }

tcp_sockets() { cat /proc/net/tcp /proc/net/tcp6 2>/dev/null || true; }
is_port_used() { [[ $(tcp_sockets) == *":$(printf %04X "$1") "* ]]; }

declare -A perftest_ports perftest_commands server_pids client_pids

# start_server NAME TOOL [OPTION...]: writes NAME.server.
start_server() {
  local name=$1 port=$((12000 + RANDOM % 20000))
  shift
  while is_port_used "$port"; do port=$((port + 1)); done
  perftest_ports[$name]=$port
  perftest_commands[$name]=$*
  timeout "$perftest_timeout_seconds" "$@" "${server_options[@]}" --port "$port" >"$name.server" 2>&1 &
  server_pids[$name]=$!
  await "the server of $name" is_port_used "$port"
}

# start_client NAME [PREFIX...]: runs the server's tool with its options, and writes NAME.client.
start_client() {
  local name=$1 command
  shift
  read -ra command <<<"${perftest_commands[$name]}"
  timeout "$perftest_timeout_seconds" "$@" stdbuf --output=L "${command[@]}" "${client_options[@]}" \
    --port "${perftest_ports[$name]}" 127.0.0.1 >"$name.client" 2>&1 &
  client_pids[$name]=$!
}

# perftest prints its table's heading just before it starts to send.
await_traffic() { await "traffic from $1" file_has "$1.client" '#bytes'; }

finish_pair() {
  wait "${client_pids[$1]}" && wait "${server_pids[$1]}" && return
  tail --lines 20 "$1.client" "$1.server" >&2
  return 1
}

stop_pair() {
  kill "${client_pids[$1]}" "${server_pids[$1]}"
  wait "${client_pids[$1]}" "${server_pids[$1]}" || true
}

# result_column NAME N: from the row under the heading.
result_column() { awk -v column="$2" 'below { print $column; exit } /#bytes/ { below = 1 }' "$1.client"; }
