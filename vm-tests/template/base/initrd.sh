#!/bin/sh
# Makes an uncompressed initrd that does nothing but mount the root disk.
set -eu

mkdir -p /tmp/initrd/bin /tmp/initrd/dev /tmp/initrd/modules /tmp/initrd/root
cd /tmp/initrd
cp /bin/busybox bin/

kernel=$(ls /lib/modules)
modprobe --set-version "$kernel" --show-depends --all virtio_pci virtio_blk crc32c_generic ext4 |
    awk '$1 == "insmod" && !seen[$2]++ { print $2 }' >modules/order
xargs -r cp -t modules <modules/order

cat >init <<'INIT'
#!/bin/busybox sh
busybox mount -t devtmpfs dev /dev
while read -r module; do busybox insmod "/modules/${module##*/}"; done </modules/order
until [ -e /dev/vda1 ]; do busybox sleep 0.1; done
busybox mount -t ext4 /dev/vda1 /root
exec busybox switch_root /root /sbin/init
INIT
chmod +x init
find . | busybox cpio -o -H newc >/boot/lab-initrd
