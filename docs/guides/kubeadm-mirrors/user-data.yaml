#cloud-config
write_files:
  - path: /etc/joinagent/mirror-password
    permissions: "0600"
    content: <mirror-password>
  - path: /etc/joinagent/config.yaml
    permissions: "0600"
    content: |
      cluster:
        join_command: <kubeadm-join-line>
      node:
        labels:
          topology.kubernetes.io/zone: rack-1
