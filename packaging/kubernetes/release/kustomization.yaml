# The endpoint, with name lookup and name release. It needs Kubernetes 1.30 or later, for the policy.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../lookup, ../deletion]
patches:
  - target: {kind: Deployment, name: joinagent-control}
    patch: |-
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --release
      - op: add
        path: /spec/template/spec/automountServiceAccountToken
        value: true
