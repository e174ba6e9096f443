# For Ray's cluster launcher, from a machine inside the VPC:
#   ray get-auth-token --generate && ray up cluster/aws.yaml
# Set the image, the subnet, and a security group that admits only itself and that machine.
# Without a group of yours, the launcher makes one that opens SSH to the world.
#
# Set ImageId to a current AMI with Docker, NVIDIA's container toolkit and driver 580 or newer, such
# as the Deep Learning Base GPU AMI. The launcher's default has Ubuntu 18.04, and too old a driver.
#
# Make two instance profiles. Both read the store's bucket, and write to that of --storage. The
# head's also starts and ends instances, and has iam:PassRole for the workers' role.
cluster_name: raysample
max_workers: 4
provider:
  type: aws
  region: us-east-1
  use_internal_ips: true
auth:
  ssh_user: ubuntu
docker:
  image: raysample:0.3.0.dev0
  container_name: raysample
  run_options: [--env=RAY_AUTH_MODE=token, --env=RAY_USAGE_STATS_ENABLED=0]
file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token
head_node_type: head
available_node_types:
  head:
    resources: { CPU: 0, memory: 1048576 } # keeps trainers and partitions off the head
    node_config:
      InstanceType: m6i.xlarge
      IamInstanceProfile: { Name: raysample-head }
      <<: &machine
        ImageId: ami-00000000000000000
        NetworkInterfaces:
          - DeviceIndex: 0
            AssociatePublicIpAddress: false
            SubnetId: subnet-00000000000000000
            Groups: [sg-00000000000000000]
        BlockDeviceMappings:
          - { DeviceName: /dev/sda1, Ebs: { VolumeSize: 300 } }
  samplers:
    min_workers: 2
    max_workers: 2
    resources: {}
    node_config:
      InstanceType: r6i.4xlarge
      IamInstanceProfile: { Name: raysample-worker }
      <<: *machine
  trainers:
    min_workers: 2
    max_workers: 2
    resources: {}
    docker:
      worker_run_options: [--gpus=all] # Ray's CPU image does not ask for them by itself
    node_config:
      InstanceType: g5.4xlarge
      IamInstanceProfile: { Name: raysample-worker }
      <<: *machine
