"""What a person does from outside the cluster: build a store on S3, and submit two jobs."""

import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import raysample
from tests.s3 import s3_server


def submit(*command):
    """The job's line of JSON."""
    ray = ["ray", "job", "submit", "--runtime-env", "cluster/runtime-env.yaml", "--", "python"]
    done = subprocess.run([*ray, *command], stdout=subprocess.PIPE, text=True)
    print(done.stdout)
    done.check_returncode()
    return next(line for line in reversed(done.stdout.splitlines()) if line.startswith("{"))


def main(data, out):
    try:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            "http://10.77.0.1:8265/api/jobs/"
        )
    except urllib.error.HTTPError as error:
        (out / "unauthenticated").write_text(str(error.code))
    with s3_server(out, "10.77.0.254") as s3:
        columns = {"x": "features", "y": "label", "split": "split"}
        files = {"edges": data / "cora/edges.csv", "nodes": data / "cora/nodes.parquet"}
        raysample.build_graph(store := s3.uri("cora"), **files, **columns, num_partitions=4)
        (out / "trained").write_text(submit("train_node.py", "--graph", store, "--workers", "2"))
        (out / "faults").write_text(submit("-m", "tests.cluster.faults", store))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
