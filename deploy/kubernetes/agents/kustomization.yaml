apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [agents.yaml]
# docs/deploy.md says what each buys.
components: []
#  - ../components/gpus
#  - ../components/root
images:
  - {name: rankwatch, newTag: 0.1.0} # Add newName, with your registry.
