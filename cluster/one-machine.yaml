# Ray's real autoscaler, with nodes that are processes on this machine: a local test of autoscaling.
#
#     stichos head --num-cpus 0 --autoscaling-config cluster/one-machine.yaml
#     ray job submit -- python search/run.py name=autoscaled search.workers_per_trial=2
cluster_name: stichos
max_workers: 2
idle_timeout_minutes: 0.5

provider:
  type: external
  module: ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider
  gcs_address: 127.0.0.1:6379 # The head's --port.
  launch_multiple: true
  # There is no machine to set up or to reach by SSH.
  use_node_id_as_ip: true
  disable_node_updaters: true
  disable_launch_config_check: true

head_node_type: ray.head.default # The provider knows the head by this name.
available_node_types:
  ray.head.default:
    resources: {CPU: 0}
    node_config: {}
    max_workers: 0
  core:
    resources: {CPU: 1, object_store_memory: 100000000}
    node_config: {}
    min_workers: 0
    max_workers: 2

# The autoscaler reads this file as it is, without the defaults that `ray up` fills in.
auth: {}
docker: {}
upscaling_speed: 1.0
file_mounts: {}
cluster_synced_files: []
initialization_commands: []
setup_commands: []
head_setup_commands: []
worker_setup_commands: []
head_start_ray_commands: []
worker_start_ray_commands: []
