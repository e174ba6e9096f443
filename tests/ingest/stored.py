"""A store's content as whole arrays, read from its partitions without torch."""

import numpy as np

from raysample.ingest.options import build_graph
from raysample.store.location import Location
from raysample.store.manifest import read_manifest
from raysample.store.partition import unpack_values, visitor
from raysample.store.runs import runs
from raysample.store.schema import ARROW


class Stored:
    def __init__(self, path, summary=None):
        store = Location.of(path)
        manifest = read_manifest(store)
        self.schema, self.summary = manifest.schema, summary
        self.parts = list(map(visitor(store, manifest), range(len(manifest.partitions))))

    def _whole(self, table, array, is_arrow=False):
        found = [part.array(array) for part in self.parts]
        found = [np.array(unpack_values(a).to_pylist(), object) if is_arrow else a for a in found]
        whole = np.empty((table.count, *found[0].shape[1:]), found[0].dtype)
        for index, own in enumerate(found):
            whole[index :: len(found)] = own
        return whole

    def keys(self, node_type=None):
        own = self.schema.node_type(node_type)
        if own.key_column is None:
            return list(range(own.count))
        return self._whole(own, f"{own.id}/keys", own.key_column.dtype == ARROW).tolist()

    def node(self, name, node_type=None):
        own = self.schema.node_type(node_type)
        return self._whole(own, own.column_array(name))

    def edge(self, name, edge_type=None):
        own = self.schema.edge_type(edge_type)
        return self._whole(own, own.column_array(name))

    def sampled(self, field, edge_type=None):
        """`src`, `dst` or `time` as the sampler sees them, by edge id."""
        own = self.schema.edge_type(edge_type)
        lists = [
            {"id": run.ids, "src": run.src, "dst": run.dst, "time": run.get("time")}
            for part in self.parts
            for run in runs(part, own)
        ]
        ids, values = (np.concatenate([one[k] for one in lists]) for k in ("id", field))
        assert np.array_equal(np.sort(ids), np.arange(own.count))
        return values[np.argsort(ids)]

    def pairs(self, edge_type=None):
        """The keys at the ends of each edge, by edge id."""
        src_type, _, dst_type = self.schema.edge_type(edge_type).key
        src, dst = self.keys(src_type), self.keys(dst_type)
        ends = zip(self.sampled("src", edge_type), self.sampled("dst", edge_type))
        return [(src[s], dst[d]) for s, d in ends]

    def remarks(self):
        return {r.text: r for origin in self.schema.origins for r in origin.remarks}

    def content(self):
        """Every stored byte."""
        return [{name: part.array(name).tobytes() for name in part.stored} for part in self.parts]


def built(path, *args, **options):
    return Stored(path, build_graph(path, *args, **{"overwrite": True} | options))
