# Runs cpu-costs under callgrind. For sourcing.
# shellcheck disable=SC2034,SC2154 # bench/cpu/run sets the paths, and reads the results

# count NAME "ARGUMENTS" PREFIX...: sets `instructions` and `locked`, each for one operation, and
# `profile`. More options for callgrind may be in the variable `callgrind_options`.
count() {
  local arguments options output
  read -ra arguments <<<"$2"
  read -ra options <<<"${callgrind_options:-}"
  profile=$profiles/${1//\//.}
  output=$("${@:3}" valgrind --quiet --log-file="$scratch/valgrind" --tool=callgrind \
    --toggle-collect='*measured<*' --collect-bus=yes --compress-strings=no "${options[@]}" \
    --callgrind-out-file="$profile" "$program" "${arguments[@]}") ||
    fail "$1 did not run. $(cat "$scratch/valgrind")"
  read -r instructions locked < <(awk -v operations="${output% *}" '
    /^totals:/ { all += $2; locked += $3 }
    END { printf "%.1f %.2f\n", all / operations, locked / operations }' "$profile")
  [[ $instructions != 0.0 ]] || fail "nothing was counted for $1"
}

# time_ns "ARGUMENTS" PREFIX...
time_ns() {
  local arguments
  read -ra arguments <<<"$1"
  "${@:2}" "$program" "${arguments[@]}" | awk '{ printf "%.0f", $2 }'
}

# count_piece NAME BACKEND [RIVAL]: sets `instructions` to all that a job's ibv_poll_cq calls take, for each piece
# that it sends beside a latency tenant. On the virtual clock, since callgrind makes a host late.
count_piece() {
  local pieces pid
  printf '%s\n' 'version = 1' 'duration = 30ms' '[tenant measured]' 'depth = 2' \
    '[tenant probe]' 'kind = latency' 'gap = 100us' ${3:+"[tenant $3]"} >"$scratch/piece.ini"
  timeout 900 valgrind --quiet --log-file="$scratch/valgrind" --tool=callgrind --trace-children=yes \
    --toggle-collect='*PlainTransport::poll*' --compress-strings=no --callgrind-out-file="$scratch/$1.%p" \
    "$build/perf-shim" ab "$scratch/piece.ini" --no-baselines --json --backend "$2" >"$scratch/piece.json" 2>/dev/null ||
    fail "$1 did not run. $(cat "$scratch/valgrind")"
  read -r pid pieces < <(jq --raw-output '.runs.shimmed.measured.shim | "\(.pid) \(.sub_requests)"' "$scratch/piece.json")
  cp "$scratch/$1.$pid" "$profiles/$1"
  # The model's clock is a message to the simulator.
  instructions=$(awk -v pieces="$pieces" '
    /^cfn=/ { sign = $0 == "cfn=clock_gettime" ? -1 : /^cfn=perf_shim::poll_cq_hook/ }
    /^calls=/ { getline; sum += sign * $2 }
    END { printf "%.0f", sum / pieces }' "$profiles/$1")
}

# count_heap_and_kernel NAME "ARGUMENTS" PREFIX...: sets `instructions` to all those in malloc and
# around system calls. System calls are counted everywhere, and instructions only where we measure.
count_heap_and_kernel() {
  callgrind_options=--collect-systime=yes count "$@"
  instructions=$(awk '/^fn=/ { name = substr($0, 4) }
    /^calls=/ { getline; next }
    /^[0-9+*-]/ { own[name] += $2; if ($4 > 0) enters_kernel[name] = 1 }
    END {
      for (name in enters_kernel) around_calls += own[name]
      print own["malloc"] + own["calloc"] + own["realloc"] + around_calls
    }' "$profile")
}
