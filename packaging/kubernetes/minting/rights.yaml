# Never apply this without policy.yaml. On its own it lets the endpoint make a token for any ServiceAccount in
# kube-system, and so become the cluster's administrator.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: joinagent-minting}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: joinagent-minting}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: joinagent-minting}
subjects: [{kind: ServiceAccount, name: joinagent-control, namespace: joinagent}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: joinagent-minting, namespace: kube-system}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: joinagent-minting, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: joinagent-minting}
subjects: [{kind: ServiceAccount, name: joinagent-control, namespace: joinagent}]
