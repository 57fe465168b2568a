portable_tests = meson.current_source_dir()

foreach name : ['demo', 'old-headers']
  test('portable-' + name, find_program(portable_tests / name), args: build, suite: 'portable')
endforeach

test(
  'portable-packages',
  find_program(portable_tests / 'packages'),
  args: build,
  depends: [cli, shim, differential],
  suite: 'portable',
  # It compiles on every core.
  is_parallel: false,
  timeout: 1800,
)
