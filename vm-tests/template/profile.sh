#!/bin/sh
# Builds a template from the base and a profile's folder.
# Usage: profile.sh OUT SUITE BASE FOLDER [MIRROR]
# Runs as root in a mount and PID namespace of its own. Leaves disk.raw, kernel and initrd in OUT.
set -eu

out=$1 suite=$2 base=$3 folder=$4
shift 4
recipe=$(dirname "$0")
root=$out/root
umask 022

mkdir "$root"
mount -t tmpfs -o mode=755 template "$root"
tar --xattrs --numeric-owner -C "$root" -xf "$base/root.tar"
sh "$recipe/bootstrap.sh" "$recipe/$folder" "$suite" "$root" "$@"

# mmdebstrap has copied the host's.
rm -f "$root/etc/resolv.conf"
if [ -e "$root/usr/lib/systemd/systemd-resolved" ]; then
    ln -s ../run/systemd/resolve/stub-resolv.conf "$root/etc/resolv.conf"
else
    touch "$root/etc/resolv.conf"
fi
echo k8s-template >"$root/etc/hostname"
# Empty, not absent: each clone gets its own id, and systemd applies no first-boot presets.
rm -f "$root/etc/machine-id" "$root/var/lib/dbus/machine-id"
touch "$root/etc/machine-id"

cat "$root"/boot/vmlinuz-* >"$out/kernel"
cat "$root/boot/lab-initrd" >"$out/initrd"
# The kernel's config stays: kubeadm reads it.
rm -f "$root"/boot/vmlinuz-* "$root"/boot/*initrd*

# GPT, with room after the root partition, because systemd looks for swap partitions on the root disk.
truncate -s 6400M "$out/disk.raw"
printf 'label: gpt\nstart=1MiB, size=6GiB, type=linux\n' | sfdisk --quiet "$out/disk.raw"
mke2fs -q -F -t ext4 -L root -d "$root" \
    -E offset=1048576,lazy_itable_init=0,lazy_journal_init=1 "$out/disk.raw" 6G
umount --recursive "$root"
rmdir "$root"
