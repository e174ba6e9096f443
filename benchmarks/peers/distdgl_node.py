"""DistDGL's server and trainer on one node of `cluster/local.sh`. The last line printed is JSON.

python -m benchmarks.peers.distdgl_node PARTS_FOLDER RANK SAMPLERS RATE...
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import dgl

from benchmarks import link

BATCHES = 60  # it keeps no cache, and works one batch ahead at most


def train(rates):
    graph = dgl.distributed.DistGraph("graph")
    book = graph.get_partition_book()
    loader = dgl.dataloading.DistNodeDataLoader(
        graph,
        book.partid2nids(book.partid),
        dgl.dataloading.NeighborSampler(link.FANOUTS[::-1]),  # DGL lists the last hop first
        batch_size=link.BATCH_SIZE,
        shuffle=True,
        drop_last=True,
    )

    def sizes():
        while True:
            for ids, _, blocks in loader:
                yield len(graph.ndata["x"][ids]), sum(block.num_edges() for block in blocks)

    batches, found = sizes(), {}
    link.measure(batches, 5, graph.barrier)
    for rate in rates:
        link.limit(rate)
        found[rate] = link.measure(batches, BATCHES, graph.barrier)
    link.limit(None)
    return found


def main(parts, rank, samplers, *rates):
    addresses = Path(tempfile.gettempdir()) / "addresses.txt"
    if os.environ.get("DGL_ROLE") == "server":
        dgl.distributed.initialize(str(addresses))  # which exits when the trainers have
    port = 30050 + 10 * int(samplers)  # an earlier run's may not be free yet
    addresses.write_text("".join(f"10.77.0.{n + 1} {port}\n" for n in range(link.NODES)))
    os.environ.update(
        DGL_DIST_MODE="distributed",
        DGL_ROLE="client",
        DGL_SERVER_ID=rank,
        DGL_NUM_SERVER="1",
        DGL_NUM_CLIENT=str(link.NODES * (1 + int(samplers))),
        DGL_NUM_SAMPLER=samplers,
        DGL_IP_CONFIG=str(addresses),
        DGL_GRAPH_FORMAT="csc",
        DGL_CONF_PATH=f"{parts}/graph.json",
    )
    with subprocess.Popen(
        sys.orig_argv, env=os.environ | {"DGL_ROLE": "server"}, stdout=sys.stderr
    ):
        dgl.distributed.initialize(str(addresses))
        found = train(rates)
        dgl.distributed.exit_client()
    print(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
