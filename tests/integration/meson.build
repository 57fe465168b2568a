installed = [programs, manuals, sender]

foreach name : ['enroot', 'units']
  test(name, find_program(meson.current_source_dir() / name), args: build, depends: installed, suite: 'integration', timeout: 300)
endforeach
foreach name : ['logs', 'monitoring']
  test(
    name,
    cli,
    args: ['emulate', '--', meson.current_source_dir() / name, build],
    depends: installed,
    suite: 'integration',
    timeout: 300,
  )
endforeach
test(
  'rxe-integration',
  find_program('softroce'),
  args: build,
  depends: installed,
  suite: ['integration', 'softroce'],
  is_parallel: false,
  timeout: 900,
)
