# Prints figures.txt as two tables, and exits with 1 if a target was missed.

function verdict(met) {
  missed += !met
  return met ? "met" : "MISSED"
}

function latency_row(label, run) {
  printf "  %-32s %9.2f %9.2f %12s\n", label, first[run], second[run],
    (third[run] == "" ? "-" : sprintf("%.1f", third[run]))
}

function share_of(run) { return 100 * first[run] / (first[run] + second[run]) }

function share_row(label, run) {
  printf "  %-32s %9.1f %9.1f %11.0f%%\n", label, first[run], second[run], share_of(run)
}

function latency_target(label, run,    gain, kept) {
  gain = first["shared"] / first[run]
  kept = 100 * third[run] / third["shared"]
  printf "  %s: median %.0f times lower (target 10), %.0f%% of bulk kept (target 90%%): %s\n",
    label, gain, kept, verdict(gain >= 10 && kept >= 90)
}

{ first[$1] = $2; second[$1] = $3; third[$1] = $4 }

END {
  print "Soft-RoCE at 20 Mbit/s. These figures say nothing about a hardware NIC.\n"
  printf "%-34s %9s %9s %12s\n", "16 B READs beside 1 MiB WRITEs", "p50 ms", "p99 ms", "bulk Mbit/s"
  latency_row("alone", "alone")
  latency_row("shared", "shared")
  latency_row("shimmed, bulk starts first", "bulk-first")
  latency_row("shimmed, READs start first", "probe-first")
  printf "\n%-34s %9s %9s %12s\n", "1 QP against 8, in Mbit/s", "1 QP", "8 QPs", "1 QP's share"
  share_row("shared", "hog")
  share_row("shimmed", "fair")

  print "\nTargets"
  latency_target("bulk first", "bulk-first")
  latency_target("READs first", "probe-first")
  share = share_of("fair")
  total = 100 * (first["fair"] + second["fair"]) / (first["hog"] + second["hog"])
  printf "  1 QP against 8: %.0f%% (target 42 to 58%%), %.0f%% of the total kept (target 90%%): %s\n",
    share, total, verdict(share >= 42 && share <= 58 && total >= 90)
  exit missed > 0
}
