"""Static checks of the launch files, without a cloud, Kubernetes, Slurm or Docker."""

import re
import subprocess

import pytest
import yaml
from botocore.loaders import Loader
from botocore.model import ServiceModel
from botocore.validate import ParamValidator
from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr
from ray.autoscaler._private.util import prepare_config, validate_config

from stichos.cluster.capacity import list_configured_nodes
from stichos.cluster.environment import NO_TELEMETRY
from stichos.search.config.loader import load_config
from stichos.search.execution.placement import plan_resources
from tests.support.processes import ROOT

LAUNCHERS = ["aws.yaml", "gcp.yaml", "machines.yaml"]


def read_cluster_file(name):
    return (ROOT / "cluster" / name).read_text()


def load_launcher_config(name):
    """Return the config with the defaults that `ray up` applies."""
    return prepare_config(yaml.safe_load(read_cluster_file(name)))


def load_kuberay_cluster():
    _, job = yaml.safe_load_all(read_cluster_file("kuberay.yaml"))
    return job["spec"]["rayClusterSpec"]


def load_kuberay_autoscaling():
    metadata = {"name": "stichos", "namespace": "default"}
    return _derive_autoscaling_config_from_ray_cr({"metadata": metadata, "spec": load_kuberay_cluster()})


def list_commands(config):
    return [command for key, commands in config.items() if key.endswith("_commands") for command in commands]


def parse_assignments(line):
    return dict(re.findall(r"(\w+)=(\S+)", line))


def assert_valid_bash(script):
    subprocess.run(["bash", "-n"], input=script, text=True, check=True)


@pytest.mark.parametrize("name", LAUNCHERS)
def test_launcher_config_passes_ray_validation(name):
    config = load_launcher_config(name)
    validate_config(config)
    assert_valid_bash("\n".join(list_commands(config)))
    assert all((ROOT / source).is_file() for source in config["file_mounts"].values())


@pytest.mark.parametrize("name", LAUNCHERS)
def test_launcher_head_requires_token_and_disables_telemetry(name):
    config = load_launcher_config(name)
    (start,) = [command for command in config["head_start_ray_commands"] if "ray start" in command]
    assert config["auth_mode"] == "token"
    assert "--dashboard-host=127.0.0.1" in start.split()
    assert NO_TELEMETRY.items() <= parse_assignments(start.partition("ray start")[0]).items()
    # Ray's default security group opens only SSH.
    assert "security_group" not in config["provider"]


@pytest.mark.parametrize("name", LAUNCHERS)
def test_launcher_installs_only_pinned_packages(name):
    installs = [
        command for command in list_commands(load_launcher_config(name)) if re.search(r"pip3? install", command)
    ]
    assert any(command.endswith("-c constraints.txt -r pyproject.toml") for command in installs)
    assert [command for command in installs if not re.search(r"(==[\d.]+|-r pyproject\.toml)$", command)] == []


def test_versions_match_constraints():
    pin = re.compile(r"([\w-]+)==(\S+)")
    pins = dict(pin.findall((ROOT / "constraints.txt").read_text()))
    files = "".join(read_cluster_file(name) for name in [*LAUNCHERS, "Dockerfile"])
    assert load_kuberay_cluster()["rayVersion"] == pins["ray"]
    assert "+" not in pins["torch"], "a local version such as +cpu would leave the GPUs unused"
    for package, version in pin.findall(files):
        assert pins.setdefault(package, version) == version, package
    (python,) = set(re.findall(r"(?:--python |FROM python:)(\d[\d.]+)", files))
    assert python.rpartition(".")[0] == (ROOT / ".python-version").read_text().strip()


@pytest.mark.parametrize("name", ["aws.yaml", "gcp.yaml", "kuberay.yaml"])
def test_gpu_workers_scale_from_zero_and_head_has_no_cpus(name):
    config = load_kuberay_autoscaling() if name == "kuberay.yaml" else load_launcher_config(name)
    plan = plan_resources(load_config(["search.trials=60", "search.gpus_per_worker=1"]), list_configured_nodes(config))
    assert plan.concurrent_trials == 4
    workers = config["available_node_types"]
    assert workers.pop(config["head_node_type"])["resources"]["CPU"] == 0
    assert sum(worker["max_workers"] for worker in workers.values()) == config["max_workers"] > 0
    for worker in workers.values():
        assert worker["min_workers"] == 0
        assert worker["resources"]["CPU"] >= worker["resources"]["GPU"] >= 1


