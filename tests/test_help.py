"""`help()` is enough: every public name says what it takes and gives, and its example runs."""

import doctest
import importlib
import inspect
import re
import shutil
import sys
import tempfile
import types
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

import raysample

TESTS, PACKAGE = Path(__file__).parent, Path(raysample.__file__).parent
MANUAL = "".join((TESTS.parent / f"docs/{page}.md").read_text() for page in ("api", "bess", "ipu"))
ALSO_PUBLIC = {"__call__", "__getitem__", "forward", "ask", "sample"}


def examples():
    for path in sorted(PACKAGE.rglob("*.py")):
        if ">>>" in path.read_text():
            name = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
            found = doctest.DocTestFinder().find(importlib.import_module(name), globs={})
            yield from (pytest.param(test, id=test.name) for test in found if test.examples)


def is_ours(value):
    return str(getattr(value, "__module__", None)).startswith("raysample.")


def public_names():
    """What the packages export, and the methods of those classes that the manual mentions."""
    found = {}
    for package in raysample, raysample.train, raysample.bess, raysample.ipu:
        exported = (getattr(package, name) for name in package.__all__)
        for value in filter(is_ours, exported):
            found[value.__qualname__] = value
            for name, method in inspect.getmembers(value, inspect.isroutine):
                is_mentioned = name[0] != "_" and re.search(rf"[`.]{name}[`(]", MANUAL)
                if is_ours(method) and (is_mentioned or name in ALSO_PUBLIC):
                    found[method.__qualname__] = method
    return [pytest.param(value, id=name) for name, value in found.items()]


@pytest.fixture
def empty_folder(monkeypatch):
    """The working folder. pytest's own can be too deep for a socket."""
    with tempfile.TemporaryDirectory() as folder, monkeypatch.context() as patch:
        patch.chdir(folder)
        yield


@pytest.fixture
def poptorch(monkeypatch):
    monkeypatch.syspath_prepend(TESTS / "ipu" / "standin")
    yield
    sys.modules.pop("poptorch", None)


def fit_in_process(train_fn, config, workers, storage="checkpoint"):
    """Ray Train takes many seconds to start, so only the examples of `fit` itself wait for it."""
    import ray.train

    reported, folder = {}, Path(storage)

    def report(metrics, checkpoint):
        reported.update(metrics)
        shutil.copytree(checkpoint.path, folder, dirs_exist_ok=True)

    last = ray.train.Checkpoint.from_directory(folder.resolve()) if folder.exists() else None
    context = types.SimpleNamespace(get_world_rank=lambda: 0)
    with mock.patch.multiple(
        ray.train, report=report, get_checkpoint=lambda: last, get_context=lambda: context
    ):
        return train_fn(config) or reported


@pytest.mark.usefixtures("local_ray", "empty_folder", "poptorch")
@pytest.mark.parametrize("test", list(examples()))
def test_an_example_prints_what_it_shows(test, monkeypatch):
    if test.name.startswith("raysample.train.checkpoint."):
        monkeypatch.setattr(raysample.train, "fit", fit_in_process)
    assert not any(example.options.get(doctest.SKIP) for example in test.examples)
    test.globs = {"__name__": "__main__", "raysample": raysample, "torch": torch, "np": np}
    report = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
    result = runner.run(test, out=report.append)
    assert not result.failed, "".join(report)


def section(text, title):
    found = re.search(rf"^{title}:\n((?:(?:    .*)?\n)+)", text + "\n", re.MULTILINE)
    return found[1] if found else ""


def parameters(value):
    """Their names, without those of a constructor that is another library's."""
    if inspect.isclass(value) and not (is_ours(value.__init__) or hasattr(value, "_fields")):
        return []
    return [name for name in inspect.signature(value).parameters if name != "self"]


@pytest.mark.parametrize("value", public_names())
def test_a_public_name_explains_itself(value):
    text = inspect.getdoc(value) or ""
    arguments = section(text, "Args")
    if inspect.isclass(value):  # `help` also shows a constructor that subclasses share
        arguments = arguments or section(inspect.getdoc(value.__init__) or "", "Args")
    else:
        returns = inspect.signature(value).return_annotation not in (None, "None")
        assert bool(section(text, "Returns")) == returns
    assert re.findall(r"^    \**(\w+):", arguments, re.MULTILINE) == parameters(value)
    assert ">>>" in section(text, "Examples")
