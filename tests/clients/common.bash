# For the tests of real clients. They force splitting, so that no count depends on timing.
# shellcheck source=tests/scripts/common.bash
source "$(dirname "$0")/../scripts/common.bash"
# shellcheck source=scripts/ranks.bash
source "$repository/scripts/ranks.bash"

piece_bytes=16384
export PERF_SHIM_MODE=always PERF_SHIM_CHUNK=$piece_bytes

is_emulated() { [[ -n ${SYSFS_PATH:-} ]]; }

# expect_sizes FILE COUNT BYTES...: the receiver was told of that many messages, with these sizes in turn.
expect_sizes() {
  local message sizes=("${@:3}") expected=() reported
  for ((message = 0; message < $2; message++)); do expected+=("${sizes[message % ${#sizes[@]}]}"); done
  mapfile -t reported < <(cut --delimiter ' ' --fields 2 "$1")
  [[ ${reported[*]} == "${expected[*]}" ]] || fail "$1 has the sizes ${reported[*]}, not ${expected[*]}"
}

expect_silence() {
  local file
  for file; do [[ ! -s $file ]] || fail "$file: $(<"$file")"; done
}

# expect_paced LOG BYTES: a window was applied, and at least that much went through it in pieces.
expect_paced() {
  expect_event "$1" window .applied
  expect_event "$1" summary ".sub_requests * $piece_bytes >= $2 and .unscheduled_requests == 0"
}

# expect_client LOG NAME true|false: whether its WRITE_WITH_IMM may be split.
expect_client() { expect_event "$1" client ".client == \"$2\" and .split_imm == $3"; }

# What length_reader.cpp sends. The rank itself checks that byte_len was right.
# shellcheck disable=SC2034
length_reader_bytes=$((2 * 4 * 262144))
