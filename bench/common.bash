# What the benchmarks share. For sourcing, once `build` names the build directory. A benchmark
# judges each figure, and ends with `finish`.
# shellcheck disable=SC2034,SC2154 # the benchmark sets `build`, and uses the rest
shopt -s inherit_errexit
export LC_ALL=C

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
misses=0

# Prefixes for a command. The shim's options and `--` follow `shim`.
stock=("$build/perf-shim" emulate --)
[[ ${test_bed:-} != soft-roce ]] || stock=()
shim=("${stock[@]}" "$build/perf-shim" run --dir "$scratch/board")

fail() {
  echo "$0: $*" >&2
  exit 2
}

# calculate EXPRESSION [DECIMALS]
calculate() { awk "BEGIN { printf \"%.${2:-2}f\n\", ($1) }"; }

# Of the numbers on stdin, one a line.
median() { sort --general-numeric-sort | awk '{ values[NR] = $1 } END { print values[int((NR + 1) / 2)] }'; }

# judge LABEL FIGURE UNIT TARGET: the target is "under N", "at most N", "at least N" or "N to M".
# A figure that is not a number misses. Not for use in a pipeline, which would lose the count.
judge() {
  local condition verdict=met
  case $4 in
    under\ *) condition="$2 < ${4##* }" ;;
    at\ most\ *) condition="$2 <= ${4##* }" ;;
    at\ least\ *) condition="$2 >= ${4##* }" ;;
    *\ to\ *) condition="$2 >= ${4%% *} && $2 <= ${4##* }" ;;
    *) fail "cannot read the target '$4'" ;;
  esac
  if ! [[ $2 =~ ^[-+]?[0-9]+([.][0-9]+)?$ ]] || ! awk "BEGIN { exit !($condition) }"; then
    verdict=MISSED
    misses=$((misses + 1))
  fi
  printf '  %-56s %8s %-6s %s: %s\n' "$1" "$2" "$3" "$4" "$verdict"
}

# show LABEL FIGURE UNIT: a figure without a target.
show() { printf '  %-56s %8s %s\n' "$1" "$2" "$3"; }

# is_chosen ROW: whether a pattern in `chosen_rows` begins the row's name. No pattern chooses all.
chosen_rows=()
matched_rows=0
is_chosen() {
  local pattern
  for pattern in "${chosen_rows[@]:-*}"; do
    # shellcheck disable=SC2053 # it is a pattern
    [[ $1 == $pattern || $1 == $pattern/* ]] && matched_rows=$((matched_rows + 1)) && return
  done
  return 1
}

# require_attached LOG: a shim that stood aside would meet every target for its cost.
require_attached() {
  grep --quiet --no-messages '"event":"summary"' "$1" || fail "the shim did not attach"
}

# require_shim_attaches COMMAND...: a run of its own, so that the measured ones need no log.
require_shim_attaches() {
  "${shim[@]}" --log "$scratch/attached.jsonl" -- "$@" >/dev/null
  require_attached "$scratch/attached.jsonl"
}

# alternate PAIRS COMMAND...: runs a command that prints one number, without and with the shim in
# turn, so that a drift in the machine's speed cancels. Sets `stock_median`, `shim_median` and `ratio`.
alternate() {
  local pair stock_figures=() shim_figures=()
  for ((pair = 0; pair < $1; pair++)); do
    stock_figures+=("$("${stock[@]}" "${@:2}")")
    rm -rf "$scratch/board" # no run gains from the one before
    shim_figures+=("$("${shim[@]}" -- "${@:2}")")
  done
  stock_median=$(printf '%s\n' "${stock_figures[@]}" | median)
  shim_median=$(printf '%s\n' "${shim_figures[@]}" | median)
  ratio=$(calculate "$shim_median / $stock_median" 3)
}

finish() {
  ((${#chosen_rows[@]} == 0 || matched_rows > 0)) || fail "no row matches ${chosen_rows[*]}"
  ((misses == 0)) || echo "Targets missed: $misses"
  exit $((misses > 0))
}
