#!/bin/sh
# A cloud image: cloud-init, systemd-networkd and systemd-resolved.
set -eu

ln -s /usr/lib/cni /opt/cni/bin
# The package's default would put every clone's swap on zram.
rm -f /usr/lib/systemd/zram-generator.conf /etc/systemd/zram-generator.conf
systemctl enable systemd-networkd systemd-resolved
systemctl disable systemd-timesyncd
python3 -m compileall -q /usr/lib/python3/dist-packages
