core_sources += files(
  'client.cpp',
  'device/completions.cpp',
  'device/device.cpp',
  'device/qp_creation.cpp',
  'device/qp_states.cpp',
  'entry_points.cpp',
  'hooks/builders.cpp',
  'hooks/context.cpp',
  'hooks/poll.cpp',
  'hooks/post.cpp',
  'hooks/setters.cpp',
  'imports.cpp',
  'loader/bypass.cpp',
  'loader/chain.cpp',
  'loader/elf.cpp',
  'loader/lookup.cpp',
  'loader/rdma_core.cpp',
)

# For programs that use the mlx5 back end without the preloaded library.
ioctl_hook = files('ioctl_hook.cpp')
