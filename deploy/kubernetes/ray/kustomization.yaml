apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [cluster.yaml]
# docs/deploy.md says what each buys.
components: []
#  - ../components/gpus
#  - ../components/root
#  - ../components/no-sidecars
configMapGenerator:
  # Without this file, Ray's dashboard asks cloud metadata addresses where it runs.
  - name: ray-bootstrap
    literals: ["ray_bootstrap_config.yaml={}"]
    options: {disableNameSuffixHash: true}
images:
  - {name: rankwatch, newTag: 0.1.0} # Add newName, with your registry.
