"""The first pass: each piece's rows are checked, typed by their role, and saved as chunks."""

import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysample.ingest import labels, numbers, times, values
from raysample.ingest.chunks import Chunk, save
from raysample.ingest.pieces import Map
from raysample.ingest.roles import Roles
from raysample.ingest.rows import Rows
from raysample.ingest.sources import Source
from raysample.ingest.spec import ROW_NUMBER, SPLITS, EdgeTable, NodeTable, TableSpec
from raysample.store import waiting
from raysample.store.location import Location

_MOST_THREADS = 16  # each holds some blocks of text


@dataclass(frozen=True)
class Reader:
    """Reads one source, or some of its pieces."""

    spec: TableSpec  # without its file
    source: Source
    roles: Roles
    skip_bad: bool
    split: str | None = None  # of all its rows
    keeps_positions: bool = False
    share_of_cores: float = 0
    coded: frozenset[str] = frozenset()  # columns of keys, by role, that must keep a `.0`

    def rows(self, run: Map = map) -> Iterator[Rows]:
        wanted = [name for names in self.roles.values() for name in names if name != ROW_NUMBER]
        return self.source.rows(wanted, self.skip_bad, run)

    def chunks(self, scratch: Location) -> list[Chunk]:
        chunk = partial(self.chunk, scratch, {})
        threads = min(int(self.share_of_cores * (os.cpu_count() or 1)), _MOST_THREADS)
        with waiting.threads("raysample_text", max(threads, 1)) as (pool,):
            run: Map = partial(pool.map, buffersize=threads) if threads > 1 else map
            batches = self.rows(run)
            found = list(map(chunk, itertools.islice(batches, 1)))  # it sets the vectors' lengths
            for later in run(chunk, batches):
                waiting.stop_if_called_off()
                found.append(later)
        return found

    def chunk(self, scratch: Location, lengths: dict[str, int], rows: Rows) -> Chunk:
        num_read, lists = len(rows.numbers), self.roles.get("lists", ())
        marks = frozenset(
            (at, mark) for at, n in enumerate(lists) for mark in labels.separators(rows.columns[n])
        )
        rows, x_names = self.typed(rows, lengths)
        keys = self._key_columns()
        return replace(
            save(rows, scratch, [column for column in keys if column != "relation"]),
            num_read=num_read,
            x_names=x_names,
            separators=marks,
            with_point_zero=frozenset(
                c for c, name in keys.items() if name in rows.with_point_zero
            ),
            with_codes=frozenset(c for c in keys if values.has_codes(rows.columns[c])),
        )

    def _key_columns(self) -> dict[str, str]:
        """The user's name for each column of keys, by its name in a chunk."""
        roles = (role for role in ("key", "src", "dst", "relation") if role in self.roles)
        found = {role: self.roles[role][0] for role in roles if self.roles[role] != (ROW_NUMBER,)}
        references = enumerate(self.roles.get("references", ()))
        return found | {f"references/{at}": name for at, name in references}

    def typed(self, rows: Rows, lengths: dict[str, int]) -> tuple[Rows, tuple[str, ...]]:
        """The rows with their columns named by role, and the name of each feature. `lengths`
        remembers those of vectors."""
        if "dst" in self.roles:
            rows = self._with_one_neighbor_each(rows)
        elif rows.style and isinstance(self.spec, NodeTable) and self.spec.key is None:
            self._reject_totals(rows)
        features = {name: numbers.features(rows, name, lengths) for name in self.roles.get("x", ())}
        x_names = tuple(
            name if floats.shape[1] == 1 else f"{name}[{at}]"
            for name, floats in features.items()
            for at in range(floats.shape[1])
        )
        rows.columns = dict(self._columns(rows, lengths))
        if parts := list(features.values()):
            rows.columns["x"] = numbers.matrix(np.hstack(parts) if len(parts) > 1 else parts[0])
        return rows, x_names

    def _reject_totals(self, rows: Rows) -> None:
        """A spreadsheet's last row may add up the others."""
        [name] = self.roles["key"]
        if name in rows.columns and values.is_string(keys := rows.columns[name]):
            is_total = np.zeros(len(keys), np.bool_)
            is_total[-1:] = values.matches(keys[-1:], "^(Grand )?(Total|TOTAL):?$")
            fix = "Remove it or skip it with --skip-bad-rows; if it is a node, pass --key."
            rows.reject(is_total, "the last row seems to hold totals", keys, fix)

    def _with_one_neighbor_each(self, rows: Rows) -> Rows:
        """A row for each edge, where a row lists all of a node's neighbors."""
        [src], [name] = self.roles["src"], self.roles["dst"]
        lists = labels.neighbors(rows.columns[name], name, self.spec.list_separator)
        if lists is None or labels.neighbors(rows.columns[src], src, None) is not None:
            return rows  # where both ends are like `[0, 1]`, those are keys
        at = np.asarray(pc.list_parent_indices(lists))
        lonely = rows.numbers[np.bincount(at, minlength=len(lists)) == 0]
        rows.note(lonely, "rows without neighbors, which add no node")
        columns = {key: values.take(at) for key, values in rows.columns.items() if key != name}
        edges = replace(rows, numbers=rows.numbers[at], columns=columns | {name: lists.flatten()})
        edges.good = rows.good[at]
        return edges

    def _columns(self, rows: Rows, lengths: dict[str, int]) -> Iterator[tuple[str, pa.Array]]:
        has_one_type = isinstance(self.spec, EdgeTable) and self.spec.src_type == self.spec.dst_type
        alike = self.roles["src"] + self.roles["dst"] if has_one_type else ()
        for role, names in self.roles.items():
            for at, name in enumerate(names):
                match role:
                    case "key" | "src" | "dst" if name != ROW_NUMBER:
                        yield role, values.keys(rows, name, beside=alike, coded=role in self.coded)
                    case "references":
                        coded = f"{role}/{at}" in self.coded
                        yield f"{role}/{at}", values.keys(rows, name, may_lack=True, coded=coded)
                    case "relation":
                        relations = values.keys(rows, name, coded=role in self.coded)
                        yield role, relations.cast(pa.string())
                    case "time":
                        yield role, times.times(rows, name, self.spec.time_format)
                    case "weight":
                        yield role, numbers.weights(rows, name)
                    case "y":
                        yield role, labels.targets(rows, name, lengths, self.spec)
                    case "split":
                        yield role, labels.splits(rows, name)
                    case "categories":
                        yield f"{role}/{at}", labels.categories(rows, name)
                    case "lists":
                        yield f"{role}/{at}", labels.lists(rows, name, self.spec.list_separator)
        count = len(rows.numbers)
        if self.split:
            yield "split", pa.array(np.full(count, list(SPLITS).index(self.split), np.int8))
        if self.keeps_positions:
            yield "position", pa.array(np.arange(count))
