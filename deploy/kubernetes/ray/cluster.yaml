# A RayCluster with an agent in each pod. To watch a cluster of your own, copy
# shareProcessNamespace, the user and group, the second container and the volumes that it mounts.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: train
spec:
  headGroupSpec:
    rayStartParams: {num-cpus: "0", dashboard-host: 0.0.0.0, node-ip-address: $POD_IP}
    template:
      spec:
        shareProcessNamespace: true
        securityContext: &same-user
          runAsNonRoot: true
          runAsUser: 1000
          runAsGroup: 100
          fsGroup: 100
          seccompProfile: {type: RuntimeDefault}
        containers:
          # KubeRay takes the first container for Ray's.
          - name: ray
            image: &ray-image rayproject/ray:2.61.0 # Use one that has torch.
            env: &ray-env
              - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
              - {name: RAY_AUTH_MODE, value: token}
              - name: RAY_AUTH_TOKEN
                valueFrom:
                  secretKeyRef: {name: ray-token, key: auth_token}
              - name: POD_IP
                valueFrom:
                  fieldRef: {fieldPath: status.podIP}
            resources:
              limits: {cpu: "2", memory: 8Gi}
            securityContext: &no-extras
              allowPrivilegeEscalation: false
              capabilities: {drop: [ALL]}
            volumeMounts: &ray-mounts
              - {name: ray-tmp, mountPath: /tmp/ray}
              - name: ray-bootstrap
                mountPath: /home/ray/ray_bootstrap_config.yaml
                subPath: ray_bootstrap_config.yaml
          # A container has a cgroup of its own, so an OOM kill of all of Ray's spares this one.
          - &agent
            name: rankwatch-agent
            image: rankwatch
            args: [agent, --server=rankwatch:7465, --tls-ca=/etc/rankwatch/ca.crt]
            env:
              - {name: RANKWATCH_TOKEN_FILE, value: /etc/rankwatch/token}
            # KubeRay may delete the pod as soon as Ray has died. The agent must first say why.
            lifecycle:
              preStop:
                exec: {command: [sleep, "10"]}
            resources:
              requests: {cpu: 50m, memory: 256Mi}
              limits: {memory: 256Mi}
            securityContext:
              allowPrivilegeEscalation: false
              readOnlyRootFilesystem: true
              capabilities: {drop: [ALL]}
            volumeMounts:
              - {name: rankwatch-tmp, mountPath: /tmp}
              - {name: ray-tmp, mountPath: /tmp/ray}
              - {name: rankwatch-spool, mountPath: /var/lib/rankwatch}
              - {name: rankwatch-agent, mountPath: /etc/rankwatch, readOnly: true}
        volumes: &volumes
          - {name: ray-tmp, emptyDir: {}}
          - name: ray-bootstrap
            configMap: {name: ray-bootstrap}
          - {name: rankwatch-tmp, emptyDir: {}}
          - {name: rankwatch-spool, emptyDir: {}}
          - name: rankwatch-agent
            secret: {secretName: rankwatch-agent, defaultMode: 288} # 0440
  workerGroupSpecs:
    - groupName: workers
      replicas: 2
      minReplicas: 2
      maxReplicas: 2
      rayStartParams: {node-ip-address: $POD_IP}
      template:
        spec:
          shareProcessNamespace: true
          securityContext: *same-user
          containers:
            - name: ray
              image: *ray-image
              env: *ray-env
              resources:
                limits: {cpu: "8", memory: 32Gi}
              securityContext: *no-extras
              volumeMounts: *ray-mounts
            - *agent
          volumes: *volumes
