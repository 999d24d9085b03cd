# The endpoint for a template with no secret: tokens, roles, leaving, release and the sweep, with Proxmox as the inventory.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../release, ../minting, ../roles, ../sweep]
patches:
  - target: {kind: Deployment, name: joinagent-control}
    patch: |-
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --groups=/etc/joinagent-control/groups.yaml
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --sweep-after=10m
      - op: add
        path: /spec/template/spec/volumes/0/projected/sources/-
        value:
          configMap: {name: joinagent-control-groups}
