"""The choice of a GPU, its streams and its memory, on a machine that need not have one."""

import pickle

import pytest
import torch
from torch.overrides import TorchFunctionMode

from raysample import MultiViewLoader, NeighborLoader, open_graph, train
from raysample.batch.tensors import queued_copy
from tests.graphs import edges, plain_graph, same, stored

OPTIONS = {"batch_size": 20, "seed": 0, "num_workers": 2}


def test_a_driver_without_a_gpu_can_make_a_loader_but_not_run_it(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    loader = NeighborLoader(plain_graph(), [2], device="cuda", attrs=["x"])
    assert pickle.loads(pickle.dumps(loader)).device == torch.device("cuda")
    with pytest.raises(ValueError, match="'device' is 'cuda', but torch can use 0 CUDA devices"):
        next(iter(loader))


def test_a_gpu_that_is_not_there_is_named(gpus):
    with pytest.raises(ValueError, match="'cuda:2', but torch can use 2"):
        next(iter(NeighborLoader(plain_graph(), [2], device="cuda:2")))


def test_a_share_keeps_a_bare_cuda_for_its_own_rank(gpus):
    loader = NeighborLoader(plain_graph(), [2], device="cuda")
    assert train.prepare_loader(loader).device == torch.device("cuda") and not gpus.contexts


def test_a_loader_for_gpu_1_makes_no_context_on_gpu_0(gpus, tmp_path):
    graph = open_graph(stored(plain_graph(), tmp_path))
    for source in graph, plain_graph():
        loader = NeighborLoader(source, [2], device="cuda:1", **OPTIONS)
        assert same(loader, NeighborLoader(source, [2], **OPTIONS)) and loader([0]).batch_size == 1
    assert gpus.contexts == {1} and torch.cuda.current_device() == 0


def test_all_epochs_copy_in_one_stream_beside_the_trainers(gpus):
    loader = NeighborLoader(plain_graph(), [2], device="cuda", **OPTIONS)
    for _ in range(3):
        list(loader)
    (stream,) = {copy.stream for copy in gpus.copies}
    assert stream is not torch.cuda.current_stream()


def test_attributes_take_a_quarter_of_the_memory_over_all_epochs_and_graphs(gpus, tmp_path):
    columns = {f"c{number}": torch.zeros(200, 100) for number in range(10)}  # of 80 kB
    path = stored(plain_graph().update(columns), tmp_path)
    graphs = [open_graph(path) for _ in range(2)]

    def look_at(graph):
        next(iter(NeighborLoader(graph, [2], device="cuda", attrs=list(columns))))

    for graph in graphs * 3:
        look_at(graph)
    assert gpus.used[0] == 240_000 <= gpus.memory / 4
    graphs[0].close()
    look_at(graphs[1])
    assert len(graphs[1].resident) == 3


def test_torch_can_tell_which_pinned_block_a_users_copy_reads(gpus):
    batches = list(NeighborLoader(plain_graph(), [2], pin_memory=True, **OPTIONS))
    assert same(batches, NeighborLoader(plain_graph(), [2], **OPTIONS))
    for batch in batches:
        batch.to("cuda", non_blocking=True)
    assert {(copy.blocks, copy.is_tracked) for copy in gpus.copies} == {(False, True)}


def test_ids_and_masks_go_to_a_gpu_without_a_wait(gpus):
    assert queued_copy(torch.arange(3), torch.device("cuda", 1)).tolist() == [0, 1, 2]
    assert [copy.blocks for copy in gpus.copies] == [False] and gpus.contexts == {1}


def test_a_mask_has_an_entry_for_each_row_or_column_and_not_for_each_value():
    class Masks(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if func is torch.Tensor.masked_fill:
                sizes.append(args[1].numel())
            return func(*args, **kwargs or {})

    def rows_of(x):
        graph, steps = plain_graph().update({"x": x}), [["drop_node", "random_mask"]]
        padded = NeighborLoader(graph, [3], attrs=["x"], pad=True, **OPTIONS)
        views = MultiViewLoader(graph, fanouts=[3], aug_types=steps, **OPTIONS)
        ((_, _, (layer,)),) = next(iter(views))
        return [next(iter(padded)).x, layer.srcdata["x"]]

    sizes, x = [], torch.randn(200, 50)
    with Masks():
        found = rows_of(x.clone().requires_grad_())  # which is indexed as it would be on a GPU
    assert same(found, rows_of(x)) and 0 < max(sizes) <= max(map(len, found))


def test_padding_stands_in_for_the_rows_of_a_type_that_has_none():
    data = edges(num_nodes=3, edge_attr=torch.ones(0, 2, requires_grad=True))
    assert next(iter(NeighborLoader(data, [2], pad=True))).edge_attr.equal(torch.zeros(2, 2))


def test_ranks_meet_on_the_gpu_that_a_share_is_for(gpus, monkeypatch):
    """NCCL would take GPU 0 on every rank, and refuse."""

    def gather(found, value):
        found[0], met_on[:] = value, [torch.cuda.current_device()]

    met_on, answers = [], {"is_initialized": True, "get_world_size": 1, "get_rank": 0}
    for name, answer in answers.items():
        monkeypatch.setattr(torch.distributed, name, lambda answer=answer: answer)
    monkeypatch.setattr(torch.distributed, "all_gather_object", gather)
    train.prepare_loader(NeighborLoader(plain_graph(), [2]), "cuda:1")
    assert met_on == [1]
