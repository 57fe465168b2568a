bin_directory = get_option('prefix') / get_option('bindir')
lib_directory = get_option('prefix') / get_option('libdir')
libdir_from_bindir = run_command(
  'realpath', '-ms', '--relative-to', bin_directory, lib_directory,
  check: true,
).stdout().strip()

ab_runner = declare_dependency(
  link_with: static_library(
    'ab_runner',
    files('child.cpp', 'launch.cpp', 'run.cpp'),
    cpp_args: '-DPERF_SHIM_LIBDIR_FROM_BINDIR="@0@"'.format(libdir_from_bindir),
    dependencies: [nic_model, json],
  ),
  dependencies: [nic_model, json],
)
