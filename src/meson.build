# Header-only: through the shared library, our settings would change the host program's logs.
spdlog = declare_dependency(
  dependencies: [
    dependency('spdlog', include_type: 'system').partial_dependency(includes: true),
    dependency('fmt', include_type: 'system').partial_dependency(includes: true),
  ],
  compile_args: ['-DSPDLOG_FMT_EXTERNAL', '-DFMT_HEADER_ONLY'],
)

# rdma-core is found at run time.
verbs_headers = [
  verbs.partial_dependency(compile_args: true, includes: true),
  mlx5.partial_dependency(compile_args: true, includes: true),
]

core_includes = include_directories('../include')
source_includes = include_directories('.')  # for the headers of tool/ and emulator/
core_arguments = ['-ffunction-sections', '-fno-semantic-interposition', '-ftls-model=initial-exec']

# A unit of its own: its libraries would use up the compiler's allowance for inlining.
core_sources = []
subdir('log')
log_sources = core_sources
log_objects = static_library(
  'perf_shim_log',
  log_sources,
  include_directories: core_includes,
  dependencies: [spdlog, json],
  cpp_args: core_arguments,
  gnu_symbol_visibility: 'inlineshidden',
  pic: true,
).extract_all_objects(recursive: false)

core_sources = []
foreach folder : ['backend', 'base', 'config', 'host', 'interpose', 'queue', 'runtime', 'schedule']
  subdir(folder)
endforeach

core_library = static_library(
  'perf_shim_core',
  core_sources,
  objects: log_objects,
  include_directories: core_includes,
  dependencies: [verbs_headers, threads, dl],
  cpp_args: core_arguments,
  gnu_symbol_visibility: 'inlineshidden',
  pic: true,
)

core = declare_dependency(
  link_with: core_library,
  include_directories: core_includes,
  dependencies: [verbs_headers, threads, dl],
)
