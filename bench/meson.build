subdir('nic')
