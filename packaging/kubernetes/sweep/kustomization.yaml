# What --sweep-after needs besides ../deletion.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [rights.yaml]
