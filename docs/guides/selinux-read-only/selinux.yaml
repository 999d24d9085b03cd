cluster:
  distribution: k3s
  # Has containerd label its containers.
  extra_config: {selinux: true}
install:
  version: server
