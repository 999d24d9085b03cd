kproximate:
  config:
    pmUrl: https://pve.example.com:8006/api2/json
    # kproximate takes no CA of its own. Without a publicly trusted certificate, see the guide.
    pmAllowInsecure: false
    pmUserID: kproximate@pve!scaler
    kpNodeTemplateName: k3s-template-1
    kpNodeCores: 2
    kpNodeMemory: 4096
    kpNodeDisableSsh: true
    kpNodeLabels: "topology.kubernetes.io/zone={{ .TargetHost }}"
    maxKpNodes: 6
    kpQemuExecJoin: true
  secrets:
    pmToken: <proxmox-token-secret>
    # kproximate logs only stdout, and takes a command that was killed for a success.
    kpJoinCommand: >-
      joinagent join --timeout 5m --server https://192.0.2.10:6443 --token '<k3s-token>' 2>&1 || exit 1
rabbitmq:
  # The chart's default image was withdrawn. This copy of it gets no more updates.
  image:
    repository: bitnamilegacy/rabbitmq
  auth:
    password: <rabbitmq-password>
