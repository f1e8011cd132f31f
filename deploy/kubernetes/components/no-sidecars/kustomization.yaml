# Takes the agents out of Ray's pods, for a cluster that has those of ../../agents. List it last.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: RayCluster}
    patch: |-
      - {op: remove, path: /spec/headGroupSpec/template/spec/shareProcessNamespace}
      - {op: remove, path: /spec/headGroupSpec/template/spec/containers/1}
      - op: replace
        path: /spec/headGroupSpec/template/spec/volumes
        value: &volumes
          - {name: ray-tmp, emptyDir: {}}
          - name: ray-bootstrap
            configMap: {name: ray-bootstrap}
      - {op: remove, path: /spec/workerGroupSpecs/0/template/spec/shareProcessNamespace}
      - {op: remove, path: /spec/workerGroupSpecs/0/template/spec/containers/1}
      - op: replace
        path: /spec/workerGroupSpecs/0/template/spec/volumes
        value: *volumes
