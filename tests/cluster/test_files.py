"""The cluster files against the schemas that can be had."""

import re
import tomllib
from pathlib import Path

import kubernetes_validate
import pytest
import ray
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config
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
