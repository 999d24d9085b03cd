# Confines what rights.yaml allows.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: joinagent-minting}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, DELETE], resources: [secrets]}
  matchConditions:
    - name: the-control-endpoint
      expression: request.userInfo.username.matches('^system:serviceaccount:[^:]+:joinagent-control$')
  variables:
    - name: secret
      expression: "request.operation == 'CREATE' ? object : oldObject"
    - name: is_own_token
      expression: >-
        variables.secret.type == 'bootstrap.kubernetes.io/token' &&
        variables.secret.metadata.name.matches('^bootstrap-token-[a-z0-9]{6}$') &&
        'joinagent.io/bootstrap-token' in variables.secret.metadata.?labels.orValue({})
  validations:
    - message: joinagent-control may make no Secret but a bootstrap token with its label
      expression: >-
        request.operation != 'CREATE' ||
        (variables.is_own_token && !has(object.metadata.finalizers) && !has(object.metadata.ownerReferences))
    - message: joinagent-control may make only tokens that expire
      expression: >-
        request.operation != 'CREATE' || object.?data.?expiration.orValue('') != ''
    - message: joinagent-control may make only tokens for nodes
      # system:bootstrappers:DISTRIBUTION:default-node-token for kubeadm, k3s and RKE2, in base64, which CEL cannot decode.
      expression: >-
        request.operation != 'CREATE' || (object.data.all(key, key in [
          'token-id', 'token-secret', 'expiration', 'description',
          'usage-bootstrap-authentication', 'usage-bootstrap-signing', 'auth-extra-groups'
        ]) && object.data[?'auth-extra-groups'].orValue('') in [
          'c3lzdGVtOmJvb3RzdHJhcHBlcnM6a3ViZWFkbTpkZWZhdWx0LW5vZGUtdG9rZW4=',
          'c3lzdGVtOmJvb3RzdHJhcHBlcnM6azNzOmRlZmF1bHQtbm9kZS10b2tlbg==',
          'c3lzdGVtOmJvb3RzdHJhcHBlcnM6cmtlMjpkZWZhdWx0LW5vZGUtdG9rZW4='
        ])
    - message: joinagent-control may delete no Secret but a node password or its own token
      # Any denial wins, so node passwords have to pass here too, but only with the rights of ../deletion.
      expression: >-
        request.operation != 'DELETE' || variables.is_own_token ||
        (request.name.matches('[.]node-password[.](k3s|rke2)$') &&
        authorizer.group('').resource('nodes').check('delete').allowed())
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: joinagent-minting}
spec:
  policyName: joinagent-minting
  validationActions: [Deny]
