"""Users' keys in order, and so the id of each."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysample.ingest.database import database
from raysample.ingest.rows import InputError, shown
from raysample.ingest.values import NUMBER, is_string, plain_integers
from raysample.kernels import book
from raysample.kernels import keys as table
from raysample.kernels.jit import Array
from raysample.sampling.keys import codes
from raysample.store.partition import pack_values
from raysample.store.schema import ARROW, Column, Remark, integers_up_to

_NUMERIC_ORDER = "try_cast(key AS DOUBLE), try_cast(key AS HUGEINT), key"
_DENSE_SPAN = 6  # integers for each key, up to which a table of them all beats a hash table's size
_MERGED_AT_ONCE = 1 << 24  # integer keys, at least


@dataclass(frozen=True)
class Numbering:
    """Consecutive integers need no table. Integers with few gaps have one by their value, and
    other keys are found by their hash."""

    count: int
    first: int = 0  # the least of keys that have no hash table
    keys: pa.Array | None = None  # int64 or large_string, in id order
    by_value: Array | None = None  # the id of each integer from `first` on, or -1
    slots: Array | None = None
    salt: int = 0
    remarks: tuple[Remark, ...] = ()

    @property
    def column(self) -> Column | None:
        if self.keys is not None and is_string(self.keys):
            return Column(ARROW)
        return None if self.keys is None and self.first == 0 else Column("int64")

    def keys_of(self, ids: Array) -> pa.Array:
        return pa.array(ids + self.first) if self.keys is None else self.keys.take(ids)

    def stored_keys(self, part: int, parts: int) -> Array:
        ids = book.ids_at(part, np.arange(book.num_owned(self.count, part, parts)), parts)
        keys = self.keys_of(ids)
        return pack_values(keys) if is_string(keys) else np.asarray(keys)

    def followed_by(self, other: Numbering, what: str) -> Numbering:
        """The keys of `other` that this one lacks take the next ids."""
        known, given = (one.keys_of(np.arange(one.count)) for one in (self, other))
        if is_string(given) and not is_string(known):
            example = given.filter(plain_integers(given).is_null())[:1].to_pylist()
            raise InputError(f"The store's keys of {what} are integers, unlike {shown(example[0])}")
        fresh = given.filter(self.ids(given) < 0)
        if not len(fresh):
            return replace(self, remarks=other.remarks)
        both = in_id_order(pa.concat_arrays([known, fresh.cast(known.type)]))
        return replace(both, remarks=other.remarks)

    def ids(self, keys: pa.Array) -> Array:
        """-1 for null and for a key that no node has."""
        if self.keys is not None and is_string(self.keys):
            keys = keys.cast(pa.large_string())
        elif is_string(keys):
            keys = plain_integers(keys)
        if self.by_value is not None:
            distances = self._distances(keys, len(self.by_value))
            ids = np.where(distances < 0, -1, self.by_value.take(distances))
        elif self.keys is None or self.slots is None:
            ids = self._distances(keys, self.count)
        else:
            ids = np.empty(len(keys), np.int64)
            table.look_up(codes(keys, self.salt), self.slots, ids)
            if is_string(keys):  # an unknown key may share its hash with a known one
                same = pc.equal(self.keys.take(np.maximum(ids, 0)), keys)
                ids[~np.asarray(same.fill_null(False))] = -1
        return np.where(np.asarray(keys.is_null()), -1, ids) if keys.null_count else ids

    def _distances(self, keys: pa.Array, span: int) -> Array:
        """How far each integer lies past `first`, or -1 if it is not among the next `span`."""
        values = np.asarray(keys.fill_null(0) if keys.null_count else keys)
        last = self.first + span - 1
        if self.first or (len(values) and not 0 <= int(values.min()) <= int(values.max()) <= last):
            values = values.astype(np.int64)
            return np.where((values >= self.first) & (values <= last), values - self.first, -1)
        return values


def _reader(arrays: Iterable[pa.Array]) -> pa.RecordBatchReader:
    schema = pa.schema({"key": pa.large_string()})
    batches = (pa.record_batch([array.cast(schema.types[0])], schema=schema) for array in arrays)
    return pa.RecordBatchReader.from_batches(schema, batches)


def _integers_in_order(arrays: Iterable[pa.Array]) -> pa.Array:
    """Arrays are merged once they hold as many keys as are known, so none is sorted often."""
    known, waiting = pa.array([], pa.int64()), []
    for array in arrays:
        waiting.append(array.cast(pa.int64()).drop_null())
        if sum(map(len, waiting)) >= max(len(known), _MERGED_AT_ONCE):
            known, waiting = distinct([known, *waiting]), []
    return distinct([known, *waiting])


def texts_in_order(arrays: Iterable[pa.Array]) -> tuple[pa.Array, tuple[Remark, ...]]:
    """The distinct values in order, numeric if all are numbers, and the likely slips among them."""
    remarks: tuple[Remark, ...] = ()
    with database(given=_reader(arrays)) as connection:
        connection.execute("CREATE TABLE keys AS SELECT DISTINCT key FROM given WHERE key NOTNULL")
        (count,) = _row(connection, "SELECT count(*) FROM keys")
        query = "SELECT count(*), min(key) FROM keys WHERE NOT regexp_matches(key, ?)"
        words, word = _row(connection, query, NUMBER)
        if 0 < 2 * words < count:  # such as a row of totals
            text = "words among numbers, which make all of them text"
            remarks += (Remark(text, words, shown(word)),)
        remarks += _lookalikes(connection, are_numbers=not words)
        order = "key" if words else _NUMERIC_ORDER
        found = connection.sql(f"SELECT key FROM keys ORDER BY {order}").to_arrow_table()
    return found.column(0).combine_chunks(), remarks


def _row(connection: Any, query: str, *parameters: Any) -> Any:
    return connection.execute(query, parameters).fetchall()[0]


def _lookalikes(connection: Any, are_numbers: bool) -> tuple[Remark, ...]:
    """Keys such as `12` and `12.0`, or `Ann` and `ann`."""
    plain = "try_cast(key AS DECIMAL(38, 8))" if are_numbers else "lower(nfc_normalize(key))"
    repeated = f"SELECT {plain} AS plain FROM keys WHERE plain NOTNULL GROUP BY plain"
    query = f"SELECT count(*), min(plain) FROM ({repeated} HAVING count(*) > 1)"
    groups, example = _row(connection, query)
    if not groups:
        return ()
    pair = _row(connection, f"SELECT min(key), max(key) FROM keys WHERE {plain} = ?", example)
    text = "values kept apart that differ only in letter case or spelling"
    return (Remark(text, groups, shown(list(pair))),)


def number(arrays: Iterable[pa.Array], is_text: bool) -> Numbering:
    keys, remarks = texts_in_order(arrays) if is_text else (_integers_in_order(arrays), ())
    return replace(in_id_order(keys), remarks=remarks) if len(keys) else Numbering(0)


def in_id_order(keys: pa.Array) -> Numbering:
    if is_string(keys):
        keys = keys.cast(pa.large_string())
    elif len(keys):
        first, last = (bound.as_py() for bound in pc.min_max(keys).values())
        if last - first < _DENSE_SPAN * len(keys):
            return _by_value(keys, first, last)
    slots = np.empty((len(keys) * 3 // 2 + 1, 2), np.int64)
    for salt in itertools.count():  # until no two strings have one hash
        slots.fill(-1)
        if table.fill_slots(codes(keys, salt), slots):
            break
    return Numbering(len(keys), keys=keys, slots=slots, salt=salt)


def _by_value(keys: pa.Array, first: int, last: int) -> Numbering:
    distances, dtype = np.asarray(keys) - first, integers_up_to(len(keys))
    if last - first + 1 == len(keys) and (distances[1:] > distances[:-1]).all():
        return Numbering(len(keys), first)
    by_value = np.full(last - first + 1, -1, dtype)
    by_value[distances] = np.arange(len(keys), dtype=dtype)
    return Numbering(len(keys), first, keys, by_value)


def distinct(arrays: list[pa.Array]) -> pa.Array:
    """The keys that occur in any of `arrays`. Integers come in order."""
    if any(map(is_string, arrays)):
        return pa.chunked_array([a.cast(pa.large_string()) for a in arrays]).unique()
    if not (keys := [np.asarray(array) for array in arrays if len(array)]):
        return pa.array([], pa.int64())
    first, last = min(int(k.min()) for k in keys), max(int(k.max()) for k in keys)
    if last - first > 8 * sum(map(len, keys)):
        ordered = np.concatenate(keys, dtype=np.int64)
        ordered.sort()  # a hash table would take ten times the memory
        return pa.array(ordered[np.append(True, ordered[1:] != ordered[:-1])])
    seen = np.zeros(last - first + 1, np.bool_)
    for own in keys:
        seen[np.subtract(own, first, dtype=np.int64)] = True
    found = np.flatnonzero(seen)
    found += first
    return pa.array(found)
