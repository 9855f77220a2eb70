# Stichos on your own Linux machines. Fill in every YOUR-..., then run `ray up cluster/machines.yaml` in the checkout.
# Each machine needs SSH, rsync and pip3, and for a GPU NVIDIA's driver 580 or later. All of them run trials.
# `ray up` and `ray down` stop all of this user's Ray processes there. Ray's traffic is not encrypted: use a private network.
cluster_name: stichos
auth_mode: token # `ray up` sends your ~/.ray/auth_token to every machine.

provider:
  type: local
  head_ip: YOUR-HEAD-IP # It also runs the driver, which needs about 16 GB to prepare the data.
  worker_ips: [YOUR-FIRST-WORKER-IP, YOUR-SECOND-WORKER-IP] # All are started, and stay up.
auth:
  ssh_user: YOUR-USER
  # Ray copies this key to the head, which logs in to the workers. Make one for the purpose, without a passphrase.
  ssh_private_key: ~/.ssh/YOUR-KEY

# Machines get only the dependencies. The code comes with each job.
file_mounts:
  ~/stichos-setup/pyproject.toml: pyproject.toml
  ~/stichos-setup/constraints.txt: constraints.txt

setup_commands:
  # Ray requires the same Python everywhere, and uv fetches it without root.
  - test -x ~/stichos-setup/uv/bin/uv || pip3 install --target ~/stichos-setup/uv uv==0.14.1
  - >-
    ~/stichos-env/bin/python --version 2>&1 | grep -qx "Python 3.14.8"
    || ~/stichos-setup/uv/bin/uv venv --clear --managed-python --python 3.14.8 ~/stichos-env
  - cd ~/stichos-setup && uv/bin/uv pip install --python ~/stichos-env -c constraints.txt -r pyproject.toml
  # `ray down` has to find `ray`. At the end of PATH, the directory shadows none of your own programs.
  - grep -q stichos-env ~/.bashrc || echo 'PATH=$PATH:~/stichos-env/bin' >> ~/.bashrc

# Autoscaler v2 counts the head as one of the workers here, and would leave one machine unused.
# `ray dashboard cluster/machines.yaml` tunnels to the dashboard. cluster/environment.py and cluster/head.py explain the other variables.
head_start_ray_commands:
  - ~/stichos-env/bin/ray stop
  - >-
    source ~/stichos-env/bin/activate; ulimit -n hard;
    RAY_enable_autoscaler_v2=0
    RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/ MLFLOW_DISABLE_TELEMETRY=true
    RAY_worker_niceness=0
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ~/stichos-env/bin/ray stop
  - source ~/stichos-env/bin/activate; ulimit -n hard; ray start --address=$RAY_HEAD_IP:6379
