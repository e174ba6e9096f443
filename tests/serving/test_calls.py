from unittest import mock

import pytest
from ray.exceptions import ObjectLostError, RayTaskError

from raysample.serving import calls
from raysample.store.manifest import DamageError

DAMAGE = RayTaskError("run", "", DamageError("store", "part-3.bin", 3))


def call(*outcomes):
    """The result from two replicas whose calls end in these ways, and who was asked."""
    submit, replicas = mock.Mock(), [calls.Replica("first"), calls.Replica("second")]
    with (
        mock.patch("ray.wait", lambda references, **_: (references, [])),
        mock.patch("ray.get", side_effect=outcomes),
    ):
        return calls.call({3: replicas}, submit), [one.args[1] for one in submit.call_args_list]


@pytest.mark.parametrize("fault", [ObjectLostError("00", None, ""), DAMAGE])
def test_a_lost_or_damaged_answer_is_asked_of_the_next_replica(fault):
    assert call(fault, "rows") == ({3: "rows"}, ["first", "second"])


def test_work_here_runs_after_the_calls_are_sent_and_before_they_are_waited_for():
    steps = mock.Mock(**{"here.return_value": {0: "near"}})
    steps.wait.side_effect = lambda references, **_: (references, [])
    with mock.patch("ray.wait", steps.wait), mock.patch("ray.get", return_value="far"):
        found = calls.call({3: [calls.Replica("actor")]}, steps.submit, meanwhile=steps.here)
    assert found == {0: "near", 3: "far"}
    assert [name for name, *_ in steps.mock_calls] == ["submit", "here", "wait"]


def test_damage_to_all_replicas_names_the_file():
    with pytest.raises(DamageError, match="part-3.bin"):
        call(DAMAGE, DAMAGE)


def test_a_long_silent_replica_is_no_error_while_another_may_answer():
    replicas = [calls.Replica(name, mock.Mock(address=name)) for name in ("silent", "sound")]
    with (
        mock.patch.multiple(calls, _PING=0, POLL_SECONDS=0, _ping=mock.Mock(), _pings={}),
        mock.patch.object(calls, "_silence", lambda actor: 999 if actor == "silent" else 0),
        mock.patch("ray.wait", lambda references, **_: (set(references) & {"sound"}, [])),
        mock.patch("ray.get", lambda reference: reference),
    ):
        assert calls.call({3: replicas}, lambda _, actor: actor) == {3: "sound"}
