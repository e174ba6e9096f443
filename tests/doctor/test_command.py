"""`raysample doctor` as users run it: on a machine of its own, and on three separate nodes."""

import json
import os
import subprocess
import sys

import pytest

from tests.cluster.test_nodes import on_three_nodes

pytestmark = pytest.mark.slow


def test_on_one_machine_with_a_gpu_that_torch_cannot_use(tmp_path):
    settings = {"RAY_OVERRIDE_RESOURCES": '{"GPU": 1}', "CUDA_VISIBLE_DEVICES": "99"}
    settings |= {"HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
    environment = {k: v for k, v in os.environ.items() if k != "RAY_AUTH_TOKEN"} | settings
    command = [sys.executable, "-m", "raysample", "doctor"]
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True)
    print(done.stdout)
    assert "Ray counts 1, but torch can use none" in done.stdout
    assert done.returncode == ("\n0 failed" not in done.stdout)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_on_three_nodes(tmp_path):
    on_three_nodes("ray", "job", "submit", "--", "python", "-m", "tests.doctor.patients", tmp_path)
    cases = json.loads((tmp_path / "found").read_text())

    def of(case, status, check=None):
        found = cases[case]["findings"]
        return [f for f in found if f["status"] == status and check in (None, f["check"])]

    print({name: case["seconds"] for name, case in cases.items()})
    assert cases["sound"]["ok"] and cases["sound"]["exit"] == 0
    assert len(of("sound", "ok", "store")) == 3 and len(of("sound", "ok", "partitions")) == 1
    assert len(of("sound", "ok", "link") + of("sound", "warning", "link")) == 3
    assert [f["node"] for f in of("on one disk", "failed")] == ["10.77.0.2", "10.77.0.3"]
    assert all("path does not exist" in f["detail"] for f in of("on one disk", "failed"))
    (unfit,) = of("no room", "failed")
    assert "does not fit" in unfit["detail"] and cases["no room"]["exit"] == 1
    (slow,) = (f for f in of("slow link", "warning", "link") if f["node"] == "10.77.0.2")
    assert float(slow["detail"].split()[0]) < 110  # the link has 100 Mbit/s
