#!/bin/sh
# What every profile has. Runs inside the new root, with no network.
set -eu

mv /opt/kubeadm /opt/kubelet /usr/bin/
sh /tmp/initrd.sh
sh /tmp/images.sh

mkdir -p /etc/kubernetes/manifests /opt/cni /var/log/journal
systemctl enable containerd kubelet
systemctl disable nftables
# Nothing here is of use to a scenario, and each costs time under emulation.
systemctl mask apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer e2scrub_all.timer \
    e2scrub_reap.service fstrim.timer getty-static.service getty@tty1.service \
    modprobe@drm.service modprobe@efi_pstore.service systemd-pstore.service \
    sys-kernel-debug.mount sys-kernel-tracing.mount dev-hugepages.mount \
    systemd-binfmt.service proc-sys-fs-binfmt_misc.automount
