"""A job for the cluster of `cluster/local.sh`: `doctor`'s output there, in several conditions."""

import json
import subprocess
import sys
import time
from pathlib import Path

import ray

from raysample.serving import nodes
from tests.graphs import plain_graph, stored


def doctor(*arguments):
    command, began = (
        [sys.executable, "-m", "raysample", "doctor", "--json", *arguments],
        time.time(),
    )
    done = subprocess.run(command, stdout=subprocess.PIPE)
    return json.loads(done.stdout) | {"exit": done.returncode, "seconds": time.time() - began}


def main(folder):
    shared = stored(plain_graph(20_000), folder)
    found = {"sound": doctor(shared), "on one disk": doctor(stored(plain_graph(), Path("/mnt")))}
    ray.init()
    nearly_all = [{"memory": node["Resources"]["memory"] - 1000} for node in nodes.alive().values()]
    group = ray.util.placement_group(nearly_all, "STRICT_SPREAD")
    assert group.wait(30)
    found["no room"] = doctor(shared)
    ray.util.remove_placement_group(group)
    limit = "tc qdisc add dev eth0 root tbf rate 100mbit burst 64kb latency 50ms"  # on this node
    subprocess.run(limit.split(), check=True)
    found["slow link"] = doctor()
    (folder / "found").write_text(json.dumps(found))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
