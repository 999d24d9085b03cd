#!/bin/sh
# Usage: customize.sh CLOUD-IMAGE PACKAGE OUTPUT
set -eu
stock=${1:?a Debian or Ubuntu cloud image} package=${2:?the .deb of joinagent} output=${3:?the image to make}
here=$(dirname "$0")

# An image that failed its check never gets the final name.
cp "$stock" "$output.partial"
virt-customize --add "$output.partial" \
    --upload "$package:/var/tmp/joinagent.deb" \
    --upload "$here/k3s.yaml:/var/tmp/k3s.yaml" \
    --run "$here/provision.sh"
mv "$output.partial" "$output"
