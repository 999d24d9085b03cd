#!/bin/sh
# Lays out a node's end of the pod network as flannel's VXLAN backend does. The lab writes its settings.
set -eu
# shellcheck source=/dev/null
. /etc/lab-flannel

address=$(ip -4 -brief address show "$IFACE" | awk '{ sub("/.*", "", $3); print $3 }')
[ ! -e /sys/class/net/flannel.1 ] || ip link delete flannel.1
ip link add flannel.1 address "$MAC" mtu 1450 type vxlan id 1 local "$address" dev "$IFACE" dstport 8472 nolearning
ip address add "$SUBNET.0/32" dev flannel.1
ip link set flannel.1 up
for peer in $PEERS; do
    ip neighbour add "$NETWORK.$peer.0" lladdr "02:00:00:00:00:$peer" dev flannel.1 nud permanent
    bridge fdb add "02:00:00:00:00:$peer" dev flannel.1 dst "192.0.2.$peer" self permanent
    ip route add "$NETWORK.$peer.0/24" via "$NETWORK.$peer.0" dev flannel.1 onlink
done

iptables -N FLANNEL-FWD 2>/dev/null || iptables -F FLANNEL-FWD
iptables -A FLANNEL-FWD -s "$NETWORK.0.0/16" -j ACCEPT
iptables -A FLANNEL-FWD -d "$NETWORK.0.0/16" -j ACCEPT
iptables -C FORWARD -j FLANNEL-FWD 2>/dev/null || iptables -A FORWARD -j FLANNEL-FWD

mkdir -p /run/flannel "$CNI_FOLDER"
printf 'FLANNEL_NETWORK=%s.0.0/16\nFLANNEL_SUBNET=%s.1/24\nFLANNEL_MTU=1450\n' "$NETWORK" "$SUBNET" >/run/flannel/subnet.env
cat >"$CNI_FOLDER/new" <<END
{"name": "cbr0", "cniVersion": "0.4.0", "plugins": [{"type": "bridge", "bridge": "cni0", "isDefaultGateway": true,
  "mtu": 1450, "ipam": {"type": "host-local", "subnet": "$SUBNET.0/24"}}]}
END
mv "$CNI_FOLDER/new" "$CNI_FOLDER/10-flannel.conflist"
