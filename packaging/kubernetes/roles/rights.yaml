# Never apply this without policy.yaml. On its own it lets the endpoint change the labels and taints of every Node.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: joinagent-roles}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: joinagent-roles}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: joinagent-roles}
subjects: [{kind: ServiceAccount, name: joinagent-control, namespace: joinagent}]
