"""A Ray that raysample starts listens on loopback only, and contacts nothing else.

It runs in a network namespace with a routable address and a default route that lead nowhere, so
that Ray's defaults would show as sockets, and as packets on that route.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.needs import need

NETWORK = """
ip link set lo up
ip link add out type veth peer name nowhere
ip link set out addrgenmode none; ip link set nowhere addrgenmode none
ip address add 192.0.2.2/24 dev out
ip link set out up; ip link set nowhere up
ip route add default via 192.0.2.1
exec "$@"
"""

WATCH = """
import json, subprocess, sys, time, psutil
hosts = set()
with subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE, text=True) as job:
    import threading
    lines = []
    reader = threading.Thread(target=lambda: lines.extend(job.stdout))
    reader.start()
    while job.poll() is None:
        hosts |= {own.laddr.ip for own in psutil.net_connections("tcp") if own.status == "LISTEN"}
        time.sleep(0.5)
    reader.join()
packets = psutil.net_io_counters(pernic=True)["out"].packets_sent
print(json.dumps([job.returncode, sorted(hosts), packets, lines]))
"""


def test_the_demo_keeps_to_this_machine(tmp_path):
    unshare = ["unshare", "--map-root-user", "--net"]
    works = (
        subprocess.run([*unshare, "ip", "link"], capture_output=True, check=False).returncode == 0
    )
    need(works, "network namespaces are not available")
    plain = {k: v for k, v in os.environ.items() if not k.startswith(("RAY_", "GLOO_"))}
    job = Path(__file__).parents[2] / "jobs/train_node.py"
    command = [
        *unshare,
        "sh",
        "-ec",
        NETWORK,
        "sh",
        sys.executable,
        "-c",
        WATCH,
        sys.executable,
        job,
    ]
    environment = plain | {"HOME": str(tmp_path), "RAY_ADDRESS": "local"}
    status, hosts, packets, lines = json.loads(subprocess.check_output(command, env=environment))
    assert status == 0 and packets == 0
    assert hosts and set(hosts) <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    result = json.loads(lines[-1])
    assert result["test_accuracy"] > 0.9 and result["batches_per_second"] > 0
    assert any("epoch" in line for line in lines[:-1])


def test_ray_data_gathers_no_usage_figures(local_ray):
    """It would ask for them at a Prometheus port."""
    from ray.data._internal.usage.collector import usage_collection_disabled

    assert usage_collection_disabled()
