# The guest's network, from the settings of rxe-vm. For sourcing.
#
# Soft-RoCE knows only the first network namespace, so every end lives in it. The rules make a
# packet count as local only after it has crossed a link.
# shellcheck disable=SC2154 # rate, hosts and paths are those settings

add_cable() {
  local end
  ip link add "$1" mtu 4200 type veth peer name "$2" mtu 4200
  for end in "$@"; do
    [[ -z $rate ]] || tc qdisc add dev "$end" root tbf rate "$rate" burst 9000 limit 32m
  done
}

# mac_of ADDRESS
mac_of() { printf '02:00:00:00:%02x:%02x' $((${1%%.*} - 192)) "${1##*.}"; }

# add_device NAME LINK ADDRESS PEER_ADDRESS...: its own address may be among its peers'.
add_device() {
  local name=$1 link=$2 own=$3 peer
  table=$((table + 1))
  echo 1 >"/proc/sys/net/ipv4/conf/$link/accept_local"
  ip link set "$link" address "$(mac_of "$own")" up
  ip address add "$own/24" dev "$link"
  ip rule add pref 10 iif lo oif "$link" lookup "$table"
  ip rule add pref 11 iif lo from "$own" lookup "$table"
  for peer in "${@:4}"; do
    [[ $peer != "$own" ]] || continue
    ip neighbour add "$peer" lladdr "$(mac_of "$peer")" dev "$link"
    ip route add "$peer" dev "$link" src "$own" table "$table"
  done
  rdma link add "$name" type rxe netdev "$link"
}

# Soft-RoCE asks for a route without ports, so only a bond below it can choose by them.
add_equal_paths() {
  local end path
  for ((path = 1; path <= paths; path++)); do add_cable "path0-$path" "path1-$path"; done
  for end in 0 1; do
    ip link add "veth$end" mtu 4200 type bond mode balance-xor xmit_hash_policy layer3+4
    for ((path = 1; path <= paths; path++)); do ip link set "path$end-$path" master "veth$end"; done
  done
}

add_hosts() {
  local host addresses
  mapfile -t addresses < <(seq --format 203.0.113.%g "$hosts")
  ip link add switch mtu 4200 up type bridge
  for ((host = 1; host <= hosts; host++)); do
    add_cable "nic$host" "switch$host"
    ip link set "switch$host" master switch up
    add_device "node$host" "nic$host" "203.0.113.$host" "${addresses[@]}"
  done
}

build_network() (
  set -e
  table=10
  ip link set lo up
  ip rule add pref 100 lookup local
  ip rule del pref 0
  if ((paths > 0)); then add_equal_paths; else add_cable veth0 veth1; fi
  add_device rxe0 veth0 192.0.2.1 192.0.2.2
  add_device rxe1 veth1 192.0.2.2 192.0.2.1
  # What names no source, such as the RDMA CM's first look, leaves by the other end.
  ip route add 192.0.2.2 dev veth0 src 192.0.2.1 table 10
  ip route add 192.0.2.1 dev veth1 src 192.0.2.2 table 10
  ip rule add pref 12 iif lo lookup 10
  ((hosts == 0)) || add_hosts
)
