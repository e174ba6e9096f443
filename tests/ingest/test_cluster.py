"""Builds as Ray tasks, from Ray datasets, and on S3."""

import os
import time

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from pyarrow import fs

from raysample import prune_graph
from raysample.ingest import runner
from raysample.ingest.options import build_graph
from raysample.ingest.rows import InputError
from raysample.store.location import Location
from raysample.store.manifest import StoreError
from raysample.store.progress import Progress
from tests.ingest.stored import Stored
from tests.s3 import s3  # noqa: F401

OPTIONS = {"time": "time", "undirected": True, "y": "class", "num_partitions": 3}
RNG = np.random.default_rng(0)
KEYS = np.array([f"n{at}" for at in range(200)])
EDGES = pa.table(
    {"src": RNG.choice(KEYS, 900), "dst": RNG.choice(KEYS, 900), "time": RNG.random(900)}
)
NODES = pa.table({"id": KEYS, "class": RNG.choice(["a", "b"], 200)})
X = RNG.random((200, 5), np.float32)


@pytest.fixture
def inputs(tmp_path):
    (folder := tmp_path / "in/edges").mkdir(parents=True)
    for at in range(3):
        pq.write_table(EDGES.slice(300 * at, 300), folder / f"{at}.parquet")
    pyarrow.csv.write_csv(NODES, tmp_path / "in/nodes.csv")
    np.save(tmp_path / "in/x.npy", X)
    return {"edges": folder, "nodes": tmp_path / "in/nodes.csv", "x": tmp_path / "in/x.npy"}


def test_ray_tasks_write_the_same_store(inputs, build, local_ray):
    expected = build(**inputs, **OPTIONS).content()
    assert build(**inputs, **OPTIONS, use_ray=True, skip_bad_rows=True).content() == expected
    with pytest.raises(InputError, match=r"^\S+0.parquet, row \d+: 'src' is not in the node table"):
        build(inputs["edges"], nodes=NODES[:100], use_ray=True)


def test_only_large_builds_use_a_running_cluster(inputs, local_ray):
    def process(size):
        tasks = runner.start(None, size, [Location.of(inputs["x"])], Progress(False))
        return tasks.map("", lambda *_: os.getpid(), [0], None)

    assert process(runner.LARGE - 1) == [os.getpid()] != process(runner.LARGE)


def test_a_ray_dataset_keeps_its_order(inputs, build, local_ray):
    import ray

    expected = build(**inputs, **OPTIONS).content()

    def edges_of(block):
        [at] = block["id"]
        time.sleep(1.5 * (at == 0))  # so that it is overtaken
        return EDGES.slice(100 * at, 100)

    dataset = ray.data.range(9, override_num_blocks=9).map_batches(edges_of, batch_size=None)
    assert build(**inputs | {"edges": dataset}, **OPTIONS).content() == expected
    assert not dataset.context.execution_options.preserve_order


@pytest.mark.parametrize("use_ray", [False, True])
def test_s3_in_and_out(use_ray, inputs, build, s3, tmp_path, local_ray):  # noqa: F811
    remote, root = s3.filesystem, f"{s3.bucket}/{use_ray}"
    fs.copy_files(str(tmp_path / "in"), f"{root}/in", destination_filesystem=remote)
    given = {name: s3.uri(f"{use_ray}/in/{path.name}") for name, path in inputs.items()}
    out = s3.uri(f"{use_ray}/out")
    build_graph(out, given["edges"])
    with pytest.raises(StoreError, match="already exists"):
        build_graph(out, given["edges"])
    summary = build_graph(out, **given, **OPTIONS, overwrite=True, use_ray=use_ray)
    assert s3.secret not in str(summary)
    with pytest.raises(InputError, match="'class' is not a number"):
        paths = {"edges": f"{root}/in/edges", "nodes": f"{root}/in/nodes.csv", "x": "class"}
        build_graph(f"{root}/out", **paths, filesystem=remote, overwrite=True)

    prune_graph(out)
    (copy := tmp_path / "copy").mkdir()
    fs.copy_files(f"{root}/out", str(copy), source_filesystem=remote)
    assert Stored(copy).content() == build(**inputs, **OPTIONS).content()
    assert len([file for file in copy.rglob("*") if file.is_file()]) == 1 + 3
