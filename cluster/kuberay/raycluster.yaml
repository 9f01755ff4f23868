# A persistent cluster whose GPU workers scale from zero. Needs KubeRay 1.6. See docs/cluster.md.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: rual
spec:
  rayVersion: "2.61.0"
  authOptions:
    mode: token
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
    idleTimeoutSeconds: 300
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams:
      num-cpus: "0" # the head runs the driver and no training
    template:
      metadata:
        labels: {app.kubernetes.io/part-of: rual}
      spec:
        restartPolicy: Never
        containers:
          - name: head
            image: REGISTRY/rual:TAG # built from cluster/Dockerfile
            envFrom:
              - secretRef: {name: rual-env}
            resources:
              requests: {cpu: "2", memory: 8Gi}
              limits: {cpu: "2", memory: 8Gi}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 4
      rayStartParams: {}
      template:
        metadata:
          labels: {app.kubernetes.io/part-of: rual}
        spec:
          restartPolicy: Never
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: worker
              image: REGISTRY/rual:TAG
              envFrom:
                - secretRef: {name: rual-env}
              resources:
                requests: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
                limits: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
