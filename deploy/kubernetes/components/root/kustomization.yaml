# For py-spy, and for a Ray that runs as another user. Only root gets added capabilities.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: RayCluster}
    patch: |-
      - op: replace
        path: /spec/headGroupSpec/template/spec/containers/1/securityContext
        value: &root
          runAsNonRoot: false
          runAsUser: 0
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
            add: [SYS_PTRACE, DAC_OVERRIDE, KILL, SETUID, SETGID, SYS_CHROOT]
      - op: replace
        path: /spec/workerGroupSpecs/0/template/spec/containers/1/securityContext
        value: *root
  - target: {kind: DaemonSet}
    patch: |-
      - op: replace
        path: /spec/template/spec/containers/0/securityContext
        value:
          runAsNonRoot: false
          runAsUser: 0
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
            add: [SYS_PTRACE, DAC_OVERRIDE, KILL, SETUID, SETGID, SYS_CHROOT]
