core_sources += files(
  'backend.cpp',
  'mlx5/backend.cpp',
  'mlx5/create_flags.cpp',
  'mlx5/gate.cpp',
  'mlx5/raw_queue.cpp',
  'mlx5/self_test.cpp',
  'provider.cpp',
  'selector.cpp',
)
