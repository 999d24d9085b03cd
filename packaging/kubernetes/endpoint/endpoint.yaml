apiVersion: v1
kind: Namespace
metadata:
  name: joinagent
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: joinagent-control, namespace: joinagent}
automountServiceAccountToken: false
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: joinagent-control, namespace: joinagent}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 2Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: joinagent-control, namespace: joinagent}
spec:
  # One process owns the data directory.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: joinagent-control}
  template:
    metadata:
      labels: {app.kubernetes.io/name: joinagent-control}
    spec:
      serviceAccountName: joinagent-control
      # Workers come and go, and the endpoint is needed most when they cannot join.
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
      tolerations: [{key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}]
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: endpoint
          image: joinagent-control
          args:
            - serve
            - --listen=0.0.0.0:8470
            - --data=/var/lib/joinagent-control
            - --tls-cert=/etc/joinagent-control/tls.crt
            - --tls-key=/etc/joinagent-control/tls.key
            - --node-token-file=/etc/joinagent-control/node-token
            - --operator-token-file=/etc/joinagent-control/operator-token
          ports: [{name: https, containerPort: 8470}]
          readinessProbe:
            httpGet: {path: /livez, port: https, scheme: HTTPS}
          livenessProbe:
            httpGet: {path: /livez, port: https, scheme: HTTPS}
            initialDelaySeconds: 30
            timeoutSeconds: 5
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/joinagent-control}
            - {name: secrets, mountPath: /etc/joinagent-control, readOnly: true}
      volumes:
        - name: secrets
          projected:
            defaultMode: 288 # 0440
            sources:
              - secret: {name: joinagent-control-tls}
              - secret: {name: joinagent-control-tokens}
        - name: data
          persistentVolumeClaim: {claimName: joinagent-control}
---
apiVersion: v1
kind: Service
metadata: {name: joinagent-control, namespace: joinagent}
spec:
  # Its clients have not joined yet, so a cluster address is of no use to them.
  type: LoadBalancer
  # Keeps their addresses, by which the endpoint shares out its connections.
  externalTrafficPolicy: Local
  selector: {app.kubernetes.io/name: joinagent-control}
  ports: [{name: https, port: 8470, targetPort: https}]
