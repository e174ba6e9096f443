"""One module may use Ray's private names, to keep a local Ray on loopback and offline."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# Attributes of Ray's objects, which no import gives away.
PRIVATE_ATTRIBUTES = {"_actor_id", "_ray_actor_id", "_output_node", "_current_executor"}


def private_uses(source):
    """The private Ray names that a module reaches, and the Ray names that it patches."""
    nodes, imported = list(ast.walk(ast.parse(source))), {}
    names, patched = set(), set()
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                names.add(prefix + alias.name)
                if prefix or alias.asname:
                    imported[alias.asname or alias.name] = prefix + alias.name

    def dotted(node):
        match node:
            case ast.Name():
                return imported.get(node.id, node.id)
            case ast.Attribute():
                return f"{dotted(node.value)}.{node.attr}"
            case ast.Call():
                return f"{dotted(node.func)}()"
            case ast.Constant(str(text)) if " " not in text:
                return text
        return ""

    for node in nodes:
        names.add(name := dotted(node))
        if isinstance(node, ast.Attribute) and node.attr in PRIVATE_ATTRIBUTES:
            names.add(f"ray.{node.attr}")
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and "(" not in name:
            patched.add(name)
        if isinstance(node, ast.Call) and node.args and ("patch" in name or "setattr" in name):
            patched.add(dotted(node.args[0]))
    private = {name for name in names if "._" in name.replace(".__", "")}
    return sorted(name for name in private | patched if name.split(".")[0] == "ray")


def test_only_one_module_uses_private_names_of_ray():
    files = [*ROOT.glob("raysample/**/*.py"), *ROOT.glob("jobs/**/*.py")]
    found = {str(file.relative_to(ROOT)): private_uses(file.read_text()) for file in files}
    assert found.pop("raysample/serving/cluster.py")
    assert {file: names for file, names in found.items() if names} == {}


@pytest.mark.parametrize(
    "source",
    [
        "import ray._private.worker",
        "from ray.data._internal.stats import Timer",
        "from ray.train.torch import config as c; c._TorchBackend",
        "import ray; ray.get_runtime_context()._get_current_task_id",
        "import ray; ray.shutdown = print",
        "import ray.data as data; mock.patch.object(data, 'range', print)",
        "mock.patch('ray.init')",
        "actor._actor_id",
    ],
)
def test_the_check_sees(source):
    assert private_uses(source)