def test_configured_nodes_respect_max_workers_and_missing_resources():
    assert (
        sum(node.get("GPU", 0) for node in list_configured_nodes(load_launcher_config("aws.yaml") | {"max_workers": 3}))
        == 3
    )
    assert not any(list_configured_nodes(load_launcher_config("machines.yaml")))


@pytest.mark.parametrize("name", ["aws.yaml", "gcp.yaml"])
def test_cloud_cluster_uses_one_zone(name):
    provider = load_launcher_config(name)["provider"]
    assert re.fullmatch(rf"{provider['region']}-?[a-z]", provider["availability_zone"])


def test_aws_node_configs_match_ec2_schema():
    # Use botocore's bundled service model, because a client would look up credentials.
    ec2 = ServiceModel(Loader().load_service_model("ec2", "service-2"))
    shape = ec2.operation_model("RunInstances").input_shape
    nodes = {
        name: kind["node_config"] for name, kind in load_launcher_config("aws.yaml")["available_node_types"].items()
    }
    for node in nodes.values():
        assert ParamValidator().validate({**node, "MinCount": 1, "MaxCount": 1}, shape).generate_report() == ""
        assert node["InstanceType"] in shape.members["InstanceType"].enum
        # Ray would fall back to Ubuntu 18.04, and workers would have no bucket access.
        assert {"ImageId", "IamInstanceProfile"} <= node.keys()
    assert "InstanceMarketOptions" not in nodes["head"]
    assert nodes["gpu"]["InstanceMarketOptions"]["MarketType"] == "spot"


def test_gcp_workers_are_spot_and_can_write_to_the_bucket():
    config = load_launcher_config("gcp.yaml")
    head, worker = (config["available_node_types"][name]["node_config"] for name in ("head", "gpu"))
    (account,) = worker["serviceAccounts"]
    assert "scheduling" not in head
    assert worker["scheduling"]["provisioningModel"] == "SPOT"
    assert account["email"].endswith(f"@{config['provider']['project_id']}.iam.gserviceaccount.com")
    assert account["scopes"] == ["https://www.googleapis.com/auth/devstorage.read_write"]


def test_kuberay_job_requires_token_and_retries():
    account, job = yaml.safe_load_all(read_cluster_file("kuberay.yaml"))
    cluster = job["spec"]["rayClusterSpec"]
    head = cluster["headGroupSpec"]
    assert cluster["authOptions"] == {"mode": "token"}
    assert head["serviceType"] == "ClusterIP" and not head.get("enableIngress")
    assert cluster["enableInTreeAutoscaling"] and job["spec"]["backoffLimit"] > 0
    settings = parse_assignments(job["spec"]["entrypoint"])
    assert "name" in settings and "://" in settings["output"]
    for group in [head, *cluster["workerGroupSpecs"]]:
        assert group["template"]["spec"]["serviceAccountName"] == account["metadata"]["name"]


def test_image_disables_telemetry_and_runs_as_non_root():
    dockerfile = read_cluster_file("Dockerfile")
    assert NO_TELEMETRY.items() <= parse_assignments(" ".join(re.findall(r"^ENV .*", dockerfile, re.M))).items()
    assert "> ~/ray_bootstrap_config.yaml" in dockerfile
    assert int(re.findall(r"^USER (.*)", dockerfile, re.M)[-1]) > 0


def test_slurm_script_uses_no_fixed_ports():
    script = read_cluster_file("slurm.sh")
    assert_valid_bash(script)
    code = re.sub(r"(^|\s)#.*", "", script)
    # Ray's defaults for these ports are fixed, so two jobs on one node would collide.
    fixed = ["", "dashboard-", "dashboard-agent-listen-", "min-worker-", "max-worker-"]
    assert dict(re.findall(r"--([\w-]*)port=(\d+)", code)) == dict.fromkeys(fixed, "0")
    assert '--ray-client-server-port="$' in code
    assert parse_assignments(code)["AUTOSCALER_METRIC_PORT"] == parse_assignments(code)["DASHBOARD_METRIC_PORT"] == "0"
    assert "--dashboard-host=127.0.0.1" in code and "RAY_AUTH_MODE=token" in code
    assert "ray stop" not in code
