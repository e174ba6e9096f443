"""Calls to partition actors that outlast restarts, pass over a replica that is silent or damaged,
and otherwise fail with the partition's name.

An actor answers pings even while it works, which tells a slow one from one that has stopped.
"""

import os
import time
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import ray
from ray.exceptions import ActorDiedError, ObjectLostError, RayActorError, RayError, RayTaskError

from raysample.serving import nodes
from raysample.serving.actor import Home
from raysample.store.capacity import TooLargeError
from raysample.store.manifest import StoreError
from raysample.store.waiting import POLL_SECONDS, stop_if_called_off

# All in seconds.
_PING = 2.0  # without a result, after which the actor is pinged, and between two pings
_QUIET = 3.0  # without an answer to a ping, after which another replica is asked too
_SLOW = 20.0  # without a result, after which it is asked anyway
STUCK = 30.0  # without an answer to a ping, on a node that does answer
PATIENCE = 120.0  # for Ray to notice that a node is lost, and to start its actors elsewhere
LEAST_WORK = 600.0  # that any call may take while its actor answers pings


class Replica(NamedTuple):
    actor: Any
    home: Home | None = None  # None until it has answered


type Submit = Callable[[int, Any], Any]  # from a partition's number and an actor to a reference


def call(
    replicas: Mapping[int, Sequence[Replica]],
    submit: Submit,
    seconds: float = LEAST_WORK,
    meanwhile: Callable[[], dict[int, Any]] = dict,
) -> dict[int, Any]:
    """The result of `submit(part, actor)` for each partition, from any one of its replicas.

    `meanwhile` runs here once the calls are sent, and gives the results of further partitions.
    """
    calls = {part: _Call(part, some, submit, seconds) for part, some in replicas.items()}
    waiting, further = list(calls.values()), meanwhile()
    while waiting:
        stop_if_called_off()
        # Waiting for all of them fetches their results at once. A `get` that timed out would
        # start a long transfer anew.
        references = [reference for one in waiting for reference in one.attempts]
        ready = set(ray.wait(references, num_returns=len(waiting), timeout=POLL_SECONDS)[0])
        waiting = [one for one in waiting if not one.advance(ready)]
    return {part: one.result for part, one in calls.items()} | further


def is_ready(reference: Any) -> bool:
    return bool(ray.wait([reference], timeout=0)[0])


def result_if_ready(reference: Any) -> Any:
    """None if there is none yet, or if the call has failed."""
    with suppress(RayError):
        return ray.get(reference, timeout=0)
    return None


def wait(reference: Any, seconds: float) -> bool:
    """Whether it is ready within so many seconds."""
    deadline = time.monotonic() + seconds
    while not ray.wait([reference], timeout=POLL_SECONDS)[0]:
        stop_if_called_off()
        if time.monotonic() > deadline:
            return False
    return True


class _Ping(NamedTuple):
    reference: Any
    sent: float


_pings: dict[int, _Ping] = {}  # this process's last one to each actor, by the actor's hash


def _silence(actor: Any) -> float:
    """For how many seconds it has left a ping unanswered."""
    ping = _pings.get(hash(actor))
    return 0 if ping is None or is_ready(ping.reference) else time.monotonic() - ping.sent


def _ping(actor: Any) -> None:
    """Unless the last ping is recent, or is still unanswered."""
    last, now = _pings.get(hash(actor)), time.monotonic()
    if last is None or (now - last.sent > _PING and is_ready(last.reference)):
        _pings[hash(actor)] = _Ping(actor.ping.remote(), now)


@ray.remote(num_cpus=0)
def _is_there() -> bool:
    return True


