# Prints the figures.txt of clients-measure, and exits with 1 if a target was missed.

function row(label, client, state) {
  printf "  %-32s %9.2f %9.2f %14.1f\n", label, median[client, state], p99[client, state], rate[client, state]
}

function target(label, client, least_gain, least_kept,    gain, kept, met) {
  gain = median[client, "off"] / median[client, "on"]
  kept = 100 * rate[client, "on"] / rate[client, "off"]
  met = gain >= least_gain && kept >= least_kept
  missed += !met
  printf "  %s: median %.1f times lower (target %d), %.1f%% of its rate kept (target %d%%): %s\n",
    label, gain, least_gain, kept, least_kept, met ? "met" : "MISSED"
}

{ median[$1, $2] = $3; p99[$1, $2] = $4; rate[$1, $2] = $5 }

END {
  print "Soft-RoCE at 20 Mbit/s. These figures say nothing about a hardware NIC.\n"
  printf "%-34s %9s %9s %14s\n", "16 B READs, weighted by time", "p50 ms", "p99 ms", "client Mbit/s"
  row("NCCL, 512 KiB: shared", "nccl", "off")
  row("NCCL, 512 KiB: shimmed", "nccl", "on")
  row("Gloo allreduce, 2 MiB: shared", "gloo", "off")
  row("Gloo allreduce, 2 MiB: shimmed", "gloo", "on")
  print "\nTargets"
  target("NCCL", "nccl", 15, 95)
  target("Gloo", "gloo", 4, 90)
  exit missed > 0
}
