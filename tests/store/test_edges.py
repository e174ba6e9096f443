import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raysample.store import times
from raysample.store.edges import EdgeList, build_columns
from raysample.store.schema import EdgeType, NodeType, Schema


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize(("nodes", "count"), [(1, 0), (3, 5000), (900, 4000), (300_000, 1_200_000)])
@pytest.mark.parametrize("span", [5, 2**62])
def test_columns_are_ordered_by_time_and_id(nodes, count, dtype, span):
    rng = np.random.default_rng(0)
    src, dst = rng.integers(nodes, size=(2, count), dtype=dtype)
    time, weight = rng.integers(-span, span, count), rng.random(count)
    edge_type = EdgeType(id="e0", key=("n", "to", "n"), count=count)
    schema = Schema(
        heterogeneous=False,
        node_types=(NodeType(id="n0", key="n", count=nodes),),
        edge_types=(edge_type,),
    )
    arrays, tally = build_columns(
        schema, edge_type, EdgeList(src, dst, None, time, None, weight), 0, 1, threads=3
    )
    order, degrees = np.lexsort((time, dst)), np.bincount(dst, minlength=nodes)
    assert np.array_equal(arrays["e0/edges"], np.stack([src[order], order], 1))
    assert np.array_equal(arrays["e0/time"], time[order])
    assert np.array_equal(arrays["e0/weight"], weight[order])
    assert (
        np.array_equal(np.diff(arrays["e0/colptr"]), degrees) and tally.max_degree == degrees.max()
    )


NUMBERS = st.integers(-(2**63) + 1, 2**63 - 1) | st.floats(allow_nan=False) | st.integers(-3, 3)


@given(NUMBERS, NUMBERS, st.booleans())
def test_integer_and_float_times_compare_exactly(event, seed, strict):
    stamps = np.array([event])
    kind = times.common_kind([stamps], "time")
    for now in (seed, event, float(event)):
        seen = times.to_keys(stamps, kind, "time") <= times.latest_key(
            np.array([now]), kind, strict
        )
        assert seen[0] == (event < now if strict else event <= now)
