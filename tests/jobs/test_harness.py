import pytest
import torch

from tests.graphs import stored
from tests.jobs.running import job, run_job

pytestmark = pytest.mark.usefixtures("in_process")
classifiers = pytest.mark.parametrize("name", ["train_node.py", "train_contrastive.py"])


def run_on(data, folder, name, *options):
    return run_job(name, "--graph", stored(data, folder, 1), "--epochs", 1, "--hidden", 8, *options)


@pytest.fixture
def data():
    return job("generate.py").communities(nodes=200, classes=2)


@classifiers
@pytest.mark.parametrize("null", [-1, torch.nan])
def test_only_labelled_rows_are_scored(name, null, data, tmp_path):
    """With one class, every answer is right."""
    data.y = torch.where(data.test_mask & (data.y == 1), null, 0)
    found = run_on(data, tmp_path, name)
    assert found["test_accuracy"] == 1
    assert found["test_rows"] == (data.y[data.test_mask] == 0).sum()


@classifiers
def test_no_test_rows_give_no_accuracy(name, data, tmp_path):
    data.test_mask[:] = False
    found = run_on(data, tmp_path, name)
    assert (found["test_accuracy"], found["test_rows"]) == (None, 0)


@classifiers
def test_a_null_training_label_ends_a_job_at_once(name, data, tmp_path):
    data.y[data.train_mask.nonzero()[0]] = -1
    with pytest.raises(SystemExit, match="^Error: 'y' must hold a class"):
        run_on(data, tmp_path, name)


def test_a_resumed_run_takes_the_new_learning_rate(data, tmp_path, in_process):
    common = data, tmp_path, "train_node.py", "--checkpoint-seconds", 0
    run_on(*common)
    before = in_process[-1]
    run_on(*common, "--epochs", 2, "--learning-rate", 0, "--weight-decay", 0.5)
    after = in_process[-1]
    assert after["loader"] != before["loader"]
    torch.testing.assert_close(after["model"], before["model"], rtol=0, atol=0)
    assert after["optimizer"]["param_groups"][0]["weight_decay"] == 0.5


@pytest.mark.parametrize("other", [("--hidden", 3), ("--batch-size", 7)])
def test_a_checkpoint_from_other_options_is_named_as_such(other, data, tmp_path):
    common = data, tmp_path, "train_node.py", "--checkpoint-seconds", 0
    run_on(*common)
    with pytest.raises(SystemExit, match="is from a run with other options"):
        run_on(*common, *other)


@pytest.mark.parametrize(
    "arguments",
    [
        ("train_node.py", "--hidden", 8, "--fanouts", 5),
        ("train_relational.py", "--time-format", "%Y"),
        ("train_relational.py", "--skip-bad-rows"),
    ],
)
def test_an_option_without_an_effect_ends_a_job(arguments, capsys):
    with pytest.raises(SystemExit):
        run_job(*arguments)
    assert f"error: {arguments[1]}" in capsys.readouterr().err
