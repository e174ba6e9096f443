"""The cluster files against the schemas that can be had."""

import re
import tomllib
from pathlib import Path

import kubernetes_validate
import pytest
import ray
import torch
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config
from ray.autoscaler.v2.instance_manager.config import AutoscalingConfig
from ray.runtime_env import RuntimeEnv

FOLDER = Path(__file__).parents[2] / "cluster"


def read(name):
    return yaml.safe_load((FOLDER / name).read_text())


@pytest.mark.parametrize("name", ["ray-cluster.yaml", "ray-job.yaml"])
def test_kuberay_files_have_valid_pods_a_token_and_no_open_port(name):
    spec = read(name)["spec"]
    spec = spec.get("rayClusterSpec", spec)
    assert spec["authOptions"] == {"mode": "token"} and spec["rayVersion"] == ray.__version__
    assert spec["headGroupSpec"]["serviceType"] == "ClusterIP"
    for group in (spec["headGroupSpec"], *spec["workerGroupSpecs"]):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}} | group["template"]
        kubernetes_validate.validate(pod, kubernetes_validate.latest_version(), strict=True)
        assert "hostPort" not in str(pod) and "hostNetwork" not in pod["spec"]


def test_the_launcher_file_is_valid_and_private():
    config = read("aws.yaml")
    validate_config(prepare_config(config))
    assert "--env=RAY_AUTH_MODE=token" in config["docker"]["run_options"]
    for node in config["available_node_types"].values():
        (interface,) = node["node_config"]["NetworkInterfaces"]
        assert interface["Groups"] and not interface["AssociatePublicIpAddress"]


def test_the_runtime_environment_and_the_image_name_what_exists():
    assert (FOLDER.parent / RuntimeEnv(**read("runtime-env.yaml"))["working_dir"]).is_dir()
    lines = [line.split() for line in (FOLDER / "Dockerfile").read_text().splitlines()]
    copied = [name for words in lines if words[:1] == ["COPY"] for name in words[2:-1]]
    assert copied and all((FOLDER.parent / name).exists() for name in copied)
    python = (FOLDER.parent / ".python-version").read_text().strip().replace(".", "")
    assert ["FROM", f"rayproject/ray:{ray.__version__}-py{python}"] in lines


@pytest.mark.parametrize("name", ["Dockerfile", "aws.yaml", "ray-cluster.yaml", "ray-job.yaml"])
def test_the_image_has_the_packages_version(name):
    project = tomllib.loads((FOLDER.parent / "pyproject.toml").read_text())["project"]
    assert re.findall(r"raysample:(\S+)", (FOLDER / name).read_text()) == [project["version"]]


def pods(name):
    spec = read(name)["spec"]
    spec = spec.get("rayClusterSpec", spec)
    groups = spec["headGroupSpec"], *spec["workerGroupSpecs"]
    return {group.get("groupName", "head"): group["template"]["spec"] for group in groups}


@pytest.mark.parametrize("name", ["ray-cluster.yaml", "ray-job.yaml"])
def test_every_pod_has_the_service_account_that_carries_a_cloud_role(name):
    assert {pod.get("serviceAccountName") for pod in pods(name).values()} == {"raysample"}


def test_an_ipu_feed_runs_as_the_trainer_and_can_read_the_image():
    feed = pods("ray-cluster.yaml")["ipu-hosts"]
    assert feed["securityContext"]["runAsUser"] > 0 and feed["securityContext"]["runAsGroup"] == 100
    assert {"name": "HOME", "value": "/tmp"} in feed["containers"][0]["env"]


def test_every_launched_machine_has_a_role_and_an_image_of_the_users_choice():
    for node in read("aws.yaml")["available_node_types"].values():
        assert node["node_config"]["IamInstanceProfile"]["Name"]
        assert node["node_config"]["ImageId"].startswith("ami-")
    assert "iam:PassRole" in (FOLDER / "aws.yaml").read_text()


def test_the_files_name_the_driver_that_the_pinned_torch_needs():
    driver = {"12": 525, "13": 580}[(torch.version.cuda or "13").split(".")[0]]
    for name in "aws.yaml", "Dockerfile":
        assert f"driver {driver} or newer" in (FOLDER / name).read_text()


def test_launched_trainers_alone_ask_docker_for_gpus():
    launcher = AutoscalingConfig(read("aws.yaml"), skip_content_hash=True)
    options = {
        name: launcher.get_docker_config(name).get("worker_run_options")
        for name in ("head", "samplers", "trainers")
    }
    assert options == {"head": None, "samplers": None, "trainers": ["--gpus=all"]}


def test_a_launched_head_has_no_room_for_a_partition():
    assert read("aws.yaml")["available_node_types"]["head"]["resources"]["memory"] <= 1 << 20
