# An agent on each host, for all of its Ray pods, which need no change.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: rankwatch-agent
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: rankwatch-agent}
  template:
    metadata:
      labels: {app.kubernetes.io/name: rankwatch-agent}
    spec:
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Add a nodeSelector if Ray runs on only some hosts.
      tolerations:
        - {operator: Exists}
      securityContext:
        # Those of the Ray containers. For any other, add the component `root`.
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 100
        fsGroup: 100
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: agent
          image: rankwatch
          args:
            - agent
            - --server=rankwatch:7465
            - --tls-ca=/etc/rankwatch/ca.crt
            - --node-name=$(NODE_NAME)
          env:
            - {name: RANKWATCH_TOKEN_FILE, value: /etc/rankwatch/token}
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: spool, mountPath: /var/lib/rankwatch}
            - {name: secret, mountPath: /etc/rankwatch, readOnly: true}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: spool, emptyDir: {}}
        - name: secret
          secret: {secretName: rankwatch-agent, defaultMode: 288} # 0440
