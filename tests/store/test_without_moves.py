"""A file system that cannot move a file, as Azure Blob Storage without a hierarchical namespace."""

import fsspec
from pyarrow import ArrowNotImplementedError, fs

from raysample import append_graph, open_graph, write_graph
from tests.graphs import plain_graph


class Flat(fs.FSSpecHandler):
    def move(self, src, dest):
        raise ArrowNotImplementedError("Move() is not implemented")

    def open_output_stream(self, path, metadata):
        assert not path.endswith("graph/manifest.json"), "which would empty the published one"
        return super().open_output_stream(path, metadata)


def test_versions_are_published(tmp_path):
    files, path = fs.PyFileSystem(Flat(fsspec.filesystem("file"))), f"{tmp_path}/graph"
    write_graph(plain_graph(), path, filesystem=files)
    assert append_graph(path, plain_graph(4, 9), filesystem=files) == 2
    assert open_graph(path).num_nodes == 204 and not list(tmp_path.glob("graph/*/manifest.json"))
