"""First lines that describe the graph: Matrix Market's, KONECT's, or a line of counts."""

import io
import re
from typing import NamedTuple

from raysample.ingest.header import Line
from raysample.ingest.rows import InputError
from raysample.store.location import Location

_MATRIX_MARKET = re.compile(r"%+ ?MatrixMarket (.*)", re.IGNORECASE)
_KONECT = re.compile(r"% ?(sym|asym|bip)( [a-z]+)?")


class Banner(NamedTuple):
    is_symmetric: bool = False  # each row is an edge in both directions
    is_bipartite: bool = False  # the two ends number different nodes
    num_rows: int | None = None
    shape: tuple[int, int] | None = None  # of a matrix, whose nodes are 1 to N
    names: tuple[str, ...] = ()  # of the columns


NO_BANNER = Banner()


def from_comments(file: Location, first_line: str, size_line: str) -> Banner:
    """`size_line` is the first that is no comment."""
    first_line = " ".join(first_line.split())
    if konect := _KONECT.fullmatch(first_line):
        return Banner(is_symmetric=konect[1] == "sym", is_bipartite=konect[1] == "bip")
    if not (matrix := _MATRIX_MARKET.fullmatch(first_line)):
        return NO_BANNER
    from scipy.io import mminfo

    try:
        head = io.StringIO(f"%%MatrixMarket {matrix[1]}\n{size_line}\n")
        rows, columns, entries, form, field, symmetry = mminfo(head)
    except (ValueError, OverflowError) as error:
        raise InputError(f"'{file}' has a damaged Matrix Market head: {error}") from None
    if form != "coordinate" or field == "complex" or symmetry not in ("general", "symmetric"):
        raise InputError(
            f"'{file}' holds a {form} {field} {symmetry} matrix; a graph needs a coordinate one "
            "that is general or symmetric, and not complex"
        )
    names = ("row", "column") if field == "pattern" else ("row", "column", "value")
    return Banner(symmetry == "symmetric", rows != columns, entries, (rows, columns), names)


def from_counts(lines: list[Line], are_all: bool) -> Banner | None:
    """If the first line is `n m` or `n n m`, above m edges among n nodes, of which none has the
    line's greater number as an end."""
    top, *below = lines
    counts, ends = top.fields, [end for line in below for end in line.fields[:2]]
    if not below or len(counts) not in (2, 3) or counts[0] != counts[-2]:
        return None
    if not all(re.fullmatch("[0-9]{1,18}", field) for field in counts + ends):
        return None
    num_nodes, num_edges, keys = int(counts[0]), int(counts[-1]), set(map(int, ends))
    has_edges = num_edges == len(below) if are_all else num_edges > len(below)
    has_nodes = max(keys) <= num_nodes <= num_edges + 1 and len(keys) <= num_nodes
    if not (has_edges and has_nodes and max(keys) < max(num_nodes, num_edges)):
        return None
    if num_edges > max(num_nodes, 3):
        return Banner(num_rows=num_edges)
    if " " in top.text:  # the counts of a tiny graph or of a tree may be an edge, as atop a chain
        remedy = f"Pass --no-header or --skip-lines {top.number}."
        raise top.doubt(f"may be an edge or the graph's counts. {remedy}")
    return None
