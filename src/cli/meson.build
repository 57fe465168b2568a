bin_directory = get_option('prefix') / get_option('bindir')
lib_directory = get_option('prefix') / get_option('libdir')
libdir_from_bindir = run_command(
  'realpath', '-ms', '--relative-to', bin_directory, lib_directory,
  check: true,
).stdout().strip()

subdir('ab')

cli_parts = declare_dependency(
  sources: files('ab/command.cpp', 'emulate.cpp', 'launch.cpp', 'main.cpp', 'run.cpp'),
  compile_args: '-DPERF_SHIM_LIBDIR_FROM_BINDIR="@0@"'.format(libdir_from_bindir),
  dependencies: [ab_front, nic_model, json, dependency('CLI11', include_type: 'system')],
)
