loader_tests = meson.current_source_dir()

foreach name, arguments : {
  'native': [],
  'aarch64': [exports_map, log_sources, core_sources, preload_sources],
  'footprint': [],
  'conda': [],
}
  test(
    'loader-' + name,
    find_program(loader_tests / name),
    args: [build] + arguments,
    depends: [shim] + (name == 'conda' ? [cli, nic_preload, nic_tests] + client_programs : []),
    suite: 'loader',
    timeout: 400,
  )
endforeach

# Only for scripts/lint. The tests compile these themselves, for each architecture.
foreach name, sources : {
  'probe': ['probe.cpp', 'fixtures/plugin.cpp', 'fixtures/tracer.cpp'],
  'mocks': ['fixtures/dlsym_wrapper.cpp', 'fixtures/mlx5.cpp', 'fixtures/verbs.cpp'],
}
  static_library('loader_' + name, sources, dependencies: verbs_headers, build_by_default: false)
endforeach
