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

# count_paced_piece PIECES PREFIX...: sets `instructions`, and `pieces` to how many count. A poll is a
# part of the profile, and did work if the provider did more than in an empty poll. So no name of
# the shim's is needed. A poll that posts twice is left out, since its pieces were not alone.
count_paced_piece() {
  local post_entry empty_instructions
  count paced/stock-post 'post busy' "${stock[@]}"
  # libmlx5 has no symbols, so its post is known only as what a stock post calls.
  post_entry=$(awk '/^fn=/ { is_ours = /measured</ } is_ours && /^cfn=/ { print substr($0, 5); exit }' "$profile")
  count paced/stock-poll 'poll-empty busy' "${stock[@]}"
  empty_instructions=$instructions
  callgrind_options='--dump-before=end_profile_part --combine-dumps=yes' count paced/shim "paced $1" "${@:2}"
  read -r instructions pieces < <(awk -v entry="$post_entry" -f "$here/provider_calls.awk" "$profile" |
    awk -v empty="$empty_instructions" '
      $2 > 1.25 * empty && $3 <= 1 { all += $1; posts += $3 }
      END { print (posts >= 20 ? int(all / posts + 0.5) : "none"), posts + 0 }')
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
