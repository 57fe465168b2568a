bin_directory = get_option('prefix') / get_option('bindir')
lib_directory = get_option('prefix') / get_option('libdir')
libdir_from_bindir = run_command(
  'realpath', '-ms', '--relative-to', bin_directory, lib_directory,
  check: true,
).stdout().strip()

# A unit of its own: scripts/release compiles it again for each package's directories.
launch = static_library(
  'launch',
  'launch.cpp',
  cpp_args: '-DPERF_SHIM_LIBDIR_FROM_BINDIR="@0@"'.format(libdir_from_bindir),
  dependencies: core,
)

ab_runner = declare_dependency(
  link_with: static_library('ab_runner', files('child.cpp', 'run.cpp'), link_with: launch, dependencies: [nic_model, json]),
  dependencies: [nic_model, json],
)
