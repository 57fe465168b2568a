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
    depends: [shim] + (name == 'conda' ? [cli, nic_preload, client_extension] + pattern_clients : []),
    suite: 'loader',
    timeout: 400,
  )
endforeach
