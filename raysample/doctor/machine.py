"""A node's software and limits."""

import platform
import resource
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import ray
from packaging.requirements import Requirement
from rich.filesize import decimal

from raysample.doctor.findings import Finding

_PACKAGES = ("raysample", "ray", "torch", "torch-geometric")
_MISSING = "missing"
_SHARED_MEMORY = Path("/dev/shm")
_LEAST_DISK = 10**9
_FULLEST_DISK = 0.95  # beyond which Ray spills no object
_LEAST_OPEN_FILES = 8192


class Machine(NamedTuple):
    versions: dict[str, str]
    system: str
    shared_memory: int | None  # its size, on a system that has the folder
    scratch: str  # the folder for copies of partitions
    disk_free: int
    disk_size: int
    open_files: int

    @classmethod
    def this(cls) -> Machine:
        """It imports no torch, which takes seconds."""
        disk = shutil.disk_usage(scratch := tempfile.gettempdir())
        return cls(
            installed_versions(),
            platform.platform(),
            shutil.disk_usage(_SHARED_MEMORY).total if _SHARED_MEMORY.is_dir() else None,
            scratch,
            disk.free,
            disk.total,
            resource.getrlimit(resource.RLIMIT_NOFILE)[0],
        )


def installed_versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in _PACKAGES:
        try:
            found[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            found[name] = _MISSING
    return found | {"ray": ray.__version__}


def check_supported(versions: Mapping[str, str]) -> Finding:
    """Against what raysample's own metadata requires."""
    listed = ", ".join(f"{name} {version}" for name, version in versions.items())
    unmet = [
        f"{need.name}{need.specifier}"
        for need in map(Requirement, metadata.requires("raysample") or ())
        if (found := versions.get(need.name))
        and (found == _MISSING or not need.specifier.contains(found, prereleases=True))
    ]
    if unmet:
        return Finding("versions", "failed", listed, f"Install {' and '.join(unmet)}.")
    return Finding("versions", "ok", listed)


def check_agreement(ours: Mapping[str, str], machine: Machine) -> Finding:
    """Builds of one release for different hardware, such as torch's "+cpu", work together."""
    differing = [
        f"{name} {theirs}, not {ours[name]}"
        for name, theirs in machine.versions.items()
        if theirs.split("+")[0] != ours[name].split("+")[0]
    ]
    if differing:
        advice = "Run every node from one image or environment."
        return Finding("versions", "failed", "; ".join(differing), advice)
    return Finding("versions", "ok", f"the same, on {machine.system}")


def check_limits(machine: Machine, object_store: float) -> Iterator[Finding]:
    if (size := machine.shared_memory) is not None:
        detail = f"{decimal(size)}, for an object store of {decimal(int(object_store))}"
        advice = "Ray keeps its objects on disk instead. Enlarge /dev/shm, as with --shm-size."
        yield _judged("shared memory", size >= object_store, detail, advice)
    needed = max(_LEAST_DISK, (1 - _FULLEST_DISK) * machine.disk_size)
    detail = (
        f"{decimal(machine.disk_free)} of {decimal(machine.disk_size)} free in {machine.scratch}"
    )
    advice = "Ray spills nothing to a disk that is 95% full. Make room, or set TMPDIR for Ray."
    yield _judged("disk", machine.disk_free >= needed, detail, advice)
    is_enough = (
        machine.open_files == resource.RLIM_INFINITY or machine.open_files >= _LEAST_OPEN_FILES
    )
    advice = "Run `ulimit -n 65536` before Ray starts."
    yield _judged("open files", is_enough, f"at most {machine.open_files}", advice)


def _judged(check: str, is_enough: bool, detail: str, advice: str) -> Finding:
    """Small jobs run all the same, so a shortage is only a warning."""
    return Finding(check, "ok", detail) if is_enough else Finding(check, "warning", detail, advice)
