executable('large-write', 'memory/large_write.cpp', dependencies: rig)
executable('idle-qp', 'memory/idle_qp.cpp', dependencies: rig)
executable('cpu-costs', ['cpu/main.cpp', ioctl_hook], dependencies: [rig, core])
