# For Ray's cluster launcher, from a machine inside the VPC:
#   ray get-auth-token --generate && ray up cluster/aws.yaml
# Set the image, the subnet, and a security group that admits only itself and that machine.
# Without a group of yours, the launcher makes one that opens SSH to the world.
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
    resources: { CPU: 0 }
    node_config:
      InstanceType: m6i.xlarge
      <<: &network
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
      <<: *network
  trainers:
    min_workers: 2
    max_workers: 2
    resources: {}
    node_config:
      InstanceType: g5.4xlarge
      <<: *network
