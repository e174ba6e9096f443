import pytest
import torch

from raysample import NeighborLoader, layers
from tests.graphs import plain_graph
from tests.jobs.running import job


@pytest.mark.parametrize("root", [True, False])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_features_may_be_stored_as_any_float(dtype, root):
    def scores(x):
        batch = NeighborLoader(plain_graph().update({"x": x}), [3, 3], seed=0)([0, 1, 2])
        return model(sage.features(batch.x), layers(batch))

    sage, x = job("sage"), plain_graph().x.to(dtype)
    model = sage.Sage([5, 8, 4], root=root)
    assert scores(x).equal(scores(x.float()))
