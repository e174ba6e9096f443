"""A bare "cuda" is the trainer's current GPU as each pass starts, for all of a loader's threads."""

import pickle

import pytest
import torch

from raysample import NeighborLoader, open_graph
from tests.graphs import plain_graph, stored


@pytest.mark.parametrize("options", [{"device": "cuda"}, {"pin_memory": True}])
def test_threads_follow_a_trainer_that_chooses_its_gpu_late(gpus, options, tmp_path):
    for source in plain_graph(), open_graph(stored(plain_graph(), tmp_path)):
        loader = NeighborLoader(source, [2], batch_size=20, **options)
        torch.cuda.set_device(1)
        assert len(list(loader)) == 10
    assert gpus.contexts == {1}


def test_a_pickled_loader_forgets_the_gpu_that_it_ran_on(gpus):
    list(loader := NeighborLoader(plain_graph(), [2], batch_size=20, device="cuda"))
    torch.cuda.set_device(1)
    gpus.copies.clear()
    list(pickle.loads(pickle.dumps(loader)))
    assert {copy.gpu for copy in gpus.copies} == {1}
