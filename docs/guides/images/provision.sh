#!/bin/sh
# Runs as root in the image, last of all. The builder has put the package and k3s.yaml in /var/tmp.
set -eu

export DEBIAN_FRONTEND=noninteractive
apt-get update
apt-get install -y qemu-guest-agent /var/tmp/joinagent.deb
install -m 644 /var/tmp/k3s.yaml /etc/joinagent/config.d/
rm /var/tmp/joinagent.deb /var/tmp/k3s.yaml
apt-get clean

cloud-init clean --logs
rm -f /etc/ssh/ssh_host_*
[ ! -e /etc/iscsi/initiatorname.iscsi ] || echo GenerateName=yes >/etc/iscsi/initiatorname.iscsi
joinagent seal
joinagent seal --check
