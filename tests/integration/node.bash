# For the tests that run in the guest.
# shellcheck disable=SC2034 # they use the variables
# shellcheck source=tests/integration/common.bash
source "$(dirname "$0")/common.bash"
# shellcheck source=tests/host/jobs.bash
source "$repository/tests/host/jobs.bash"
[[ -d /dev/job ]] || fail "this changes the system, so it runs only under scripts/rxe-vm"

find_installation /opt/perf-shim
unset PERF_SHIM_DIR
# Sparse, since traffic costs the guest more than all else.
sparse_traffic=(16 1 1 100000)
alice=(setpriv --reuid 4711 --regid 4711 --clear-groups)

# Longer and slower than the usual one, since each try takes time from the daemons of the guest.
await() {
  local deadline=$((SECONDS + 180))
  until "${@:2}"; do
    ((SECONDS < deadline)) || { echo "gave up waiting for $1" >&2 && return 1; }
    sleep 1
  done
}

administer() { printf '%s\n' 'version = 1' "$@" >/etc/perf-shim.conf; }
