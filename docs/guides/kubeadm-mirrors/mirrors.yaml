cluster:
  distribution: kubeadm
registries:
  # A path that starts with /v2/ is the API's root, as with a proxy project in Harbor.
  docker.io:
    mirrors: ["https://mirror.example.com/v2/docker"]
  registry.k8s.io:
    mirrors: ["https://mirror.example.com/v2/k8s"]
  # The mirror's own login and CA.
  mirror.example.com:
    username: nodes
    password_file: /etc/joinagent/mirror-password
    ca_file: /etc/ssl/mirror-ca.pem
network:
  # Only if the DHCP server's resolvers may not know the mirror.
  fallback_dns: [192.0.2.53]
node:
  kubelet:
    serializeImagePulls: false
    systemReserved: {cpu: 200m, memory: 512Mi}
