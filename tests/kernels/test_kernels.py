import ast
import gc
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from raysample.kernels import book, buffers, pairs, random
from raysample.kernels.ragged import Ragged
from raysample.sampling import numbering
from raysample.sampling.rows import Shards
from raysample.store.mapping import Stored


@given(st.integers(1, 3000), st.integers(-(2**63), 2**63 - 1))
def test_a_shuffle_is_a_permutation(size, key):
    assert sorted(random.shuffle(key, np.arange(size), size)) == list(range(size))


def test_all_orders_of_a_short_shuffle_are_equally_likely():
    orders = [tuple(random.shuffle(random.make_key(n), np.arange(4), 4)) for n in range(12000)]
    counts = np.unique(orders, axis=0, return_counts=True)[1]
    assert len(counts) == 24 and chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize(("width", "rows"), [(1, 99), (4, 99), (8, 99), (7, 0), (401, 30000)])
def test_gather_copies_rows_of_any_width(width, rows):
    rng = np.random.default_rng(0)
    table, ids = rng.integers(256, size=(500, width), dtype=np.uint8), rng.integers(500, size=rows)
    shards = Shards([Stored(table[book.owned(part, 3)].copy()) for part in range(3)], packed=False)
    assert np.array_equal(shards.take(ids), table[ids])
    kept = rng.random(width) < 0.7
    assert np.array_equal(shards.take(ids, kept=kept), table[ids] * kept)


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(-40, 40)), max_size=300))
def test_sources_are_grouped_into_sorted_runs(entries):
    numbers, sources = np.array(entries, np.int64).reshape(-1, 2).T.copy()
    grouped = np.empty_like(sources)
    runs = Ragged(grouped, pairs.group_sources(numbers, sources, 6, grouped))
    assert [runs.row(n).tolist() for n in range(6)] == [
        sorted(source for number, source in entries if number == n) for n in range(6)
    ]


def test_no_kernel_returns_a_tuple_of_arrays():
    """Ctrl-C would leave a hole in it, and crash the process."""
    returned = {
        f"{path.stem}.{node.name}": ast.unparse(node.returns)
        for path in Path(book.__file__).parent.glob("*.py")
        for node in ast.parse(path.read_text()).body
        if "kernel" in map(ast.unparse, getattr(node, "decorator_list", ()))
    }
    plain = r"None|bool|int|float|Array|tuple\[(int|bool|float|, )+\]"
    assert len(returned) > 50
    assert not {name: kind for name, kind in returned.items() if not re.fullmatch(plain, kind)}


@given(st.lists(st.lists(st.integers(0, 40)), min_size=1, max_size=4), st.sampled_from([1, 2**34]))
def test_numbering_by_table_and_by_hash_keeps_the_order_of_appearance(batches, spacing):
    ids = Ragged.of([np.array(own, np.int64) * spacing for own in batches])
    known = Ragged(np.empty(0, np.int64), np.zeros(len(batches) + 1, np.int64))
    found = numbering.number(np.array([41 * spacing]), np.zeros((1, 2), np.int64), known, ids)
    for b, own in enumerate(batches):
        assert (found.row(b) // spacing).tolist() == list(dict.fromkeys(own))
        assert (found.row(b)[ids.row(b)] // spacing).tolist() == own


def test_a_buffer_is_reused_only_when_its_last_view_is_gone():
    pool = buffers.keep()
    pool.idle.clear()
    whole = buffers.empty((1000, 100), np.float32)
    address, view = whole.ctypes.data, whole[5:].T
    del whole
    gc.collect()
    other = buffers.empty((1000, 100), np.float32)
    assert other.ctypes.data != address
    del view
    assert buffers.empty((1000, 100), np.float32).ctypes.data == address
