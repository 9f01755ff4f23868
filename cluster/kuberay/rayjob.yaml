# One sweep on a cluster that is deleted afterwards. It runs the image's code. Needs KubeRay 1.6.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: rual-sweep
spec:
  entrypoint: rual sweep paper --data mosi --trials 40 --prune --storage "$RUAL_STORAGE"
  submissionMode: HTTPMode
  backoffLimit: 3 # a new cluster resumes the sweep from the storage
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600 # time to read the head's log
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams:
        num-cpus: "0"
      template:
        metadata:
          labels: {app.kubernetes.io/part-of: rual}
        spec:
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
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template:
          metadata:
            labels: {app.kubernetes.io/part-of: rual}
          spec:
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
