"""One reading of a key such as `250.0` in all chunks and files: an integer, or a code.

Each chunk first goes by its own keys. Where one has read integers and another of the same node type
has codes such as `250.1`, the first is read again.
"""

from collections.abc import Collection, Mapping, Sequence

from raysample.ingest.chunks import Chunk
from raysample.ingest.spec import EdgeTable, NodeTable

type Owner = str | tuple[str, str, str]  # of some keys: a node type, or for relations an edge type


def of_nodes(name: str, spec: NodeTable) -> dict[str, Owner]:
    """Whose keys each column of a table's chunks holds."""
    targets = enumerate(spec.references.values())
    return {"key": name, **{f"references/{at}": target for at, target in targets}}


def of_edges(spec: EdgeTable) -> dict[str, Owner]:
    return {"src": spec.src_type, "dst": spec.dst_type, "relation": spec.edge_key}


def misread_columns(
    owners: Sequence[Mapping[str, Owner]], chunks: Sequence[list[Chunk]], stored: Collection[Owner]
) -> list[frozenset[str]]:
    """For each table, the columns in which a chunk took codes for integers. `stored` are the owners
    of codes in the store to append to."""
    coded = set(stored)
    for owner_of, some in zip(owners, chunks):
        coded.update(owner_of[column] for chunk in some for column in chunk.with_codes)
    return [
        frozenset(c for chunk in some for c in chunk.with_point_zero if owner_of[c] in coded)
        for owner_of, some in zip(owners, chunks)
    ]
