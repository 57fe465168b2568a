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

core_sources = []
foreach folder : ['backend', 'base', 'config', 'host', 'loader', 'log', 'provider', 'queue', 'runtime', 'schedule', 'verbs']
  subdir(folder)
endforeach

core_includes = include_directories('../include')
core_library = static_library(
  'perf_shim_core',
  core_sources,
  include_directories: core_includes,
  dependencies: [verbs_headers, spdlog, json, threads, dl],
  cpp_args: ['-ffunction-sections', '-fno-semantic-interposition', '-ftls-model=initial-exec'],
  gnu_symbol_visibility: 'inlineshidden',
  pic: true,
)

core = declare_dependency(
  link_with: core_library,
  include_directories: core_includes,
  dependencies: [verbs_headers, threads, dl],
)
