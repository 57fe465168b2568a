project(
  'perf-shim',
  'cpp',
  version: '0.1.0',
  meson_version: '>= 1.0',
  default_options: [
    'cpp_std=c++20',
    'buildtype=debugoptimized',
    'warning_level=2',
    # One translation unit per target: a third of the build time, and inlining across the data path.
    'unity=on',
    'unity_size=1000',
  ],
)

add_project_arguments(
  '-Wshadow',
  '-Wconversion',
  # Designated initialisers zero the rest, which is what verbs structures want.
  '-Wno-missing-field-initializers',
  '-DPERF_SHIM_RELEASE="@0@"'.format(meson.project_version()),
  language: 'cpp',
)

verbs = dependency('libibverbs', include_type: 'system')
mlx5 = dependency('libmlx5', include_type: 'system')
json = dependency('nlohmann_json', include_type: 'system')
threads = dependency('threads')
dl = dependency('dl')

# Whatever is preloaded must not lend its C++ runtime to the host program, or be unloaded.
preload_link_args = [
  '-static-libstdc++',
  '-Wl,--exclude-libs,ALL',
  '-Wl,--gc-sections',
  '-Wl,-z,nodelete',
  # Binding a symbol late takes kilobytes of the caller's stack.
  '-Wl,-z,now',
]

subdir('src')
subdir('preload')
subdir('src/emulator')
subdir('src/tool')

# The programs here land at the top of the build tree, from where they find the libraries.
cli = executable('perf-shim', dependencies: cli_parts, install: true)

subdir('integration')
subdir('packaging')

if get_option('tests')
  subdir('bench')
  modelled_figures = executable('modelled-figures', dependencies: modelled_figures_parts)
  modelled_harm = executable('modelled-harm', dependencies: modelled_harm_parts)
  subdir('tests')
endif
