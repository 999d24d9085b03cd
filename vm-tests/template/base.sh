#!/bin/sh
# Builds what the profiles share: a Debian worker with nothing prepared for the kubelet, and no network manager.
# Usage: base.sh OUT SUITE KUBEADM KUBELET [MIRROR]
# Runs as root in a mount and PID namespace of its own. Leaves root.tar in OUT.
set -eu

out=$1 suite=$2 kubeadm=$3 kubelet=$4
shift 4
recipe=$(dirname "$0")
root=$out/root
umask 022

# In memory, so that it goes with the namespace, however the build ends.
mkdir "$root"
mount -t tmpfs -o mode=755 template "$root"
install -D -t "$root/opt" "$kubeadm" "$kubelet"
sh "$recipe/bootstrap.sh" "$recipe/base" "$suite" "$root" "$@"

tar --xattrs --numeric-owner --exclude='./dev/*' -C "$root" -cf "$out/root.tar" .
umount --recursive "$root"
rmdir "$root"
