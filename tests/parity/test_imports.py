"""The in-process path imports on Python 3.11, where pyg-lib is."""

import importlib
import sys
from pathlib import Path

import pytest

import raysample

pytestmark = pytest.mark.parity

PACKAGE = Path(raysample.__file__).parent
IN_PROCESS = ("batch", "bess", "graph", "kernels", "loaders", "pipeline", "sampling", "store")
FILES = [file for name in IN_PROCESS for file in sorted((PACKAGE / name).rglob("*.py"))]
FILES.append(PACKAGE / "train/ranks.py")
# These hand batches to Ray Data, and this environment has no Ray.
NEED_RAY = {"pipeline.execution", "pipeline.stream"}


def module_name(file):
    return ".".join(file.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__")


@pytest.mark.parametrize("file", FILES, ids=module_name)
def test_a_module_imports_on_python_3_11(file):
    assert sys.version_info[:2] == (3, 11)
    if module_name(file) in NEED_RAY:
        compile(file.read_text(), file, "exec")
    else:
        importlib.import_module(f"raysample.{module_name(file)}")
