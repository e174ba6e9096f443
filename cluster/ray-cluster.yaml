# For KubeRay 1.6 or newer. Set the image, then: kubectl apply -f cluster/ray-cluster.yaml
# The service account `raysample` must exist, with a cloud role that can read the stores.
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
        serviceAccountName: raysample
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
          serviceAccountName: raysample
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
          serviceAccountName: raysample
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
          serviceAccountName: raysample
          nodeSelector:
            raysample/ipu-host: "true"
          securityContext:
            runAsUser: 1001 # set it to the user who trains, and who owns the host's /run/raysample
            runAsGroup: 100 # that of the image's own user, in whose home Python is
          containers:
            - name: feed
              image: *image
              env: # the image has no account for that user
                - { name: HOME, value: /tmp }
                - { name: USER, value: trainer }
              resources:
                requests: &feed { cpu: "8", memory: 32Gi }
                limits: *feed
              volumeMounts: # for the socket from which the host's PopTorch process reads
                - { name: feed, mountPath: /run/raysample }
          volumes:
            - name: feed
              hostPath: { path: /run/raysample, type: Directory }
