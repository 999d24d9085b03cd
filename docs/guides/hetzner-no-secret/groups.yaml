- match: {label: role=k3s-worker}
  roles: [worker]
  config:
    cluster: {server: "https://10.0.0.3:6443"}
    install: {version: server}
    node: {ip: 10.0.0.0/16}
