# Confines what rights.yaml allows.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: joinagent-roles}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}
  matchConditions:
    - name: the-control-endpoint
      expression: request.userInfo.username.matches('^system:serviceaccount:[^:]+:joinagent-control$')
  variables:
    - name: before
      expression: oldObject.metadata.?labels.orValue({})
    - name: after
      expression: object.metadata.?labels.orValue({})
  validations:
    - message: joinagent-control may change nothing of a Node but its roles
      # An owner reference would let the garbage collector delete the Node.
      expression: >-
        object.spec == oldObject.spec &&
        object.metadata.?annotations == oldObject.metadata.?annotations &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        variables.before.all(key, key in variables.after) &&
        variables.after.all(key, key.startsWith('node-role.kubernetes.io/') ||
          (key in variables.before && variables.before[key] == variables.after[key]))
    - message: joinagent-control may not touch the control plane, or give its roles
      expression: >-
        !['control-plane', 'master', 'etcd'].exists(role, ('node-role.kubernetes.io/' + role) in variables.after)
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: joinagent-roles}
spec:
  policyName: joinagent-roles
  validationActions: [Deny]
