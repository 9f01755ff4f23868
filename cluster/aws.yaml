# For Ray's cluster launcher. docs/cluster.md has the steps; replace each uppercase placeholder.
cluster_name: rual
max_workers: 4
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-east-1
  # No public addresses: run `ray up` from inside the VPC, or over a VPN.
  use_internal_ips: true
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

# Ray's authentication token. Generate it with: RAY_AUTH_MODE=token ray get-auth-token --generate
file_mounts:
  /home/ray/.ray/auth_token: ~/.ray/auth_token

docker:
  image: REGISTRY/rual:TAG # built from cluster/Dockerfile
  container_name: rual
  run_options: ["--env RAY_AUTH_MODE=token", "--env RUAL_STORAGE=s3://BUCKET/rual"]

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # the head runs the driver and no training
    node_config:
      InstanceType: m6i.xlarge
      SecurityGroupIds: [SECURITY_GROUP] # allows traffic within the group, and your SSH
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, Encrypted: true}}
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g6.2xlarge
      SecurityGroupIds: [SECURITY_GROUP]
      IamInstanceProfile: {Name: PROFILE_WITH_ACCESS_TO_THE_BUCKET}
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, Encrypted: true}}

setup_commands: [] # the image contains all dependencies
head_setup_commands: []
head_start_ray_commands:
  - ray stop
  - ray start --head --port 6379 --autoscaling-config ~/ray_bootstrap_config.yaml --dashboard-host 127.0.0.1
worker_start_ray_commands:
  - ray stop
  - ray start --address "$RAY_HEAD_IP:6379"
