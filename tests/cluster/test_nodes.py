"""Three separate Ray nodes, a store on S3, and real `ray job submit`s."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.graphs import plain_graph, stored
from tests.needs import need

ROOT = Path(__file__).parents[2]


def on_three_nodes(*command, **settings):
    probe = subprocess.run(
        ["unshare", "--map-root-user", "--net", "ip", "link"], capture_output=True
    )
    need(probe.returncode == 0, "network namespaces are not available")
    paths = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT),
    }
    command = ["cluster/local.sh", "3", *command]
    environment = os.environ | paths | settings
    done = subprocess.run(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True)
    print(done.stdout)
    done.check_returncode()
    return done.stdout


def test_jobs_on_three_nodes(data_dir, tmp_path):
    need((ROOT / ".peers/s3").exists(), "MinIO is not installed")
    # So that a lost node is noticed in seconds.
    checks = {"RAY_health_check_period_ms": "1000", "RAY_health_check_failure_threshold": "3"}
    on_three_nodes("python", "-m", "tests.cluster.submit", data_dir, tmp_path, **checks)
    trained, faults = (json.loads((tmp_path / name).read_text()) for name in ("trained", "faults"))
    assert trained["test_accuracy"] >= 0.78
    assert trained["loader"]["bytes"]["local"] > 0 and trained["loader"]["cache_hits"] > 0
    assert faults == {
        "metrics": ["cache_hits", "cache_misses", "calls", "sent_bytes"],
        "nodes_with_partitions": 3,
        "nodes_with_trainers": 2,
        "equal": dict.fromkeys(
            ["trainers", "actor", "worker", "node", "stopped", "replicas"], True
        ),
    }
    assert (tmp_path / "unauthenticated").read_text() in ("401", "403")


@pytest.mark.slow
@pytest.mark.timeout(3000)
def test_a_hundred_random_faults_lose_repeat_and_change_nothing(tmp_path):
    job = "python", "-m", "tests.cluster.random_faults", stored(plain_graph(400), tmp_path), "100"
    lines = on_three_nodes("ray", "job", "submit", "--", *job).splitlines()
    print(found := json.loads(next(line for line in reversed(lines) if line.startswith("{"))))
    assert len(found["faults"]) == 5 and sum(found["faults"].values()) == 100
