# The control endpoint alone: reports, the fleet page and metrics. It has no rights in the cluster.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [endpoint.yaml]
images:
  - name: joinagent-control
    # Replace this with where you have pushed the image.
    newName: registry.example.com/joinagent-control
    newTag: 0.1.0
