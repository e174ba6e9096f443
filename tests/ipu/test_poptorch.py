"""What PopTorch itself would refuse, or get wrong."""

import re
import subprocess
import textwrap
from pathlib import Path

import numpy as np
import pytest
import torch

from raysample import NeighborLoader, bess
from raysample.ipu import start_feed
from raysample.ipu.sources import Source
from tests.graphs import plain_graph
from tests.ipu import host
from tests.ipu.standin import poptorch

MANUAL = Path(__file__).parents[2] / "docs" / "ipu.md"
(EXAMPLE,) = map(textwrap.dedent, re.findall(r"```py\n(.*?) *```", MANUAL.read_text(), re.S))


def run_beside_a_feed(script, path):
    """With the shards and batches that `jobs/feed_ipu.py` takes by default."""
    triples = np.random.default_rng(0).integers([100, 3, 100], size=(1000, 3))
    dataset, sharding = bess.KGDataset.from_triples(triples), bess.Sharding.create(100, 4, 0)
    parts = bess.PartitionedTripleSet.create_from_dataset(dataset, "train", sharding)
    negatives = bess.RandomShardedNegativeSampler(2, sharding, 0, "ht", False, True)
    (file := path.with_name("train.py")).write_text(script)
    with start_feed(bess.RandomShardedBatchSampler(parts, negatives, 8, 10, 0), path) as feed:
        host.run(file, path.parent)
        feed.wait(10)


def test_the_manuals_example_runs_as_printed(local_ray, path):
    run_beside_a_feed(EXAMPLE, path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("needed", "instead", "error"),
    [
        ("drop_last=False, ", "", "mutually exclusive with drop_last"),
        ('__name__ == "__main__"', "True", "bootstrapping phase"),
    ],
)
def test_the_stand_in_refuses_the_example_without(local_ray, path, capfd, needed, instead, error):
    with pytest.raises(subprocess.CalledProcessError):
        run_beside_a_feed(EXAMPLE.replace(needed, instead), path)
    assert error in capfd.readouterr().err


@pytest.mark.parametrize("value", [2**31, -(2**31) - 1, 1_700_000_000 * 10**9])
def test_an_integer_that_would_wrap_is_refused_by_its_key(value):
    def first_step(born, **options):
        data = plain_graph().update({"born": torch.full((200,), born)})
        return next(Source(NeighborLoader(data, [2], pad=True, **options), None, None).epoch())

    model = poptorch.inferenceModel(lambda born: born, poptorch.Options())
    assert model(born=torch.tensor([value])).item() != value
    with pytest.raises(ValueError, match=f"'born' holds {value}, which would wrap"):
        first_step(value)
    assert "x" in first_step(value, attrs=["x"]) and first_step(2**31 - 1)["born"][0] == 2**31 - 1
