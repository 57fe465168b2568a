# Starts the two ranks of a real NCCL or Gloo job, in the Soft-RoCE guest (on rxe0 and rxe1) or on
# the emulated NIC. For sourcing, with $build set.
#
# Rank N of job NAME leaves NAME.N.errors, its log in NAME.N.jsonl, and in NAME.N.messages the time
# and the size of each message that it has received and checked.

if [[ -e /sys/class/infiniband/rxe0 && -z ${SYSFS_PATH:-} ]]; then
  rank_devices=(rxe0 rxe1)
else
  rank_devices=(mlx5_0 mlx5_0)
fi
rank_gid_index=0
[[ $(env --unset LD_LIBRARY_PATH ibv_devinfo) != *Ethernet* ]] || rank_gid_index=1
rank_timeout_seconds=120
rank_pids=()

# start_rank NAME N on|off [VARIABLE=VALUE...] COMMAND...
start_rank() {
  local files=$1.$2 preload=${LD_PRELOAD:-}
  [[ $3 == off ]] || preload=${build:?}/preload/libperf_shim.so:$preload
  timeout "$rank_timeout_seconds" env "LD_PRELOAD=$preload" "PERF_SHIM_LOG=$files.jsonl" "${@:4}" \
    >"$files.messages" 2>"$files.errors" &
  rank_pids[$2]=$!
}

# use_nccl LIBRARY: start_nccl then runs $nccl_library, which may be changed to a copy of it.
use_nccl() {
  nccl_library=$1
  # It needs the C++ runtime that came with it.
  nccl_runtime=${1%/*}
  nccl_table_offset=$(nm --no-sort "$1" | awk '$3 == "ncclNetIb" { print $1 }')
}

# start_nccl NAME on|off COUNT BYTES...: rank 0 sends to rank 1.
start_nccl() {
  local rank roles=(send receive)
  for rank in 0 1; do
    start_rank "$1" "$rank" "$2" "LD_LIBRARY_PATH=$nccl_runtime:$build/preload" NCCL_SOCKET_IFNAME=lo \
      "NCCL_IB_HCA=${rank_devices[rank]}" "NCCL_IB_GID_INDEX=$rank_gid_index" \
      "$build/tests/clients/nccl-rank" "${roles[rank]}" "$nccl_library" "$nccl_table_offset" "$1.handle" "${@:3}"
  done
}

# start_gloo NAME on|off COUNT BYTES
start_gloo() {
  local rank
  mkdir "$1.store"
  for rank in 0 1; do
    start_rank "$1" "$rank" "$2" \
      "$build/tests/clients/gloo-rank" "$rank" "${rank_devices[rank]}" "$rank_gid_index" "$1.store" "${@:3}"
  done
}

# finish_ranks NAME
finish_ranks() {
  wait "${rank_pids[0]}" && wait "${rank_pids[1]}" && return
  echo "a rank of $1 ended with status $?" >&2
  kill "${rank_pids[@]}" 2>/dev/null || true
  tail --lines 20 "$1".[01].errors >&2
  return 1
}

stop_ranks() {
  kill "${rank_pids[@]}"
  wait "${rank_pids[@]}" || true
}
