#!/bin/sh
# Upgrades kubeadm workers one after another, and stops at the first that does not come back.
# Usage: upgrade.sh 1.34.3-1.1 NODE...
set -eu
version=$1
shift

for node; do
    kubectl drain "$node" --ignore-daemonsets --delete-emptydir-data
    ssh "root@$node" sh -es "$version" <<'END'
apt-get install -y --allow-change-held-packages "kubeadm=$1" </dev/null
kubeadm upgrade node --patches /etc/kubernetes/patches
apt-get install -y --allow-change-held-packages "kubelet=$1" </dev/null
apt-mark hold kubeadm kubelet
systemctl daemon-reload
systemctl restart kubelet
joinagent wait --timeout 3m
END
    kubectl uncordon "$node"
done
