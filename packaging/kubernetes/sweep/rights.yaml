apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: joinagent-sweep}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: joinagent-sweep}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: joinagent-sweep}
subjects: [{kind: ServiceAccount, name: joinagent-control, namespace: joinagent}]
