# A GPU for each worker pod, and NVML for the agents, which reserve none.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: RayCluster}
    patch: |-
      - op: add
        path: /spec/workerGroupSpecs/0/template/spec/containers/0/resources/limits/nvidia.com~1gpu
        value: "1"
      - op: add
        path: /spec/workerGroupSpecs/0/template/spec/containers/1/env/-
        value: {name: NVIDIA_VISIBLE_DEVICES, value: all}
      - op: add
        path: /spec/workerGroupSpecs/0/template/spec/containers/1/env/-
        value: {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
  - target: {kind: DaemonSet}
    patch: |-
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value: {name: NVIDIA_VISIBLE_DEVICES, value: all}
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value: {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
