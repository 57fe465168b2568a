# shellcheck source=tests/scripts/common.bash
source "$(dirname "$0")/../scripts/common.bash"
# shellcheck disable=SC2034 # the tests use it
tests=$repository/tests/integration

# Installs under staged/, which is not where the build expects to be.
stage() {
  meson install -C "$build" --no-rebuild --quiet --destdir "$scratch/staged"
  find_installation "$(realpath "$(find "$scratch/staged" -type d -name bin)/..")"
}

# shellcheck disable=SC2034 # the tests use them
find_installation() {
  prefix=$1
  perf_shim=$prefix/bin/perf-shim
  integration=$prefix/share/perf-shim
  library=$(find "$prefix" -name libperf_shim.so)
}

expect_text() { file_has "$1" "$2" || fail "no \"$2\" in $1: $(cat "$1")"; }

expect_equal() { [[ $1 == "$2" ]] || fail "expected \"$2\", but got \"$1\""; }
