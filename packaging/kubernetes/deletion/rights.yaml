# Never apply this without policy.yaml. RBAC cannot match part of a name, so on its own this lets the endpoint
# delete every Node, and delete every Secret in kube-system, or read it through the dry run of a delete.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: joinagent-release}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: joinagent-release}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: joinagent-release}
subjects: [{kind: ServiceAccount, name: joinagent-control, namespace: joinagent}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: joinagent-release, namespace: kube-system}
rules:
  # No `get`: a read does not pass through admission, so no policy could confine it.
  - {apiGroups: [""], resources: [secrets], verbs: [delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: joinagent-release, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: joinagent-release}
subjects: [{kind: ServiceAccount, name: joinagent-control, namespace: joinagent}]
