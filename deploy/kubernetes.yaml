# A cluster of three, for Kubernetes 1.30 or later. docs/deploy.md says how to make the image and
# the Secret.
apiVersion: v1
kind: Service
metadata:
  name: braidmq-peers
  labels:
    app.kubernetes.io/name: braidmq
spec:
  clusterIP: None
  # No node is ready before it has found the others.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: braidmq
  ports:
    - name: cluster
      port: 7883
      targetPort: cluster
---
apiVersion: v1
kind: Service
metadata:
  name: braidmq
  labels:
    app.kubernetes.io/name: braidmq
spec:
  selector:
    app.kubernetes.io/name: braidmq
  ports:
    - name: mqtt
      port: 1883
      targetPort: mqtt
    - name: http
      port: 8080
      targetPort: http
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: braidmq
  labels:
    app.kubernetes.io/name: braidmq
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: braidmq
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: braidmq
  labels:
    app.kubernetes.io/name: braidmq
spec:
  serviceName: braidmq-peers
  replicas: 3
  # In order, the first pod would wait for a quorum, and the second for the first.
  podManagementPolicy: Parallel
  # An update still takes one pod at a time, and waits until it has caught up.
  updateStrategy:
    type: RollingUpdate
  minReadySeconds: 10
  selector:
    matchLabels:
      app.kubernetes.io/name: braidmq
  template:
    metadata:
      labels:
        app.kubernetes.io/name: braidmq
    spec:
      # Or the Services would add BRAIDMQ_PORT and the like to the variables that are settings.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 35
      affinity:
        podAntiAffinity:
          # Two nodes on one machine are a quorum that fails together.
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: braidmq
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: topology.kubernetes.io/zone
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: braidmq
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        # The volume and the secrets belong to root, and are reached through this group.
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: braidmq
          image: registry.example.com/braidmq:VERSION
          # Variables and not flags, so that "kubectl exec braidmq-0 -- braidmq status" has them too.
          # The image sets the addresses and the data directory, and the pod's name is the node's.
          env:
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            # Unlike the pod's name in DNS, this is never stale. For IPv6, write "[$(POD_IP)]:7883".
            - name: BRAIDMQ_ADVERTISE
              value: $(POD_IP):7883
            # A new cluster forms only when every address here has said that it is in none. The first
            # three pods are named, so that new pods wait for them even while they have no address.
            - name: BRAIDMQ_JOIN
              value: braidmq-0.braidmq-peers:7883,braidmq-1.braidmq-peers:7883,braidmq-2.braidmq-peers:7883,braidmq-peers:7883
            # Only the founders count, so this stays when replicas grows.
            - name: BRAIDMQ_EXPECT
              value: "3"
            - name: BRAIDMQ_PASSWORD_FILE
              value: /secrets/passwords.txt
            - name: BRAIDMQ_ACL_FILE
              value: /secrets/acl.txt
            - name: BRAIDMQ_ADMIN_TOKEN_FILE
              value: /secrets/admin.token
            - name: BRAIDMQ_CLUSTER_KEY_FILE
              value: /secrets/cluster.key
          ports:
            - name: mqtt
              containerPort: 1883
            - name: http
              containerPort: 8080
            - name: cluster
              containerPort: 7883
          # A node checks its Raft log before it answers.
          startupProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 2
            failureThreshold: 300
          # Not /readyz: a restart does not bring a quorum back.
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 3
          lifecycle:
            # The Service drops the pod meanwhile, so that its clients reconnect to the others.
            preStop:
              sleep:
                seconds: 5
          resources:
            requests:
              cpu: 500m
              memory: 1Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: data
              mountPath: /data
            - name: secrets
              mountPath: /secrets
              readOnly: true
      volumes:
        - name: secrets
          secret:
            secretName: braidmq
            defaultMode: 0440
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            # Twice --retention-size: see docs/replay.md#disk.
            storage: 20Gi
