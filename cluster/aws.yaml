# Stichos on EC2: an on-demand head, and spot GPU workers that exist only while trials need them.
# Fill in every YOUR-..., then run `ray up cluster/aws.yaml` in the checkout. The head costs money until `ray down`.
cluster_name: stichos
auth_mode: token # `ray up` sends your ~/.ray/auth_token to every node.
max_workers: 4
idle_timeout_minutes: 10 # A new worker takes minutes to install, so this exceeds the pause between two stages.

# Ray's own security group admits SSH from anywhere, and everything else only from the cluster.
provider:
  type: aws
  region: us-east-1
  availability_zone: us-east-1a # Ray would spread workers over the zones, and traffic between zones is billed.
  cache_stopped_nodes: false # A stopped instance still pays for its disk.
auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # Keeps trials away from the driver, which needs about 16 GB to prepare the data.
    max_workers: 0
    node_config:
      InstanceType: r6i.xlarge
      # PyPI's torch is built for CUDA 13, and needs NVIDIA's driver 580 or later. This prints an image that has it:
      #   aws ssm get-parameter --region us-east-1 --query Parameter.Value \
      #     --name /aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      ImageId: &image YOUR-AMI
      # Needs the bucket, AmazonEC2FullAccess, and iam:PassRole on the workers' role, which Ray's default profile lacks.
      IamInstanceProfile: {Name: YOUR-HEAD-PROFILE}
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 150, VolumeType: gp3, DeleteOnTermination: true}
  gpu:
    resources: {CPU: 8, GPU: 1} # A search is sized by these before any worker exists. Change them with InstanceType.
    min_workers: 0
    max_workers: 4
    node_config:
      InstanceType: g6.2xlarge # One L4.
      ImageId: *image
      # Ray gives workers no profile. This one needs to list the bucket, and to get, put and delete its objects.
      IamInstanceProfile: {Name: YOUR-WORKER-PROFILE}
      BlockDeviceMappings: *disk
      # Once, if the account has never used spot:
      #   aws iam create-service-linked-role --aws-service-name spot.amazonaws.com
      InstanceMarketOptions: {MarketType: spot}

# Nodes get only the dependencies. The code comes with each job.
file_mounts:
  ~/stichos-setup/pyproject.toml: pyproject.toml
  ~/stichos-setup/constraints.txt: constraints.txt

# Ray's defaults would install a nightly build. Each command can be repeated, since workers run the list twice.
setup_commands:
  # torch.compile needs g++. A new machine may hold apt's lock for its own updates.
  - >-
    which pip3 g++ || timeout 600 bash -c
    'until sudo apt-get update && sudo apt-get install --yes python3-pip g++; do sleep 10; done'
  # The image has no Python 3.14, and uv fetches one.
  - test -x ~/stichos-setup/uv/bin/uv || pip3 install --target ~/stichos-setup/uv uv==0.14.1
  - >-
    ~/stichos-env/bin/python --version 2>&1 | grep -qx "Python 3.14.8"
    || ~/stichos-setup/uv/bin/uv venv --clear --managed-python --python 3.14.8 ~/stichos-env
  - cd ~/stichos-setup && uv/bin/uv pip install --python ~/stichos-env -c constraints.txt -r pyproject.toml
  # Ray runs every later command in a shell that reads this file.
  - grep -q stichos-env ~/.bashrc || echo 'source ~/stichos-env/bin/activate' >> ~/.bashrc
head_setup_commands:
  - cd ~/stichos-setup && uv/bin/uv pip install --python ~/stichos-env -c constraints.txt boto3==1.45.16

# Ray's default would open the dashboard on every interface. `ray dashboard cluster/aws.yaml` tunnels to this one.
# cluster/environment.py and cluster/head.py explain the variables.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536;
    RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/ MLFLOW_DISABLE_TELEMETRY=true
    RAY_worker_niceness=0
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
