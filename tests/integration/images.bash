# Container images, made of this host's files.
libraries=/lib/$(uname -m)-linux-gnu

# add_to_image IMAGE FILE...: with the libraries that they need.
add_to_image() {
  local file
  mkdir -p "images/$1"/{dev,etc,proc,sys}
  for file in "${@:2}" $(ldd "${@:2}" 2>/dev/null | grep --only-matching '/[^ ]* (' | tr -d '(' | sort --unique); do
    cp --dereference --parents "$file" "images/$1"
  done
}

# With a shell, and without libibverbs.
make_plain_image() { add_to_image "$1" /bin/{sh,cat,readlink} "$libraries"/lib{gcc_s.so.1,m.so.6,resolv.so.2}; }
