# The rights for --groups. It needs Kubernetes 1.30 or later, for the policy.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [policy.yaml, rights.yaml]
