#!/bin/sh
# What Debian's installer leaves, with ufw switched on: ifupdown, dhclient, and swap in fstab.
set -eu

# Kubernetes' packages bring plugins of their own. Debian's containerd looks in /usr/lib/cni.
install -D -t /opt/cni/bin /usr/lib/cni/bridge /usr/lib/cni/host-local /usr/lib/cni/loopback

# Not zeros: mke2fs would turn them into holes, which a swap file must not have.
yes | head -c 16M >/swapfile
chmod 600 /swapfile
mkswap --quiet /swapfile
echo '/swapfile none swap sw 0 0' >>/etc/fstab

sed -i s/^ENABLED=no/ENABLED=yes/ /etc/ufw/ufw.conf
systemctl enable networking ufw
systemctl disable systemd-timesyncd
