# The first group that matches a VM wins.
- match: {pool: k8s-workers, tag: gpu}
  roles: [worker, gpu]
  config:
    cluster: {server: "https://192.0.2.10:6443"}
    install: {version: server}
    node: {taints: ["example.com/gpu=true:NoSchedule"]}
- match: {pool: k8s-workers}
  roles: [worker]
  config:
    cluster: {server: "https://192.0.2.10:6443"}
    install: {version: server}
    node: {labels: {example.com/pool: general}}
