# A namespace is admitted by its labels: kfuse/clients to call, and kfuse/monitoring to scrape.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: kfuse
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: kfuse}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 7433}]
      from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels: {kfuse/clients: "true"}
    - ports: [{port: 9433}]
      from:
        - namespaceSelector:
            matchLabels: {kfuse/monitoring: "true"}
  egress:
    - ports: [{port: 6379}]
      to:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: kfuse-redis}
    # To any address, as a node's own DNS cache is no pod.
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: kfuse-redis
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: kfuse-redis}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 6379}]
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: kfuse}
