client_endpoint = declare_dependency(
  link_with: static_library('endpoint', 'endpoint.cpp', dependencies: verbs_headers),
  dependencies: [verbs_headers, threads, dl],
)
client_extension = shared_library('extension', 'linked.cpp', dependencies: verbs)
client_links = declare_dependency(link_with: client_extension, dependencies: verbs)

pattern_clients = [
  executable('nccl-pattern', 'nccl.cpp', dependencies: client_endpoint),
  executable('mooncake-pattern', 'mooncake.cpp', dependencies: client_endpoint),
  executable('gloo-pattern', 'gloo.cpp', dependencies: [client_endpoint, client_links]),
  executable('3fs-pattern', '3fs.cpp', dependencies: [client_endpoint, client_links]),
]

foreach backend : ['software', 'mlx5']
  test(
    'patterns-' + backend,
    cli,
    args: ['emulate', '--', meson.current_source_dir() / 'run', build, backend],
    depends: [shim, nic_preload, client_extension, pattern_clients],
    suite: 'emulated',
    timeout: 300,
  )
endforeach
