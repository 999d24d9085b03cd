#cloud-config
write_files:
  - path: /etc/joinagent/token
    permissions: "0600"
    content: <k3s-token>
  - path: /etc/joinagent/config.yaml
    permissions: "0644"
    content: |
      cluster:
        distribution: k3s
        server: https://10.0.0.3:6443
        token_file: /etc/joinagent/token
      install:
        version: server
      network:
        # The network's first address, not the NAT server's.
        gateway: 10.0.0.1
        fallback_dns: [185.12.64.1, 185.12.64.2]
      node:
        ip: 10.0.0.0/16
        cloud_provider: external
        provider_id: auto
        labels:
          hcloud/node-group: workers
