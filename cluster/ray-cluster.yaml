# For KubeRay 1.6 or newer. Set the image, then: kubectl apply -f cluster/ray-cluster.yaml
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: raysample
spec:
  rayVersion: "2.61.0"
  authOptions:
    mode: token
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams:
      num-cpus: "0"
      memory: "1048576" # keeps partitions off the head
      disable-usage-stats: "true"
    template:
      spec:
        containers:
          - name: head
            image: &image raysample:0.3.0.dev0
            resources:
              requests: &head { cpu: "4", memory: 16Gi }
              limits: *head
  workerGroupSpecs:
    - groupName: samplers
      replicas: 2
      minReplicas: 2
      maxReplicas: 2
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: sampler
              image: *image
              resources: # a partition is copied to disk, and mapped from there
                requests: &sampler { cpu: "16", memory: 64Gi, ephemeral-storage: 100Gi }
                limits: *sampler
    - groupName: trainers
      replicas: 2
      minReplicas: 2
      maxReplicas: 2
      rayStartParams: {}
      template:
        spec:
          tolerations:
            - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
          containers:
            - name: trainer
              image: *image
              resources:
                requests: &trainer
                  { cpu: "12", memory: 64Gi, ephemeral-storage: 100Gi, nvidia.com/gpu: "1" }
                limits: *trainer
    - groupName: ipu-hosts
      replicas: 0 # one for each host that has the label below
      minReplicas: 0
      maxReplicas: 4
      rayStartParams:
        resources: '"{\"IPU\": 1}"'
      template:
        spec:
          nodeSelector:
            raysample/ipu-host: "true"
          containers:
            - name: feed
              image: *image
              resources:
                requests: &feed { cpu: "8", memory: 32Gi }
                limits: *feed
              volumeMounts: # for the socket from which the host's PopTorch process reads
                - { name: feed, mountPath: /run/raysample }
          volumes:
            - name: feed
              hostPath: { path: /run/raysample, type: Directory }