class _Call:
    """One partition's part of a call."""

    def __init__(
        self, part: int, replicas: Sequence[Replica], submit: Submit, seconds: float
    ) -> None:
        self._part, self._submit, self._seconds = part, submit, seconds
        self._replicas = list(replicas)  # those that are not damaged, the next to ask first
        if _pings and len(replicas) > 1:
            self._replicas.sort(key=lambda replica: _silence(replica.actor) > _QUIET)
        self.attempts: dict[Any, Replica] = {}  # by their references
        self.result: Any = None
        self._began = self._last_attempt = time.monotonic()
        self._first_loss: float | None = None
        self._deaths = 0
        self._node_probe: Any = None
        self._attempt()

    def advance(self, ready: Container[Any]) -> bool:
        """Take in what is ready. Returns whether there is a result."""
        for reference in [reference for reference in self.attempts if reference in ready]:
            replica = self.attempts.pop(reference)
            try:
                self.result = ray.get(reference)
                return True
            except RayTaskError as error:
                self._note_failure(replica, error)
            except (RayActorError, ObjectLostError) as error:  # an answer may die with its node
                self._note_loss(error)
        if not self.attempts:
            self._attempt()
        elif time.monotonic() - self._last_attempt >= _PING:
            self._watch()
        return False

    def _attempt(self) -> None:
        """Ask the next replica that is not being asked."""
        replica = next(one for one in self._replicas if one not in self.attempts.values())
        self._replicas.remove(replica)
        self._replicas.append(replica)
        self.attempts[self._submit(self._part, replica.actor)] = replica
        self._last_attempt = time.monotonic()

    def _note_failure(self, replica: Replica, error: RayTaskError) -> None:
        if isinstance(error.cause, StoreError) and len(self._replicas) > 1:
            self._replicas.remove(replica)
        elif isinstance(error.cause, StoreError | TooLargeError):
            raise error.cause from None
        else:
            raise error

    def _note_loss(self, error: Exception) -> None:
        self._deaths += isinstance(error, ActorDiedError) and not self.attempts
        if self._deaths >= 3 * len(self._replicas):  # a restarting actor fails a call or two so
            raise RuntimeError(
                f"The actor of partition {self._part} is gone: the graph was closed, or the job "
                "that served it has ended"
            ) from error
        if self._first_loss is None:
            self._first_loss = time.monotonic()
        elif time.monotonic() - self._first_loss > PATIENCE and not self.attempts:
            raise RuntimeError(
                f"Partition {self._part}{_place(self._replicas)} has had no actor for "
                f"{PATIENCE:.0f} s: its node cannot be reached, and no other has room"
            ) from error
        else:
            time.sleep(0.2)

    def _watch(self) -> None:
        now, asked = time.monotonic(), list(self.attempts.values())
        silence = min(_silence(replica.actor) for replica in asked)
        for replica in asked:
            _ping(replica.actor)
        homes = [replica.home for replica in asked if replica.home]
        has_started = len(homes) == len(asked)
        is_lost = self._first_loss is not None and now - self._first_loss > PATIENCE
        has_no_spare = is_lost or len(asked) == len(self._replicas)
        if (
            has_started
            and has_no_spare
            and (silence > PATIENCE or self._is_stuck(homes[-1], silence))
        ):
            raise TimeoutError(
                f"The actor of partition {self._part}{_place(asked)} has not answered for "
                f"{silence:.0f} s. Its process is stopped, or the node cannot be reached. With "
                "replicas=2 another node would stand in."
            )
        if now - self._began > self._seconds:
            raise TimeoutError(
                f"The actor of partition {self._part}{_place(asked)} has had no result for "
                f"{self._seconds:.0f} s. Its disk may hang, or no node has room to start it."
            )
        is_late = silence > _QUIET or now - self._last_attempt > _SLOW
        if is_late and len(asked) < len(self._replicas):
            self._attempt()

    def _is_stuck(self, home: Home, silence: float) -> bool:
        """If its node is silent too, Ray may yet start the actor on another."""
        if self._first_loss is not None:
            return False
        if self._node_probe is None and silence > STUCK / 2:
            there = nodes.on(home.node_id)
            self._node_probe = _is_there.options(scheduling_strategy=there).remote()
        return silence > STUCK and bool(result_if_ready(self._node_probe))


def _place(replicas: Sequence[Replica]) -> str:
    return " and".join(f" on node {home.address}" for _, home in replicas if home)


def by_preference(replicas: Sequence[Replica]) -> list[Replica]:
    """A replica on this node comes first; otherwise the processes spread over them."""
    here, count = ray.get_runtime_context().get_node_id(), len(replicas)

    def remoteness(number: int) -> tuple[bool, bool, int]:
        home = replicas[number].home
        return home is None, home is None or home.node_id != here, (number + os.getpid()) % count

    return [replicas[number] for number in sorted(range(count), key=remoteness)]
