# The main job on a cluster of its own, for KubeRay 1.6 or newer. Set the image and the two URIs.
# The service account `raysample` must exist, with a cloud role that can read and write them.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: raysample-train-node
spec:
  entrypoint: >-
    python /home/ray/raysample/jobs/train_node.py --workers 2
    --graph s3://my-bucket/papers.graph --storage s3://my-bucket/runs/papers
  shutdownAfterJobFinishes: true
  rayClusterSpec:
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
                    { cpu: "16", memory: 128Gi, ephemeral-storage: 200Gi, nvidia.com/gpu: "1" }
                  limits: *trainer
