import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from raysample import bess
from tests.ipu import host

JOB = [sys.executable, Path(__file__).parents[2] / "jobs" / "feed_ipu.py"]


def test_a_python_38_script_gets_training_triples(data_dir, tmp_path):
    with tempfile.TemporaryDirectory() as folder:
        path, saved = Path(folder) / "feed.sock", tmp_path / "sharding.npz"
        command = [*JOB, "--socket", path, "--triples", data_dir / "codex-s", "--sharding", saved]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as job:
            try:
                next(line for line in job.stdout if line.startswith("Serving"))
                epochs = host.train(path, tmp_path, epochs=2)
                summary = json.loads(job.communicate(timeout=60)[0].splitlines()[-1])
            finally:
                job.terminate()
        assert job.returncode == 0
        assert not path.exists()
    assert [len(epoch) for epoch in epochs] == [summary["steps_per_epoch"]] * 2

    entities, step = bess.Sharding.load(saved).shard_and_idx_to_entity, epochs[1][0]
    train = bess.KGDataset.from_folder(data_dir / "codex-s").triples["train"]
    heads, tails = entities[1, step["head"][:, 1, 3]], entities[3, step["tail"][:, 3, 1]]
    received = zip(heads.flat, step["relation"][:, 1, 3].flat, tails.flat)
    assert set(received) <= set(map(tuple, train))


@pytest.mark.slow
def test_defaults_try_the_feed_out():
    output = subprocess.run(JOB, stdout=subprocess.PIPE, check=True, text=True).stdout
    summary = json.loads(output.splitlines()[-1])
    assert summary["triples_received"] == summary["steps_per_epoch"] * 10 * 4 * 512
