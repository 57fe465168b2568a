bin_directory = get_option('prefix') / get_option('bindir')
lib_directory = get_option('prefix') / get_option('libdir')
libdir_from_bindir = run_command(
  'realpath', '-ms', '--relative-to', bin_directory, lib_directory,
  check: true,
).stdout().strip()

cli_parts = declare_dependency(
  sources: files('emulate.cpp', 'launch.cpp', 'main.cpp', 'run.cpp'),
  compile_args: '-DPERF_SHIM_LIBDIR_FROM_BINDIR="@0@"'.format(libdir_from_bindir),
  dependencies: [nic_model, json, dependency('CLI11', include_type: 'system')],
)
