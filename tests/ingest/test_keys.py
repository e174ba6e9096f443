"""Keys, their order, and edges as a plain oracle numbers them."""

from unittest import mock

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raysample.ingest import numbering
from raysample.ingest.rows import InputError

KEYS = st.sampled_from(
    [st.integers(0, 6), st.integers(-(2**63), 2**63 - 1), st.text("ab'é/. 😀", min_size=1)]
).flatmap(lambda kind: st.lists(kind, min_size=1, max_size=8))
EDGES = KEYS.flatmap(
    lambda keys: st.lists(
        st.tuples(st.sampled_from(keys), st.sampled_from(keys), st.integers(-3, 3)),
        min_size=1,
        max_size=12,
    )
)


@settings(max_examples=40)
@given(edges=EDGES, parts=st.integers(1, 5), undirected=st.booleans())
def test_any_edges_match_the_oracle(edges, parts, undirected, build, chunked):
    table = pa.table(dict(zip(("src", "dst", "time"), map(list, zip(*edges)))))
    stored = build(table, time="time", num_partitions=parts, undirected=undirected)
    edges = edges + [(d, s, t) for s, d, t in edges if undirected and s != d]
    assert stored.keys() == sorted({key for edge in edges for key in edge[:2]})
    assert stored.pairs() == [edge[:2] for edge in edges]
    assert stored.edge("time").tolist() == stored.sampled("time").tolist() == [e[2] for e in edges]


@pytest.mark.parametrize(
    "ordered",
    [
        [-5, 2, 10, 2**63 - 1],
        ["2", "007", "7", "10"],
        ["0", "0x10", "10", "2"],
        ["-0", "0", "1.5", "1e1"],
        ["9", str(2**63), str(2**63 + 1), str(10**20)],
        ["10", "9", "B", "a"],
    ],
)
def test_keys_in_text_keep_their_spelling_and_sort_as_numbers(ordered, build, write, chunked):
    pairs = list(zip(ordered[::-1], ordered[-2::-1]))
    stored = build(write("".join(f"{s},{d}\n" for s, d in pairs)), header=False, num_partitions=3)
    assert (stored.keys(), stored.pairs()) == (ordered, pairs)


def test_ids_from_zero_need_no_keys(build, write):
    assert build(write("2,0\n1,2\n")).schema.node_type(None).key_column is None
    assert build(write("3,1\n1,2\n")).keys() == [1, 2, 3]


def test_ends_meet_nodes_of_another_storage_type(build, write):
    edges = pa.table({"src": [7.0, 9.0], "dst": pa.array(["9", "7"]).dictionary_encode()})
    assert build(edges, nodes=write("id\n9\n7\n8\n", "n.csv")).pairs() == [(7, 9), (9, 7)]
    with pytest.raises(InputError, match=r"row 2: 'src' is not an integer.*9\.5"):
        build(pa.table({"src": [7.0, 9.5], "dst": [1, 2]}))
    with pytest.raises(InputError, match="line 1: '1' is not in the node table.*'007'"):
        build(write("007,7\n"), nodes=pa.table({"id": [7]}))
    with pytest.raises(InputError, match=r"keys are text such as '7\.00' \(found 7\)"):
        build(write("7,7\n"), nodes=write("id\n7.00\n", "n.csv"))


def test_likely_slips_are_remarked_on(build, write):
    remarks = build(write("src,dst\n1,2\n2,3\nTotal,5\n")).remarks()
    assert remarks["words among numbers, which make all of them text"].example == "'Total'"
    for text, pair in (("12,012", "['012', '12']"), ("ann,Ann", "['Ann', 'ann']")):
        [remark] = build(write(f"src,dst\n{text}\n")).remarks().values()
        assert remark.example == pair


def test_keys_with_one_hash_are_told_apart(monkeypatch):
    codes = numbering.codes
    monkeypatch.setattr(numbering, "codes", lambda keys, salt: codes(keys, salt) % 4)
    numbered = numbering.number([pa.array(list("cabd"))], is_text=True)
    assert numbered.salt > 0
    assert numbered.ids(pa.array([*"abcdefgh", None])).tolist() == [0, 1, 2, 3] + [-1] * 5


@given(
    arrays=st.lists(st.lists(st.integers(-20, 20), max_size=12), max_size=5),
    spacing=st.sampled_from([1, 3, 10**17]),
    later=st.lists(st.integers(-30, 30), min_size=1, max_size=8),
)
def test_integer_keys_are_found_with_any_gaps(arrays, spacing, later):
    def as_keys(values):
        return pa.array([value * spacing for value in values], pa.int64())

    with mock.patch.object(numbering, "_MERGED_AT_ONCE", 4):
        numbered = numbering.number(map(as_keys, arrays), is_text=False)
    numbered = numbered.followed_by(numbering.number([as_keys(later)], is_text=False), "nodes")
    known = sorted({value for array in arrays for value in array})
    known += sorted(set(later) - set(known))
    asked = range(-35, 35)
    expected = [known.index(value) if value in known else -1 for value in asked]
    assert numbered.ids(as_keys(asked)).tolist() == expected
