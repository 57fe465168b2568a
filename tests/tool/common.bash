# shellcheck source=tests/scripts/common.bash
source "$(dirname "$0")/../scripts/common.bash"

# expect_status STATUS ARGUMENT...: leaves what perf-shim printed in the files "output" and "errors".
expect_status() {
  local status=0
  "$perf_shim" "${@:2}" >output 2>errors || status=$?
  ((status == $1)) || fail "perf-shim ${*:2} gave $status, not $1: $(cat errors output)"
}

# expect_refusal TEXT ARGUMENT...
expect_refusal() {
  expect_status 125 "${@:2}"
  expect_warning errors "$1"
}

expect_text() { grep --quiet --fixed-strings -- "$2" "$1" || fail "no \"$2\" in: $(<"$1")"; }

expect_output() { [[ $(<output) == "$1" ]] || fail "expected \"$1\", but got: $(<output)"; }
