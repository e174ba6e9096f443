"""Where a loader is in its epochs, and the state from which it resumes exactly."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash

from raysample.sampling.block import Block, num_batches
from raysample.store.checks import checked_count

_VERSION = 2


def digest(*values: Any) -> str:
    """A short hash of arrays and plain values."""
    state = xxhash.xxh32()
    for value in values:
        is_array = isinstance(value, np.ndarray)
        state.update(np.ascontiguousarray(value).data if is_array else repr(value).encode())
    return state.hexdigest()


@dataclass
class Progress:
    """`position` counts what the epoch has delivered, over all ranks."""

    epoch: int = 0
    position: int = 0
    begun: bool = False  # so the next pass is the next epoch
    delivered: bool = False  # by the pass that has begun
    recalled: bool = False  # that pass must begin again
    successor: "Progress | None" = None  # a rank's share that went on from here

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"successor": None}

    def upcoming(self) -> tuple[int, int]:
        """The epoch and position at which the next pass starts."""
        return (self.epoch + 1, 0) if self.begun else (self.epoch, self.position)

    def pinned(self, epochs: int | range | None) -> range:
        """The epochs of a dataset: a count from 0, a range, or the next one."""
        if epochs is None:
            return range(first := self.upcoming()[0], first + 1)
        pinned = epochs if isinstance(epochs, range) else range(checked_count(epochs, "epochs"))
        checked_count(min(pinned, default=0), "epochs")
        return pinned

    def begin(self) -> tuple[int, int]:
        (self.epoch, self.position), self.begun = self.upcoming(), True
        self.delivered, self.recalled, self.successor = False, False, None
        return self.epoch, self.position

    def advance(self, epoch: int, position: int) -> None:
        if self.begun and epoch == self.epoch:  # an older pass does not count
            self.position, self.delivered = position, True

    def finish(self, epoch: int) -> None:
        if self.begun and epoch == self.epoch:
            self.epoch, self.position, self.begun = epoch + 1, 0, False

    def set_epoch(self, epoch: int) -> None:
        """Naming the epoch that a loaded state is in keeps that state's position."""
        self.successor = None
        if self.begun or checked_count(epoch, "epoch") != self.epoch:
            self.epoch, self.position, self.begun = checked_count(epoch, "epoch"), 0, False

    def aim(self, epoch: int) -> None:
        """`set_epoch` as a torch sampler has it: also for a pass that has delivered nothing yet."""
        if self.begun and not self.delivered:
            self.begun, self.recalled = False, True
        self.set_epoch(epoch)

    def following(
        self,
        blocks: Iterable[tuple[int, Block]],
        decode: Callable[[Iterator[tuple[int, Block]]], Generator[Any, None, None]],
    ) -> Generator[Any, None, None]:
        """The item that `decode` makes of each row. Rows may come in any order, or only some, so
        they count in whole epochs: an epoch that lay ahead begins with its first row."""
        epochs, entered = deque[int](), -1

        def noted() -> Iterator[tuple[int, Block]]:
            for epoch, block in blocks:
                epochs.extend([epoch] * num_batches(block))
                yield epoch, block

        def counted(item: Any) -> Any:
            nonlocal entered
            if (epoch := epochs.popleft()) >= self.upcoming()[0]:
                self.epoch, self.position, entered = epoch, 0, epoch
                self.begun = self.delivered = True
            return item

        with closing(decode(noted())) as items:
            yield from map(counted, items)
        self.finish(entered)

    def state(self, seed: int, identity: Mapping[str, str]) -> dict[str, Any]:
        """`identity` holds a `digest` for the graph and for each argument that shapes batches."""
        place = {"version": _VERSION, "epoch": self.epoch, "position": self.position}
        return place | {"seed": seed, "identity": dict(identity)}

    def load(self, state: Mapping[str, Any], seed: int | None, identity: Mapping[str, str]) -> int:
        """Go to a state, and return its seed. `seed` is the one that the user fixed, if any."""
        if not isinstance(state, Mapping) or set(state) != set(self.state(0, {})):
            raise ValueError(f"'state' is not the result of a state_dict() (got {state!r:.200})")
        if state["version"] not in (1, _VERSION):
            raise ValueError(f"'state' has version {state['version']}. Upgrade raysample.")
        saved = dict(state["identity"])
        if state["version"] == 1 and "exclude_supervision" in saved:  # it listed the hiding types
            saved["exclude_supervision"] = digest(saved["exclude_supervision"] != digest(()))
        differing = [
            name for name in {**saved, **identity} if saved.get(name) != identity.get(name)
        ]
        differing += ["seed"] * (seed not in (None, state["seed"]))
        if differing:
            names = ", ".join(f"'{name}'" for name in differing)
            raise ValueError(f"The state cannot be resumed: it was saved with a different {names}")
        epoch, position = (checked_count(state[name], name) for name in ("epoch", "position"))
        self.epoch, self.position, self.begun = epoch, position, False
        self.successor = None
        return int(state["seed"])
