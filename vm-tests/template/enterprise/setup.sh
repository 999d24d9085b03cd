#!/bin/sh
# Debian's packages, arranged as on Red Hat's family: NetworkManager, firewalld, chrony and a blocked guest agent.
set -eu

install -D -t /opt/cni/bin /usr/lib/cni/bridge /usr/lib/cni/host-local /usr/lib/cni/loopback
printf '[main]\nplugins=keyfile\n' >/etc/NetworkManager/NetworkManager.conf
systemctl enable NetworkManager NetworkManager-wait-online firewalld chrony lab-guest-agent
python3 -m compileall -q /usr/lib/python3/dist-packages
