import json

import pytest
import torch

from raysample.doctor import findings, gpus, machine
from raysample.doctor.examination import examine
from raysample.doctor.findings import Finding
from raysample.doctor.machine import Machine
from raysample.doctor.store import check_fit
from raysample.store.location import Location
from raysample.store.manifest import read_manifest
from tests.graphs import plain_graph, stored


def failures(found):
    return {finding.check: finding for finding in found if finding.status == "failed"}


def test_a_sound_machine_and_store_pass(local_ray, tmp_path):
    found = examine(str(stored(plain_graph(), tmp_path)))
    expected = {"versions", "ray", "disk", "open files", "store", "partitions", "gpus"}
    assert not failures(found) and expected <= {finding.check for finding in found}
    assert f"torch {torch.__version__.split('+')[0]}" in findings.as_text(found)
    assert json.loads(findings.as_json(found))["ok"] is True


def test_a_store_with_a_missing_file_fails_with_its_name(local_ray, tmp_path):
    next((path := stored(plain_graph(), tmp_path)).rglob("part-1.bin")).unlink()
    found = examine(str(path))
    assert "part-1.bin" in failures(found)["store"].detail and failures(found)["store"].advice
    assert json.loads(findings.as_json(found))["ok"] is False


def test_partitions_need_memory_and_their_copies_need_disk(tmp_path):
    manifest = read_manifest(Location.of(stored(plain_graph(), tmp_path, 2)))
    plenty, little = {"a": 1e9}, {"a": 100}
    assert check_fit(manifest, plenty, plenty).status == "ok"
    assert "does not fit" in check_fit(manifest, little, None).detail
    assert "100 bytes is free" in check_fit(manifest, plenty, little).detail


def test_versions_must_be_supported_and_agree():
    ours, this = machine.installed_versions(), Machine.this()
    assert "Install torch<2.16" in machine.check_supported(ours | {"torch": "2.16.0"}).advice
    assert machine.check_supported(ours | {"torch-geometric": "missing"}).status == "failed"
    older = machine.check_agreement(ours, this._replace(versions=ours | {"torch": "2.9.0"}))
    assert older.status == "failed" and older.detail == f"torch 2.9.0, not {ours['torch']}"
    other_build = ours | {"torch": ours["torch"].split("+")[0] + "+other"}
    assert machine.check_agreement(ours, this._replace(versions=other_build)).status == "ok"


@pytest.mark.parametrize(
    ("check", "shortage", "advice"),
    [
        ("shared memory", {"shared_memory": 64 << 20}, "--shm-size"),
        ("disk", {"disk_free": 4 * 10**9}, "TMPDIR"),
        ("open files", {"open_files": 1024}, "ulimit -n"),
    ],
)
def test_each_shortage_comes_with_advice(check, shortage, advice):
    ample = Machine({}, "Linux", 10**10, "/tmp", 10**10, 10**11, 65536)
    found = machine.check_limits(ample._replace(**shortage), 10**9)
    (warning,) = (finding for finding in found if finding.status != "ok")
    assert warning.check == check and advice in warning.advice


def test_a_gpu_that_torch_cannot_use_fails_with_the_cause(monkeypatch):
    monkeypatch.setattr(gpus, "gpu_obstacle", lambda: "the driver is too old")
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    (found,) = gpus.check_gpus(2)
    assert found.status == "failed" and "counts 2" in found.detail and "too old" in found.detail


def test_batches_that_differ_on_a_device_fail(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "a stand-in")
    assert gpus.check_batches(torch.device("cpu")).status == "ok"
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, *_: tensor.flip(0))
    assert "'n_id' differs" in gpus.check_batches(torch.device("cpu")).detail


@pytest.mark.parametrize("password", ["wJalr/XUtn+FEMI", "p%2Fss%40word99", "short"])
def test_no_secret_is_shown(local_ray, monkeypatch, password):
    uri = f"nofs://AKIAEXAMPLE1:{password}@bucket/graph?sig=signed-by-me"
    shown = findings.as_text(examine(uri))
    assert "failed  store" in shown
    assert not any(secret in shown for secret in ("AKIAEXAMPLE1", password, "signed-by-me"))
    monkeypatch.setenv("AWS_SESSION_TOKEN", "a-session-token")
    quoting = Finding("store", "failed", "Neither AKIAEXAMPLE1 nor a-session-token is valid")
    assert findings.without_secrets([quoting], uri)[0].detail == "Neither *** nor *** is valid"
