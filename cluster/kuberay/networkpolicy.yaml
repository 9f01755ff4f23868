# Only RUAL's pods and KubeRay's operator may connect. Ray's token does not cover torch's
# traffic between workers. `kubectl port-forward` is not affected.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: rual
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/part-of: rual}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/part-of: rual}
    - from:
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/component: kuberay-operator}
      ports:
        - port: 8265
