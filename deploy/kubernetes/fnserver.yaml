# One server on each node. docs/kubernetes.md explains it, and how to make the Secret.
apiVersion: v1
kind: Namespace
metadata:
  name: fnserver
  labels:
    # No stricter level allows hostPath, by which a server reaches its functions.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: fnserver, namespace: fnserver}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: fnserver, namespace: fnserver}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, get, list, delete]}
  - {apiGroups: [""], resources: [pods/resize], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: fnserver, namespace: fnserver}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: fnserver}
subjects: [{kind: ServiceAccount, name: fnserver, namespace: fnserver}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: fnserver, namespace: fnserver}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: fnserver}
  template:
    metadata:
      labels: {app.kubernetes.io/name: fnserver}
    spec:
      serviceAccountName: fnserver
      # A Service named fn-… would set variables that read as the server's settings.
      enableServiceLinks: false
      nodeSelector: {kubernetes.io/os: linux}
      # Longer than the preStop and FN_SHUTDOWN_TIMEOUT together.
      terminationGracePeriodSeconds: 90
      containers:
        - name: fnserver
          # Put your own build here. The project publishes no image.
          image: localhost/fnserver/server
          imagePullPolicy: IfNotPresent
          ports: [{name: http, containerPort: 8080}]
          env:
            - {name: FN_ENGINE, value: kubernetes}
            - name: FN_KUBERNETES_POD
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: FN_NODE_HOST
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: FN_DB_URL
              valueFrom: {secretKeyRef: {name: fnserver, key: db-url}}
            - name: FN_API_TOKEN
              valueFrom: {secretKeyRef: {name: fnserver, key: api-token}}
            # Functions' share of each node. Leave room for the node's other pods.
            - {name: FN_MAX_TOTAL_MEMORY_BYTES, value: "4294967296"}
            # Each is a pod, and a node usually takes 110.
            - {name: FN_MAX_STANDBY, value: "32"}
          # No limits, which the server would take for the size of the node.
          resources:
            requests: {cpu: 250m, memory: 256Mi}
          startupProbe:
            httpGet: {path: /version, port: http}
            periodSeconds: 1
            failureThreshold: 300
          readinessProbe:
            # It sometimes starts a pod.
            httpGet: {path: /status, port: http}
            periodSeconds: 5
            timeoutSeconds: 20
          livenessProbe:
            httpGet: {path: /version, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          lifecycle:
            # It serves on until the Service has stopped sending it calls.
            preStop: {sleep: {seconds: 5}}
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            # To delete functions' files, and to copy volumes with their owners and modes.
            capabilities: {drop: [ALL], add: [CHOWN, DAC_OVERRIDE, FOWNER, FSETID]}
          volumeMounts:
            - {name: data, mountPath: /app/data}
            - {name: iofs, mountPath: /iofs}
            - {name: runtime, mountPath: /node/runtime, mountPropagation: HostToContainer}
            - {name: cgroups, mountPath: /node/cgroup}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: data, hostPath: {path: /var/lib/fnserver/data, type: DirectoryOrCreate}}
        - {name: iofs, hostPath: {path: /var/lib/fnserver/iofs, type: DirectoryOrCreate}}
        # The directory, since the socket is made anew when containerd restarts.
        - {name: runtime, hostPath: {path: /run/containerd, type: Directory}}
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata: {name: fnserver, namespace: fnserver}
spec:
  selector: {app.kubernetes.io/name: fnserver}
  ports: [{name: http, port: 80, targetPort: http}]
---
# A call reaches a function through its node's disk, so nothing needs to connect to its pod.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: functions, namespace: fnserver}
spec:
  podSelector:
    matchExpressions: [{key: fnserver.installation, operator: Exists}]
  policyTypes: [Ingress]
