# Where this host keeps what a job needs. For sourcing by the scripts below this folder.
# shellcheck disable=SC2034 # they use the variables
set -euo pipefail
# Slurm gives a prolog no search path, and Enroot gives a hook the user's.
export PATH=/usr/sbin:/usr/bin:/sbin:/bin

# Relative to this file, so that an installation can be moved.
integration=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
tool=$(realpath --canonicalize-missing "$integration/@BINDIR_FROM_HERE@/perf-shim")
library=$(realpath --canonicalize-missing "$integration/@LIBDIR_FROM_HERE@/libperf_shim.so")
administrator_file=/etc/perf-shim.conf
default_board=/dev/shm/perf-shim
second_board=/run/perf-shim # where a job with a private /dev/shm looks for the default board
log_directory=/var/log/perf-shim

fail() {
  echo "perf-shim: $*" >&2
  exit 1
}

require_preloadable() {
  [[ $1 != *[[:space:]:\"\\#]* ]] || fail "cannot preload from $1: it has a space, or one of : \" \\ #"
}

# The administrator's value, whatever the caller's environment says. Like a job, this goes on despite
# a mistake elsewhere in the file.
setting() {
  local report pattern="\"$1\": [{][[:space:]]*\"value\": \"([^\"]*)\""
  report=$(env --ignore-environment "$tool" config --json 2>&1) || true
  [[ $report =~ $pattern ]] || fail "$tool does not give the setting $1: ${report%%$'\n'*}"
  [[ ${BASH_REMATCH[1]} != *\\* ]] || fail "$1 in $administrator_file has a quote, a backslash or a control character"
  echo "${BASH_REMATCH[1]}"
}

# create_board PATH
# Root must own the board, since its owner can delete any order. Any user may have taken the name
# first, so a link is never followed.
create_board() {
  local board
  board=$(realpath --no-symlinks --canonicalize-missing "$1")
  (umask 022 && mkdir --parents "$(dirname "$board")")
  mkdir --mode 1777 "$board" 2>/dev/null || [[ ! -d $board || -L $board ]] || chown --no-dereference 0 "$board"
  [[ -d $board && ! -L $board ]] || fail "the board $board is a link, or cannot be made a directory"
}

# Given the log setting: whether containers need the host's log directory.
is_shared_log() { [[ $1 == "$log_directory"/* && -d $log_directory ]]; }
