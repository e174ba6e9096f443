from unittest import mock

from ray.exceptions import ObjectLostError

from raysample.serving import calls


def test_an_answer_that_is_lost_with_its_node_is_asked_for_again():
    submit = mock.Mock()
    with (
        mock.patch("ray.wait", lambda refs, **_: (refs, [])),
        mock.patch("ray.get", side_effect=[ObjectLostError("00", None, ""), "rows"]),
    ):
        assert calls.call({3: ["first", "second"]}, submit) == {3: "rows"}
    assert submit.call_args_list == [mock.call(3, "first"), mock.call(3, "second")]
