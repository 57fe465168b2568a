# For the tests of real NCCL, whose arguments are the back end and libnccl.
# shellcheck source=tests/clients/common.bash
source "$(dirname "$0")/common.bash"

backend=$1
use_nccl "$2"
export PERF_SHIM_BACKEND=$backend HOME=$scratch
# More than the 8 that a rank keeps in flight, so that buffers are used again.
count=12 sizes=(524288)
is_emulated || sizes=(262144) # the guest is slow
total_bytes=$((count * sizes[0]))

# run_job NAME on|off
run_job() {
  start_nccl "$1" "$2" "$count" "${sizes[@]}"
  finish_ranks "$1"
  echo "$1: done after $SECONDS s"
}

# stream NAME on|off: the data and the sizes arrive, and the receiver has nothing to say.
stream() {
  run_job "$@"
  expect_sizes "$1.1.messages" "$count" "${sizes[@]}"
  expect_silence "$1.1.errors"
}

# expect_isolated NAME [BYTES]
expect_isolated() {
  expect_silence "$1.0.errors"
  expect_paced "$1.0.jsonl" "${2:-$total_bytes}"
  expect_event "$1.0.jsonl" summary ".backend == \"$backend\" and .unmanaged_qps == 0 and .unsplit_bytes == 0"
}

# stream_beside_length_reader NAME: only NCCL's QP is split.
stream_beside_length_reader() {
  LENGTH_READER=1 run_job "$1" on
  expect_sizes "$1.1.messages" "$count" "${sizes[@]}"
  expect_paced "$1.0.jsonl" "$total_bytes"
  expect_event "$1.0.jsonl" summary ".split_requests == $count and .unsplit_bytes == $length_reader_bytes"
}
