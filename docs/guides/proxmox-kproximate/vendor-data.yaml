#cloud-config
write_files:
  - path: /etc/joinagent/fleet-secret
    permissions: "0600"
    content: <fleet-secret>
  - path: /etc/joinagent/config.yaml
    permissions: "0644"
    content: |
      node:
        password_secret_file: /etc/joinagent/fleet-secret
