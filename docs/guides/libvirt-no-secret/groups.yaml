# The first group that matches a VM wins.
- match: {name: "gpu-*"}
  roles: [worker, gpu]
  config:
    cluster: {server: "https://192.0.2.10:6443"}
    install: {version: server}
    node: {taints: ["example.com/gpu=true:NoSchedule"]}
- match: {name: "worker-*"}
  roles: [worker]
  config:
    cluster: {server: "https://192.0.2.10:6443"}
    install: {version: server}
    node: {labels: {example.com/pool: general}}
