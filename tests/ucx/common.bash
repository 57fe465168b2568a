# For the tests of UCX. Each is called as SCRIPT BUILD_DIRECTORY debian|conda.
# shellcheck source=tests/scripts/common.bash
source "$(dirname "$0")/../scripts/common.bash"
# shellcheck source=scripts/ucx.bash
source "$repository/scripts/ucx.bash"

version=$1
use_ucx "$version"
# So that a dead peer is soon given up.
export UCX_RC_TIMEOUT=4ms UCX_RC_RETRY_COUNT=2
# shellcheck disable=SC2034 # the tests use it
programs=$build/tests/ucx

# shimmed NAME [OPTION...] -- COMMAND...: leaves NAME.jsonl, NAME.out and NAME.errors.
shimmed() {
  "${ucx[@]}" "$perf_shim" run --log "$1.jsonl" "${@:2}" >"$1.out" 2>"$1.errors" || fail "$1: status $?: $(tail --lines 40 "$1.errors")"
}

warnings_in() { grep '^perf-shim: ' "$1.errors" >"$1.warnings" || true; }

expect_pieces() {
  expect_event "$1.jsonl" client '.client == "ucx"'
  expect_event "$1.jsonl" summary '.split_requests > 0 and .managed_qps > 0 and all(.unmanaged[]; .reason | test("only RC"))'
}
