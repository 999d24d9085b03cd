# Confines the deletes that rights.yaml allows, and their dry runs.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: joinagent-release}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [nodes, secrets]}
  matchConditions:
    - name: the-control-endpoint
      # Under any namespace, so that moving the endpoint does not free it from the policy.
      expression: request.userInfo.username.matches('^system:serviceaccount:[^:]+:joinagent-control$')
  validations:
    - message: joinagent-control may delete no Secret but a node password or its own token
      expression: >-
        request.resource.resource != 'secrets' || request.name.matches('[.]node-password[.](k3s|rke2)$') ||
        'joinagent.io/bootstrap-token' in oldObject.metadata.?labels.orValue({})
    - message: joinagent-control may not delete a Node of the control plane
      expression: >-
        request.resource.resource != 'nodes' || !has(oldObject.metadata.labels) ||
        !['control-plane', 'master', 'etcd'].exists(role, ('node-role.kubernetes.io/' + role) in oldObject.metadata.labels)
    - message: joinagent-control may not delete a Node that is Ready
      expression: >-
        request.resource.resource != 'nodes' || !has(oldObject.status) || !has(oldObject.status.conditions) ||
        !oldObject.status.conditions.exists(it, it.type == 'Ready' && it.status == 'True')
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: joinagent-release}
spec:
  policyName: joinagent-release
  validationActions: [Deny]
