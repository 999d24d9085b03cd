#!/bin/sh
# Lets the host read files through the guest agent. Usage: allow-file-reads.sh [SETTINGS-FILE]
set -eu
settings=${1:-/etc/sysconfig/qemu-ga}

# Releases up to 9.3 list what is forbidden; later ones list what is allowed.
for call in guest-file-open guest-file-read guest-file-close; do
    sed -i -E \
        -e "/^(BLACKLIST_RPC|BLOCK_RPCS)=/ s/$call,|,?$call//" \
        -e "/^FILTER_RPC_ARGS=/ { /$call/! s/--allow-rpcs=/&$call,/ }" \
        "$settings"
done
