"""All checks, on the cluster that a job would use. Each has a deadline."""

import contextlib
import logging
import os
import secrets
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import ray

from raysample.doctor import machine
from raysample.doctor.findings import Finding, explain, without_secrets
from raysample.doctor.links import check_links
from raysample.doctor.machine import Machine
from raysample.doctor.store import check_store
from raysample.serving import cluster, nodes
from raysample.store import waiting

_JOIN_SECONDS, _MACHINE_SECONDS, _GPU_SECONDS = 15, 15, 45
_RAY_ADVICE = (
    "Run this on one of the cluster's nodes, as with `ray job submit -- raysample doctor`, with "
    "the cluster's token and its versions of Ray and Python. RAY_ADDRESS=local checks this machine."
)
_NODE_ADVICE = "Install raysample in the Python that runs Ray there, and see that node's Ray logs."


def examine(store: str | None = None) -> list[Finding]:
    """Check this process's software, each node, the links between them, and a store if given."""
    versions = machine.installed_versions()
    findings = [machine.check_supported(versions)]
    with contextlib.ExitStack() as stack:
        try:
            findings.append(Finding("ray", "ok", stack.enter_context(_connected())))
        except Exception as error:  # Ray has no common class for what can go wrong here
            findings.append(Finding("ray", "failed", explain(error), _RAY_ADVICE))
        else:
            findings += _check_cluster(versions, store)
    return without_secrets(findings, store)


@contextlib.contextmanager
def _connected() -> Iterator[str]:
    """Gives a description. A Ray of our own leaves neither logs nor a token behind."""
    if cluster.is_running():
        logging.disable(logging.WARNING)  # Ray remarks that it is not on the main thread
        try:
            waiting.within(_JOIN_SECONDS, "The cluster", cluster.connect)
        finally:
            logging.disable(logging.NOTSET)
        yield f"a running cluster of {len(nodes.alive())} node(s)"
        return
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    # Ray's sockets lie deep in that folder, and their paths may have about 100 bytes.
    with tempfile.TemporaryDirectory(prefix="", dir="/tmp", ignore_cleanup_errors=True) as folder:
        try:
            cluster.connect(_temp_dir=folder)
            yield "no cluster is running, so this is a local one"
        finally:
            ray.shutdown()


def _check_cluster(versions: Mapping[str, str], store: str | None) -> list[Finding]:
    living = nodes.alive()
    names, findings, machines = _names(living), [], {}
    with ThreadPoolExecutor(1) as beside:  # a GPU's check starts torch and may compile kernels
        gpus = beside.submit(_check_gpus, living, names)
        for node, answer in nodes.ask_each(names, Machine.this, _MACHINE_SECONDS).items():
            if isinstance(answer, Exception):
                found = [Finding("node", "failed", explain(answer), _NODE_ADVICE)]
            else:
                machines[node] = answer
                object_store = living[node]["Resources"].get("object_store_memory", 0)
                limits = machine.check_limits(answer, object_store)
                found = [machine.check_agreement(versions, answer), *limits]
            findings += [finding._replace(node=names[node]) for finding in found]
        if store is not None:
            findings += check_store(store, machines, names)
        findings += check_links({node: names[node] for node in machines})
        return findings + gpus.result()


def _names(living: Mapping[str, dict[str, Any]]) -> dict[str, str]:
    """Each node's address, with some of its id where several share one. They are sorted."""
    addresses = {id_: node["NodeManagerAddress"] for id_, node in living.items()}
    sharing = Counter(addresses.values())
    return {
        id_: address if sharing[address] == 1 else f"{address}/{id_[:6]}"
        for id_, address in sorted(addresses.items(), key=lambda item: item[1])
    }


def _check_this_nodes_gpus() -> list[Finding]:
    with warnings.catch_warnings(action="ignore"):  # those of torch and PyG, which this imports
        from raysample.doctor.gpus import check_gpus

        return check_gpus(int(cluster.node_resources()["GPU"]))


def _check_gpus(living: Mapping[str, dict[str, Any]], names: Mapping[str, str]) -> list[Finding]:
    with_gpus = [node for node in names if living[node]["Resources"].get("GPU")]
    if not with_gpus:
        return [Finding("gpus", "ok", "Ray counts none, so training takes CPUs")]
    findings = []
    answers = nodes.ask_each(with_gpus, _check_this_nodes_gpus, _GPU_SECONDS, apart=True)
    for node, found in answers.items():
        if isinstance(found, TimeoutError):
            advice = "A new install first compiles its kernels. Run this again."
            found = [Finding("gpus", "warning", explain(found), advice)]
        elif isinstance(found, Exception):
            found = [Finding("gpus", "failed", explain(found), _NODE_ADVICE)]
        findings += [finding._replace(node=names[node]) for finding in found]
    return findings
