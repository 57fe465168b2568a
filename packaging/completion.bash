# Bash completion for perf-shim. It reads the tool's own help, so it cannot fall behind.

_perf_shim_values() {
  case $1 in
    --mode) echo auto always observe off ;;
    --class) echo auto per-qp latency rate bulk ;;
    --backend) echo auto software mlx5 ;;
    --spin) echo yes no ;;
    --split-imm) echo auto yes no ;;
    --profile) if [[ $2 == ab ]]; then echo 25 100 400 2x100; else echo none nccl ucx libfabric; fi ;;
    --variant) echo works needs-cross-channel needs-shared-doorbell refuses ignores no-enable replays-enable ;;
    --device) ls /sys/class/infiniband 2>/dev/null ;;
  esac
}

_perf_shim() {
  local tool=${1/#\~\//$HOME/} word=$2 previous=$3 command=${COMP_WORDS[1]} words='' index
  COMPREPLY=()
  for ((index = 1; index < COMP_CWORD; index++)); do
    [[ ${COMP_WORDS[index]} == -- ]] || continue
    if declare -F _command_offset >/dev/null; then _command_offset $((index + 1)); fi
    return
  done

  if ((COMP_CWORD == 1)); then
    words="--help --version $("$tool" --help | awk 'listing { print $1 } /^Subcommands/ { listing = 1 }')"
  elif [[ $word == -* ]]; then
    words=$("$tool" "$command" --help 2>/dev/null | sed -En 's/^  (-.,)?(--[a-z-]+).*/\2/p')
  else
    words=$(_perf_shim_values "$previous" "$command")
  fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}

complete -o default -F _perf_shim perf-shim
