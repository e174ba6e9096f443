"""Three separate Ray nodes, a store on S3, and real `ray job submit`s."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.needs import need

ROOT = Path(__file__).parents[2]


def test_jobs_on_three_nodes(data_dir, tmp_path):
    probe = subprocess.run(
        ["unshare", "--map-root-user", "--net", "ip", "link"], capture_output=True
    )
    need(probe.returncode == 0, "network namespaces are not available")
    need((ROOT / ".peers/s3").exists(), "MinIO is not installed")
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT),
        # So that a lost node is noticed in seconds.
        "RAY_health_check_period_ms": "1000",
        "RAY_health_check_failure_threshold": "3",
    }
    command = ["cluster/local.sh", "3", "python", "-m", "tests.cluster.submit", data_dir, tmp_path]
    subprocess.run(command, cwd=ROOT, env=environment, check=True)
    trained, faults = (json.loads((tmp_path / name).read_text()) for name in ("trained", "faults"))
    assert trained["test_accuracy"] >= 0.78
    assert trained["loader"]["bytes"]["local"] > 0 and trained["loader"]["cache_hits"] > 0
    assert faults == {
        "nodes_with_partitions": 3,
        "nodes_with_trainers": 2,
        "equal": dict.fromkeys(["trainers", "actor", "worker", "node", "replicas"], True),
    }
    assert (tmp_path / "unauthenticated").read_text() in ("401", "403")
