"""Whether the nodes can read a store, and have room for its partitions."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial

from rich.filesize import decimal

from raysample.doctor.findings import Finding, explain
from raysample.doctor.machine import Machine
from raysample.serving import nodes, placement
from raysample.store import waiting
from raysample.store.location import Location
from raysample.store.manifest import Manifest
from raysample.store.reading import read_whole

_OPEN_SECONDS, _READ_SECONDS = 5, 12
_LOCAL_ADVICE = (
    "Check the path and its permissions. Only nodes that see it can serve it: mount it on all at "
    "the same place, or move the store to an object store."
)
_REMOTE_ADVICE = "Check the URI, and give this node a route to it and a role that may read it."


def _read(store: Location) -> Manifest:
    """To list files is not yet to be allowed to read them."""
    manifest = read_whole(store)
    with store.files.open_input_file((store / manifest.partitions[0][0].path).path) as file:
        file.read(1)
    return manifest


def check_store(
    path: str, machines: Mapping[str, Machine], names: Mapping[str, str]
) -> Iterator[Finding]:
    """`machines` and `names` are by node id."""
    try:
        store = waiting.within(_OPEN_SECONDS, "Its file system", partial(Location.of, path))
    except (OSError, ValueError) as error:
        advice = "Give a folder, or a URI such as s3://bucket/key?region=us-east-1."
        yield Finding("store", "failed", explain(error), advice)
        return
    manifests = {}
    for node, answer in nodes.ask_each(machines, partial(_read, store), _READ_SECONDS).items():
        if isinstance(answer, Exception):
            advice = _LOCAL_ADVICE if store.is_local else _REMOTE_ADVICE
            yield Finding("store", "failed", explain(answer), advice, names[node])
        else:
            manifests[node] = answer
            detail = f"reads version {answer.version.number} of {store}"
            yield Finding("store", "ok", detail, node=names[node])
    if manifests:
        disks = {names[node]: machines[node].disk_free for node in manifests}
        room = {names[node]: free for node, free in placement.unreserved_memory(manifests).items()}
        yield check_fit(next(iter(manifests.values())), room, None if store.is_local else disks)


def check_fit(
    manifest: Manifest, room: dict[str, float], disks: Mapping[str, int] | None
) -> Finding:
    """`disks` has each node's free bytes, if the partitions are copied there."""
    sizes, taken = manifest.partition_bytes(), Counter[str]()
    try:
        for size, (node,) in zip(sizes, placement.arrange(manifest, room, 1)):
            taken[node] += size
    except ValueError as error:
        advice = "Add nodes, stop what `raysample ls` lists, or run `raysample repartition`."
        return Finding("partitions", "failed", explain(error), advice)
    for node, size in taken.items():
        if disks and size > disks[node]:
            detail = (
                f"their copies take {decimal(size)} of disk, and {decimal(disks[node])} is free"
            )
            advice = "Give the node a larger disk, or set TMPDIR to one before Ray starts."
            return Finding("partitions", "failed", detail, advice, node)
    detail = f"{len(sizes)}, of {decimal(sum(sizes))} in all, fit on {len(taken)} node(s)"
    return Finding("partitions", "ok", detail)
