# The endpoint, with name lookup from Proxmox. It still has no rights in the cluster.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../endpoint]
patches:
  - target: {kind: Deployment, name: joinagent-control}
    patch: |-
      - op: add
        path: /spec/template/spec/containers/0/env
        value:
          - name: PROXMOX_URL
            valueFrom:
              secretKeyRef: {name: joinagent-control-proxmox, key: proxmox-url}
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --proxmox=$(PROXMOX_URL)
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --proxmox-token-file=/etc/joinagent-control/proxmox-token
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --proxmox-ca-file=/etc/joinagent-control/proxmox-ca.pem
      - op: add
        path: /spec/template/spec/volumes/0/projected/sources/-
        value:
          secret: {name: joinagent-control-proxmox}
