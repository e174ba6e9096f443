"""A loader's Arrow rows as batches again."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from raysample.batch.assemble import Assembler
from raysample.loaders.delivery import Delivery
from raysample.loaders.stats import Stats
from raysample.sampling import arrow
from raysample.sampling.attributes import id_field
from raysample.sampling.block import Block
from raysample.store.checks import checked_ids


@dataclass(frozen=True)
class Decoder:
    """A picklable function from a loader's rows to its batches."""

    assemblers: Callable[[int], Assembler]
    keys: Mapping[str, tuple[str, str]]  # of the sample's fields, by column name
    attribute_keys: Mapping[str, tuple[str, str]]  # of what `features=True` adds
    limits: Mapping[tuple[str, str], int]  # on ids
    transform: Callable[[Any], Any] | None

    @classmethod
    def of(
        cls, assemblers: Callable[[int], Assembler], example: Block, transform: Any
    ) -> "Decoder":
        payloads = assemblers(0).payloads
        schema, limits, attribute_keys = payloads[0].schema, {}, dict[str, tuple[str, str]]()
        views = sorted({id_.partition("@")[2] for id_, _ in example}, key=lambda v: (len(v), v))
        for payload, view in zip(payloads, views[-len(payloads) :]):
            for table in payload.attributes.tables:
                id_, name = f"{table.id}@{view}".rstrip("@"), id_field(table)
                added = payload.attributes.augmentation.num_edge_ids(table.count)
                limits[id_, name] = table.count if name == "n_id" else added
                attribute_keys |= {
                    arrow.column_name(schema, (id_, n)): (id_, n) for n in table.columns
                }
        keys = {arrow.column_name(schema, key): key for key in example}
        return cls(assemblers, keys, attribute_keys, limits, transform)

    def blocks(self, tables: Iterable[Any]) -> Iterator[tuple[int, Block]]:
        for table in tables:
            for epoch, block in arrow.blocks(table, {**self.attribute_keys, **self.keys}):
                if missing := [name for name, key in self.keys.items() if key not in block]:
                    raise ValueError(f"'rows' lacks the columns {missing}: is it another loader's?")
                for key, limit in self.limits.items():
                    if key in block:
                        checked_ids(block[key].values, limit, f"{key[1]} of the rows")
                yield epoch, block

    def __call__(self, rows: pa.Table | Mapping[str, Any]) -> Generator[Any, None, None]:
        """The batches in one of Ray Data's batches, in any of its formats."""
        for assembler, batch in Delivery(1, Stats()).decoded(self.blocks([rows]), self.assemblers):
            batch = assembler.finish(batch)
            yield self.transform(batch) if self.transform else batch
