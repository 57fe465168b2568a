# Runs UCX's rc_mlx5 on the emulated NIC. For sourcing, after perftest.bash and with $repository set.

# use_ucx debian|conda: sets $ucx, a prefix for commands that are to use that UCX.
use_ucx() {
  export UCX_NET_DEVICES=mlx5_0:1,lo UCX_TLS=rc_x UCX_LOG_FILE=stderr
  # The host has no route to the emulated NIC's address. UCX 1.13 does not know this variable.
  export UCX_IB_ROCE_REACHABILITY_MODE=all UCX_WARN_UNUSED_ENV_VARS=n
  ucx=(env)
  [[ $1 == conda ]] || return 0
  local prefix
  prefix=$("${repository:?}/scripts/conda-prefix" ucx-1.22 ucx=1.22)
  ucx+=("PATH=$prefix/bin:$PATH" "LD_LIBRARY_PATH=$prefix/lib")
}

# ucx_pair NAME "OPTIONS" [PREFIX...]: runs ucx_perftest, its client behind the prefix.
ucx_pair() {
  local port=$((12000 + RANDOM % 20000)) options server
  read -ra options <<<"$2"
  while is_port_used "$port"; do port=$((port + 1)); done
  timeout 120 "${ucx[@]}" ucx_perftest -p "$port" >"$1.server" 2>&1 &
  server=$!
  await "the server of $1" is_port_used "$port"
  timeout 120 "${@:3}" "${ucx[@]}" ucx_perftest -p "$port" 127.0.0.1 "${options[@]}" >"$1.client" 2>&1 &&
    wait "$server" && return
  tail --lines 20 "$1.client" "$1.server" >&2
  return 1
}
