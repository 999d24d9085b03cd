#!/bin/sh
# Adds a folder of this recipe to the Debian system in ROOT: its packages, its files, and then its setup.sh.
# Usage: bootstrap.sh FOLDER SUITE ROOT [MIRROR]
set -eu

layer=$1 suite=$2 root=$3
shift 3
# A profile's packages go on top of the base, and nothing of the base is unpacked again.
if [ -e "$root/var/lib/dpkg/status" ]; then variant=custom; else variant=minbase; fi

# A caching mirror's sid may be older than its one week of validity. Signatures are still checked, and
# the guests never reach a real network.
# The hook's variables are for the shell that mmdebstrap starts.
# shellcheck disable=SC2016
LAYER=$layer mmdebstrap --mode=unshare --variant="$variant" --skip=check/empty \
    --include="$(paste -sd, "$layer/packages")" \
    --aptopt='APT::Sandbox::User "root"' \
    --aptopt='Acquire::Check-Valid-Until "false"' \
    --dpkgopt=force-unsafe-io \
    --dpkgopt='path-exclude=/usr/share/doc/*' \
    --dpkgopt='path-exclude=/usr/share/locale/*' \
    --customize-hook='cp -R --remove-destination "$LAYER/files/." "$1/" && cp "$LAYER"/*.sh "$1/tmp/"' \
    --customize-hook='unshare --net chroot "$1" env -i PATH=/usr/sbin:/usr/bin sh -e /tmp/setup.sh' \
    "$suite" "$root" "$@"
