"""A job that compares served batches with in-process ones, while it loses parts of its cluster."""

import json
import os
import re
import signal
import subprocess
import sys
import time
import urllib.request

import psutil
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

import raysample
from raysample.pipeline import tickets
from tests.graphs import frozen
from tests.serving.processes import kill_actor, soon


def loader(graph):
    return raysample.NeighborLoader(graph, [3, 3], range(400), batch_size=4, shuffle=True, seed=0)


def on(node, function):
    strategy = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
    return (
        ray.remote(function)
        .options(num_cpus=0, max_retries=0, scheduling_strategy=strategy)
        .remote()
    )


def kill_raylet():
    os.kill(os.getppid(), signal.SIGKILL)


def kill_other_workers():
    others = [own for own in psutil.Process().parent().children() if own.pid != os.getpid()]
    victims = [own for own in others if own.name().startswith(("ray::IDLE", "ray::Read"))]
    for victim in victims:
        victim.kill()
    return len(victims)


def in_background(script):
    """Not as a child of this worker, since Ray ends those along with it."""
    subprocess.run(["setsid", "--fork", "sh", "-c", script], check=True)


def stop_for(seconds, process):
    in_background(f"kill -STOP {process.pid}; sleep {seconds}; kill -CONT {process.pid}")


def stop_actor(seconds):
    """One of this node's, if it has any."""
    for process in psutil.Process().parent().children():
        if "Partition" in process.name():
            stop_for(seconds, process)
            return


def train(config):
    import torch.distributed as dist

    served, store = config
    own = raysample.train.prepare_loader(served)
    expected = raysample.train.prepare_loader(loader(raysample.open_graph(store)))
    result = ray.util.get_node_ip_address(), frozen(list(own)) == frozen(list(expected))
    dist.all_gather_object(both := [None, None], result)
    return both


def exported_metrics(nodes):
    """The names of our counters that Prometheus would find above 0 on the cluster's nodes."""
    direct, names = urllib.request.build_opener(urllib.request.ProxyHandler({})), set()
    direct.addheaders = [("Authorization", f"Bearer {os.environ['RAY_AUTH_TOKEN']}")]
    for node in nodes:
        url = f"http://{node['NodeManagerAddress']}:{node['MetricsExportPort']}/metrics"
        with direct.open(url) as page:
            text = page.read().decode()
        names |= set(re.findall(r"(?m)^ray_raysample_(\w+?)(?:_total)?\{.*\} [1-9]", text))
    return names


def survives(graph, local, fault):
    batches = []
    for batch in loader(graph):
        batches.append(frozen(batch))
        if len(batches) == 10:
            fault()
    return batches == frozen(list(loader(local)))


def main(store):
    local, graph = raysample.open_graph(store), raysample.serve_graph(store, cache_bytes=200_000)
    ranks = raysample.train.fit(train, (loader(graph), store), 2)
    nodes = sorted(ray.nodes(), key=lambda node: node["NodeManagerAddress"])
    tickets.BLOCK_STEPS = 3

    watched = loader(graph)
    soon(lambda: watched(range(400)) and len(exported_metrics(nodes)) == 4)
    metrics = sorted(exported_metrics(nodes))

    def kill_workers():
        assert sum(ray.get([on(node, kill_other_workers) for node in nodes]))

    def kill_node(number):
        ray.wait([on(nodes[number], kill_raylet)], timeout=1)

    equal = {
        "trainers": all(is_equal for _, is_equal in ranks),
        "actor": survives(graph, local, lambda: kill_actor(graph, 1)),
        "worker": survives(graph, local, kill_workers),
        "node": survives(graph, local, lambda: kill_node(2)),
    }
    homes = {home.node_id for own in graph.partitions._replicas for _, home in own}
    graph.close()
    with raysample.serve_graph(store, replicas=2, cache_bytes=0) as graph:
        began = time.monotonic()
        equal["stopped"] = survives(
            graph, local, lambda: ray.get(on(nodes[1], lambda: stop_actor(200)))
        )
        equal["stopped"] &= time.monotonic() - began < 100
        equal["replicas"] = survives(graph, local, lambda: kill_node(1))
    assert sum(node["Alive"] for node in ray.nodes()) < 3
    counts = {
        "metrics": metrics,
        "nodes_with_partitions": len(homes),
        "nodes_with_trainers": len(dict(ranks)),
    }
    print(json.dumps(counts | {"equal": equal}))


if __name__ == "__main__":
    main(sys.argv[1])
