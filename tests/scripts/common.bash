# For the shell tests. Each is called as SCRIPT BUILD_DIRECTORY [ARGUMENT...], and works in a
# directory of its own with a board of its own.
set -euo pipefail
repository=$(realpath "$(dirname "$0")/../..")
build=$(realpath "$1")
shift
perf_shim=$build/perf-shim

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export PERF_SHIM_DIR=$scratch/board

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

emulate() { "$perf_shim" emulate "$@"; }

# For a test whose process holds both ends of its QPs. With or without the shim, Soft-RoCE now and
# then fails when two CPUs drive one QP.
keep_soft_roce_on_one_cpu() {
  [[ -n ${SYSFS_PATH:-} ]] || taskset --cpu-list --pid 0 $$ >/dev/null
}

# has_event LOG EVENT CONDITION: whether a line of that event meets the jq condition.
has_event() {
  [[ -s $1 ]] && jq --exit-status --slurp --arg event "$2" "any(.[]; .event == \$event and ($3))" "$1" >/dev/null
}

expect_event() {
  has_event "$@" || fail "no $2 event with $3 in $1; the last are: $(grep "\"event\":\"$2\"" "$1" | tail --lines 5)"
}

# To jq 1.6, an empty file meets every condition.
expect_json() {
  [[ -s $1 ]] || fail "$1 is empty, so not $2"
  jq --exit-status "$2" "$1" >/dev/null || fail "not $2: $(cat "$1")"
}

# run_cases COMMAND...: Catch2 2 succeeds even if its filter names no test, or nothing is asserted.
run_cases() {
  "$@" >cases || fail "$*: status $?: $(<cases)"
  file_has cases 'All tests passed' || fail "$* checked nothing: $(<cases)"
}

# expect_warning FILE TEXT: the file is one warning, which names TEXT.
expect_warning() {
  [[ $(wc --lines <"$1") == 1 && $(<"$1") == "perf-shim: "*"$2"* ]] ||
    fail "expected one warning about $2, but got: $(cat "$1")"
}

expect_same() { diff --unified=5 "$1" "$2" | head --lines 40 || fail "$2 differs from $1"; }

# shellcheck source=scripts/perftest.bash
source "$repository/scripts/perftest.bash"
