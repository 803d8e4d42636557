# docs/deployment.md says how to make the namespace, and in it the secret `kfuse`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kfuse
resources:
  - server.yaml
  - redis.yaml
  - network-policy.yaml
images:
  # Where you pushed the image.
  - name: kfuse
    newName: registry.example.com/kfuse
    newTag: 0.2.0
