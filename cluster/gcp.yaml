# Stichos on Compute Engine: an on-demand head, and spot GPU workers that exist only while trials need them.
# Fill in YOUR-PROJECT twice, then run `ray up cluster/gcp.yaml` in the checkout. The head costs money until `ray down`.
cluster_name: stichos
auth_mode: token # `ray up` sends your ~/.ray/auth_token to every node.
max_workers: 4
idle_timeout_minutes: 10 # A new worker takes minutes to install, so this exceeds the pause between two stages.

# Ray takes the region's first subnet and adds no firewall rule. That network must admit SSH and its own traffic.
provider:
  type: gcp
  project_id: YOUR-PROJECT
  region: us-central1
  availability_zone: us-central1-a
auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # Keeps trials away from the driver, which needs about 16 GB to prepare the data.
    max_workers: 0
    node_config:
      machineType: n2-highmem-4
      disks: &disk
        - boot: true
          autoDelete: true
          initializeParams:
            diskSizeGb: 150
            # PyPI's torch is built for CUDA 13, and needs NVIDIA's driver 580 or later. It brings its own CUDA.
            sourceImage: projects/deeplearning-platform-release/global/images/family/common-cu129-ubuntu-2404-nvidia-580
  gpu:
    resources: {CPU: 8, GPU: 1} # A search is sized by these before any worker exists. Change them with machineType.
    min_workers: 0
    max_workers: 4
    node_config:
      machineType: g2-standard-8 # Includes one L4.
      disks: *disk
      metadata:
        items:
          - {key: install-nvidia-driver, value: "True"}
      scheduling:
        provisioningModel: SPOT
        instanceTerminationAction: DELETE # A stopped instance still pays for its disk.
        onHostMaintenance: TERMINATE # A machine with a GPU cannot migrate.
        automaticRestart: false
      # Ray makes this account, which may use all of the project's buckets, but gives it to the head only.
      serviceAccounts:
        - email: ray-autoscaler-sa-v1@YOUR-PROJECT.iam.gserviceaccount.com
          scopes: [https://www.googleapis.com/auth/devstorage.read_write]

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
  - >-
    cd ~/stichos-setup &&
    uv/bin/uv pip install --python ~/stichos-env -c constraints.txt google-api-python-client==2.204.1

# Ray's default would open the dashboard on every interface. `ray dashboard cluster/gcp.yaml` tunnels to this one.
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
