"""`neg_candidates`: the user's own negatives."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from raysample import LinkNeighborLoader, open_graph
from tests import oracle
from tests.graphs import RATED, RATES, plain_graph, same, stored, typed_graph


@settings(max_examples=60)
@given(
    st.lists(st.lists(st.integers(-1, 8), max_size=4), min_size=1, max_size=7),
    st.booleans(),
    st.booleans(),
    st.integers(1, 4),
)
def test_each_link_gets_its_own_in_their_places(rows, is_matrix, timed, batch_size):
    data, width = typed_graph(7, 9, 60), max(1, *map(len, rows))
    matrix = torch.tensor([row + [-1] * (width - len(row)) for row in rows])
    pairs, times = data[RATES].edge_index[:, : len(rows)], data[RATES].edge_time[: len(rows)]
    options = {"time_attr": ("edge_time",)} if timed else {}
    fanouts = dict.fromkeys(data.edge_types, (2, 2))
    loader = LinkNeighborLoader(
        data, fanouts, (RATES, pairs), None, times if timed else None, batch_size=batch_size,
        neg_candidates=matrix if is_matrix else rows, shuffle=True, seed=0, **options,
    )  # fmt: skip
    for batch in loader:
        items, links = batch["item"], batch[RATES].input_id
        expected = matrix[links].where(matrix[links] >= 0, pairs[1, links, None])
        assert items.n_id[items.dst_neg_index].equal(expected)
        assert items.neg_mask.equal(matrix[links] >= 0)
        assert items.n_id[items.dst_pos_index].equal(pairs[1, links])
        assert batch["user"].n_id[batch["user"].src_index].equal(pairs[0, links])
        asked = {(int(pairs[0, i]), dst) for i in links for dst in [int(pairs[1, i]), *rows[i]]}

        def hidden(key, edge, asked=asked):
            pair = tuple(data[key].edge_index[:, edge].tolist())
            return not timed and {RATES: pair, RATED: pair[::-1]}.get(key) in asked

        if timed:
            trees = items.batch[items.dst_neg_index]
            assert trees.equal(torch.arange(len(links))[:, None].expand_as(trees))
        seed_times = times[links].tolist() if timed else None
        oracle.check_directional(
            data, batch, fanouts, seed_times, options | {"time_strict": True}, True, hidden=hidden
        )


def test_a_name_reads_a_matrix_or_lists_from_the_store(tmp_path):
    data = plain_graph()
    data.edge_matrix = torch.randint(-1, 200, (1500, 3), generator=torch.Generator().manual_seed(0))
    data.edge_lists, data.edge_mask = data.edge_matrix.tolist(), torch.arange(1500) % 7 == 0
    graph = open_graph(stored(data, tmp_path))
    options = {"batch_size": 50, "seed": 0, "attrs": ["x"]}
    rows = data.edge_matrix[data.edge_mask]
    expected = list(LinkNeighborLoader(data, [2], "edge_mask", neg_candidates=rows, **options))
    for name in ("edge_matrix", "edge_lists"):
        assert same(
            LinkNeighborLoader(graph, [2], "edge_mask", neg_candidates=name, **options), expected
        )


def test_padding_keeps_the_negatives():
    rows = [np.array([5, 6, 7]), np.array([], int), np.array([8])]
    (batch,) = LinkNeighborLoader(
        plain_graph(), [2], [[0, 1, 2], [3, 3, 4]], neg_candidates=rows, batch_size=4, pad=True
    )
    assert batch.neg_mask.shape == (5, 3) and batch.input_mask.tolist() == [1, 1, 1, 0, 0]
    assert batch.n_id[batch.dst_neg_index[batch.neg_mask]].tolist() == [5, 6, 7, 8]


def test_a_state_knows_the_candidates():
    first, second = (
        LinkNeighborLoader(plain_graph(), [2], [[0, 1], [3, 3]], neg_candidates=rows)
        for rows in ([[5, 6], [7]], [[5], [6, 7]])
    )
    with pytest.raises(ValueError, match="different 'neg_candidates'"):
        second.load_state_dict(first.state_dict())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"neg_candidates": [[1]]}, "each of 2 links .got 1"),
        ({"neg_candidates": [[1], [200]]}, "200, which is out of range"),
        ({"neg_candidates": torch.tensor([[1], [-2]])}, "-2, which is out of range"),
        ({"neg_candidates": torch.ones(2, 3)}, "integer ids"),
        ({"neg_candidates": [[1], [0.5]]}, "the row .0.5"),
        ({"neg_candidates": [1, 2]}, "the row 1"),
        ({"neg_candidates": torch.tensor([1, 2])}, "shape"),
        ({"neg_candidates": 5}, "got 5"),
        ({"neg_candidates": "edge_time"}, "among which 'edge_label_index' must choose"),
        ({"neg_candidates": [[1], [2]], "neg_sampling": "triplet"}, "only one"),
        ({"neg_candidates": [[1], [2]], "edge_label": [1, 0]}, "'edge_label'"),
    ],
)
def test_bad_candidates_are_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message) as error:
        LinkNeighborLoader(plain_graph(), [2], [[0, 1], [3, 3]], **options)
    assert "'neg_candidates'" in str(error.value)
