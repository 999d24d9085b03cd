# yaml-language-server: $schema=/usr/share/joinagent/config.schema.json
#
# An example for /etc/joinagent/config.yaml, or for a file in /etc/joinagent/config.d/.
# Only `cluster` is required. To use another setting, remove the # at the start of its lines.
# Check the result with `joinagent config check`. A file that holds a token should have mode 0600.

cluster:
  server: https://192.0.2.10:6443      # RKE2 listens on 9345
  token_file: /etc/joinagent/token     # or `token`, or `token_command`
#  distribution: k3s                   # or rke2, or kubeadm; default: the one that is installed
#  ca_hashes:                          # kubeadm only, and there required
#    - sha256:0000000000000000000000000000000000000000000000000000000000000000

# In a template, leave `name` out: each clone takes its own from the platform.
#node:
#  name: worker-1
#  ip: 192.0.2.0/24                   # the subnet from which the node's address is picked
#  labels: {topology.kubernetes.io/zone: rack-2}
#  taints: ["pool=batch:NoSchedule"]
#  kubelet: {maxPods: 150}             # any KubeletConfiguration field
#  on_name_conflict: wait              # or rename, or release

# Gateway and resolvers are used only where the machine's own are missing or fail.
#network:
#  gateway: 192.0.2.1
#  fallback_dns: [192.0.2.53]
#  proxy: {https: "http://192.0.2.8:8080", no_proxy: [.internal]}

#registries:
#  docker.io: {mirrors: ["https://mirror.example.com"]}
#  mirror.example.com: {username: nodes, password_file: /etc/joinagent/mirror-password}

# Downloads k3s or RKE2 if the template lacks it. `server` means the server's version.
#install: {version: server}

# Turns a repair on or off by its code. `joinagent faults` lists the codes.
#repairs: {swap-enabled: false}

# Commands for three moments: prepare, before_join and after_ready.
#hooks:
#  prepare: [{name: data-disk, run: mount /data, timeout: 30s, attempts: 2}]

# What to do about drift once the node has joined: warn, repair or off.
#guard: warn

# What a broken pod network leads to: warn, hold (a cordon until it works) or off (no test).
#verify: warn

# How long a join may take before it counts as failed. The agent keeps trying after that.
#deadline: 10m
