"""A build from start to end: stage the inputs, lay out the graph, route the rows, publish."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa
import xxhash
from pyarrow import fs

from raysample.appending.version import look_ups
from raysample.ingest import append, precedent, preview, runner
from raysample.ingest.chunks import write_batches
from raysample.ingest.inputs import Input, open_inputs
from raysample.ingest.plan import Plan, working_memory
from raysample.ingest.rows import InputError
from raysample.ingest.spec import GraphSpec, check
from raysample.ingest.staging import Staging
from raysample.ingest.unused import check_options_are_used
from raysample.locality.layout import Layout
from raysample.store.location import Location
from raysample.store.manifest import Manifest
from raysample.store.schema import Schema
from raysample.store.writer import Draft, drafting, revising

_FINGERPRINT_BYTES = 1 << 20  # from each end of a file


@dataclass(frozen=True)
class Settings:
    filesystem: fs.FileSystem | None
    layout: Layout
    skip_bad_rows: bool
    use_ray: bool | None


@dataclass(frozen=True)
class _Opened:
    spec: GraphSpec
    nodes: dict[str, Input]
    edges: list[Input]

    @classmethod
    def of(
        cls, spec: GraphSpec, settings: Settings, like: Schema | None, appending: bool
    ) -> _Opened:
        stored = like if appending else None
        check(spec, known=[node_type.key for node_type in stored.node_types] if stored else ())
        if stored:
            append.check_types(spec, stored)
        whole = precedent.with_roles(spec, like, appending) if like else spec
        nodes, edges = open_inputs(whole, settings.filesystem)
        tables = [(table, nodes[name]) for name, table in spec.nodes.items()]
        check_options_are_used([*tables, *zip(spec.edges, edges)])
        return cls(whole, nodes, edges)

    def staging(self, draft: Draft, settings: Settings) -> Staging:
        """In a scratch folder of the draft, and with nothing read yet."""
        inputs = [*self.nodes.values(), *self.edges]
        sources = [member.source for given in inputs for member in given.members]
        matrices = [given.npy for given in inputs if given.npy]
        size = sum(s.size for s in sources) + sum(4 * npy.count * npy.width for npy in matrices)
        files = [given.source.file for given in inputs if given.source.file]
        files += [npy.file for npy in matrices]
        scratch = draft.store / draft.folder / "scratch"
        scratch.files.create_dir(scratch.path)
        probe = write_batches(scratch, pa.schema([]), [])
        tasks = runner.start(settings.use_ray, size, [probe, *files], settings.layout.progress)
        return Staging(tasks, scratch, settings.skip_bad_rows)

    def fingerprints(self) -> dict[str, Location]:
        """Of the files whose rows have no key, each with its type. A file keeps its own when it is
        renamed."""
        tables: list[tuple[Sequence[str], Input]] = [
            *((table.edge_key, given) for table, given in zip(self.spec.edges, self.edges)),
            *((name, given) for name, given in self.nodes.items() if given.is_keyless),
        ]
        return {
            _fingerprint(source.file, type_key): source.file
            for type_key, given in tables
            for source, _, _ in given.members
            if source.file
        }


def _fingerprint(file: Location, type_key: Sequence[str]) -> str:
    with file.files.open_input_file(file.path) as stream:
        size = stream.size()
        digest = xxhash.xxh3_64(repr((type_key, size)).encode())
        for start in (0, max(size - _FINGERPRINT_BYTES, 0)):
            digest.update(stream.read_at(min(_FINGERPRINT_BYTES, size), start))
    return digest.hexdigest()


def build(
    store: Location, spec: GraphSpec, settings: Settings, overwrite: bool, like: Schema | None
) -> Manifest:
    opened, layout = _Opened.of(spec, settings, like, appending=False), settings.layout
    with drafting(store, overwrite) as draft:
        staging = opened.staging(draft, settings)
        staging.load(opened.spec, opened.nodes, opened.edges)
        plan = Plan(staging, like, unknown="note", compress=layout.compress)
        schema, inputs = plan.schema(), tuple(sorted(opened.fingerprints()))
        parts = layout.partitions(schema, working_memory(schema))
        return layout.publish(draft, schema, partial(plan.write, schema, parts, inputs))


def rehearse(
    spec: GraphSpec, settings: Settings, like: Schema | None, appending: bool
) -> dict[str, Any]:
    """What a build would make of the start of each input."""
    opened = _Opened.of(spec, settings, like, appending)
    return preview.of(
        opened.spec, opened.nodes, opened.edges, like, settings.layout, settings.skip_bad_rows
    )


def extend(store: Location, spec: GraphSpec, settings: Settings, force: bool) -> Manifest:
    with revising(store) as (draft, old):
        opened = _Opened.of(spec, settings, old.schema, appending=True)
        inputs = opened.fingerprints()
        if not force and (repeated := [inputs[known] for known in old.inputs if known in inputs]):
            raise InputError(
                f"The rows of '{repeated[0]}' are in the store already. To add them a second "
                "time, pass force=True (--force)."
            )
        staging, stored = opened.staging(draft, settings), look_ups(store, old)
        staging.known = append.known_nodes(stored, spec.node_types())
        staging.time_kind = old.schema.times.kind if old.schema.times else None
        staging.load(opened.spec, opened.nodes, opened.edges)
        plan = Plan(staging, old.schema, unknown="code or note" if force else "code")
        return append.Append(draft, old, stored, plan, force).publish(tuple(sorted(inputs)))
