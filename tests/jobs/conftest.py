"""Jobs without Ray Train or actors, whose start takes seconds."""

import copy
import sys

import pytest
import torch
import torch.distributed as dist

import raysample


@pytest.fixture
def in_process(tmp_path, monkeypatch):
    """Jobs train in this process as the only rank. Gives the list of their checkpoints."""
    checkpoints = []
    stand_ins = {
        "fit": lambda work, config, *_, **__: work(config),
        "save_checkpoint": lambda state, *_: checkpoints.append(copy.deepcopy(state)),
        "load_checkpoint": lambda: copy.deepcopy(checkpoints[-1]) if checkpoints else None,
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(raysample.train, name, stand_in)
    monkeypatch.setattr(raysample, "serve_graph", raysample.open_graph)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    dist.init_process_group("gloo", (tmp_path / "meet").as_uri(), world_size=1, rank=0)
    with torch.enable_grad():  # which a job may leave off
        yield checkpoints
    dist.destroy_process_group()
