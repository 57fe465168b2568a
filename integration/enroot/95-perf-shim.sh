#!/bin/bash
# An Enroot hook: brings the library, the board and the administrator's file into the container.
# A failure would stop the container, so it is only a message.
trap 'exit 0' EXIT
PATH=/usr/bin:/bin
# shellcheck source=integration/host.bash
source "$(dirname "$(realpath "$0")")/../host.bash" || exit

# bind SOURCE TARGET OPTIONS
bind() { echo "${1// /\\040} ${2// /\\040} none $3,bind,nosuid,nodev,nofail" >>"$ENROOT_MOUNTS"; }

# Under Pyxis, Slurm looks for its TaskProlog in the container, and ends the task if there is none.
bind "$integration/slurm/task-prolog" "$integration/slurm/task-prolog" x-create=file,ro

require_preloadable "$library"
# With musl, an old glibc or no libgcc_s, the library could stop every program of the image.
if ! complaint=$(env --ignore-environment "PATH=$PATH" chroot "$ENROOT_ROOTFS" \
  /bin/sh -c 'LD_PRELOAD=/proc/self/fd/3 /bin/sh -c :' 2>&1 3<"$library") || [[ -n $complaint ]]; then
  fail "this container runs without $library, which does not load there: ${complaint%%$'\n'*}"
fi
board=$(setting dir)
log=$(setting log)

# Not LD_PRELOAD: an image's scripts often overwrite it, and Pyxis would let ours replace the job's.
# The folder of the mount file is a tmpfs of this container's own.
preload_list=${ENROOT_MOUNTS%/*}/perf-shim.preload
echo "$library" >"$preload_list"
[[ ! -f $ENROOT_ROOTFS/etc/ld.so.preload ]] || cat "$ENROOT_ROOTFS/etc/ld.so.preload" >>"$preload_list"

bind "$library" "$library" x-create=file,ro
bind "$preload_list" /etc/ld.so.preload x-create=file,ro
[[ ! -f $administrator_file ]] || bind "$administrator_file" "$administrator_file" x-create=file,ro
directories=("$board" "$second_board")
! is_shared_log "$log" || directories+=("$log_directory")
for directory in "${directories[@]}"; do
  [[ ! -d $directory ]] || bind "$directory" "$directory" x-create=dir,rw,noexec
done
