live_front = declare_dependency(sources: files('commands.cpp'))
