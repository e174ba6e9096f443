"""The plain values from which a loader or a BESS sampler resumes exactly.

An identity holds a digest of the graph, and of each argument that shapes the batches.
"""

from collections.abc import Mapping
from typing import Any

from raysample.kernels.hashes import digest
from raysample.pipeline.deals import Deal
from raysample.pipeline.epoch import Start
from raysample.store.checks import checked_count

_VERSION = 2
_NAMES = {"version", "epoch", "position", "seed", "identity"}


def saved(
    start: Start, seed: int, identity: Mapping[str, str], graph_version: int | None = None
) -> dict[str, Any]:
    place: dict[str, Any] = {"version": _VERSION, "epoch": start.epoch, "position": start.position}
    if start.deals:
        place["deals"] = [list(deal) for deal in start.deals]
    if graph_version is not None:
        place["graph_version"] = graph_version
    return place | {"seed": seed, "identity": dict(identity)}


def start_of(state: Mapping[str, Any]) -> Start:
    if not isinstance(state, Mapping) or set(state) - {"deals", "graph_version"} != _NAMES:
        raise ValueError(f"'state' is not the result of a state_dict() (got {state!r:.200})")
    if state["version"] not in (1, _VERSION):
        raise ValueError(f"'state' has version {state['version']}. Upgrade raysample.")
    epoch, position = (checked_count(state[name], name) for name in ("epoch", "position"))
    deals = tuple(
        Deal(checked_count(first, "deals"), checked_count(stretches, "deals", 1))
        for first, stretches in state.get("deals", ())
    )
    return Start(epoch, position, 0, deals)


def check_fits(
    state: Mapping[str, Any],
    seed: int | None,
    identity: Mapping[str, str],
    graph_version: int | None = None,
) -> None:
    """`seed` is the one that the user fixed, if any."""
    theirs = dict(state["identity"])
    if state["version"] == 1 and "exclude_supervision" in theirs:  # it listed the hiding types
        theirs["exclude_supervision"] = digest(theirs["exclude_supervision"] != digest(()))
    differing = [name for name in {**theirs, **identity} if theirs.get(name) != identity.get(name)]
    if seed not in (None, state["seed"]):
        differing.append("seed")
    if differing:
        names = ", ".join(f"'{name}'" for name in differing)
        message = f"The state cannot be resumed: it was saved with a different {names}"
        saved_on = state.get("graph_version", 1 if state["version"] == 1 else None)
        if graph_version is not None and saved_on not in (None, graph_version):
            message += (
                f". It is from version {saved_on} of its store, and this graph is version "
                f"{graph_version}: pass version={saved_on} to open_graph or serve_graph."
            )
        raise ValueError(message)
