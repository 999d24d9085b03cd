cloudProvider: hetzner
autoscalingGroups:
  - {name: workers, minSize: 0, maxSize: 10, instanceType: cpx32, region: fsn1}
extraEnv:
  HCLOUD_IMAGE: role=k3s-worker
  HCLOUD_NETWORK: cluster
  HCLOUD_SSH_KEY: ops
  HCLOUD_PUBLIC_IPV4: "false"
  HCLOUD_PUBLIC_IPV6: "false"
extraEnvSecrets:
  HCLOUD_TOKEN: {name: hetzner-autoscaler, key: token}
  HCLOUD_CLOUD_INIT: {name: hetzner-autoscaler, key: user-data}
