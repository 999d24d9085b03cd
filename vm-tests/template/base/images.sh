#!/bin/sh
# Preloads a pause image and a busybox image, both made from busybox-static: no registry is in reach.
set -eu

mkdir -p /tmp/images/layer/bin /tmp/images/archive
cd /tmp/images
cp /bin/busybox layer/bin/
for applet in $(busybox --list); do
    [ -e "layer/bin/$applet" ] || ln -s busybox "layer/bin/$applet"
done
tar -C layer -cf archive/layer.tar .
digest=$(sha256sum archive/layer.tar | cut -d' ' -f1)

image_config() {
    printf '{"architecture":"amd64","os":"linux","config":{"Env":["PATH=/bin"],"Cmd":%s},' "$1"
    printf '"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' "$digest"
}
image_config '["/bin/sleep","2147483647"]' >archive/pause.json
image_config '["/bin/sh"]' >archive/busybox.json

# containerd and kubeadm each have their own idea of the pause image's tag.
pause_tags=$({
    containerd config default
    kubeadm config images list --kubernetes-version "$(kubeadm version -o short)"
} | grep -oE '[a-z0-9.]+/pause:[0-9.]+' | sort -u | sed 's/.*/"&"/' | paste -sd,)

cat >archive/manifest.json <<MANIFEST
[{"Config":"pause.json","RepoTags":[$pause_tags],"Layers":["layer.tar"]},
 {"Config":"busybox.json","RepoTags":["localhost/busybox:lab"],"Layers":["layer.tar"]}]
MANIFEST
tar -C archive -cf images.tar manifest.json pause.json busybox.json layer.tar

printf 'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri"]\n' >containerd.toml
containerd --config containerd.toml --log-level error &
daemon=$!
for _ in $(seq 100); do
    [ -S /run/containerd/containerd.sock ] || sleep 0.2
done
ctr --namespace k8s.io images import --no-unpack images.tar
ctr --namespace k8s.io images list --quiet
kill "$daemon"
wait "$daemon"
