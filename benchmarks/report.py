"""The results as Markdown tables and a chart."""

from collections.abc import Callable
from typing import Any

from benchmarks.link import RATES
from benchmarks.timing import ROOT

_USUAL_TARGET, _KEPT_THROUGH_RAY = 3, 0.7
_PEER_MARKS = {"pyg": "", "graphbolt": " (GraphBolt)", "dgl": " (DGL)"}
_INTERFACES = {
    "sampler": "Sampler",
    "process": "In process",
    "ray": "Through Ray",
    "dataset": "`to_dataset`",
}
_CHARTED = ("uniform", "disjoint", "weighted", "temporal", "links", "4 edge types", "two views")
_SUMMARIZED = {
    "Large batches": "uniform, 1024",
    "Small batches": "uniform, 128",
    "By time": "temporal, 1024",
    "By weight": "weighted, 1024",
    "Links with negatives": "links, 1024",
    "Four edge types": "4 edge types, 1024",
    "Cora": "uniform on cora",
}


def row(work: str, peer: str, peer_ms: float, ours_ms: float, target: float = 0) -> dict[str, Any]:
    return {"work": work, "peer": peer, "peer_ms": peer_ms, "ours_ms": ours_ms, "target": target}


def cell(
    name: str, peer: dict[str, Any], ours: dict[str, Any], targets: dict[str, float]
) -> dict[str, Any]:
    """Without a target of its own, an interface has the usual one, and Ray must also keep most of
    the speed-up in process."""
    in_process = peer["loader"]["ms"] / ours["process"]["ms"]
    through_ray = max(_USUAL_TARGET, round(_KEPT_THROUGH_RAY * in_process, 1))
    usual = {"sampler": _USUAL_TARGET, "process": _USUAL_TARGET, "ray": through_ray}
    targets = usual | targets
    return {
        "name": name,
        "peer": peer,
        "ours": ours,
        "targets": targets | {"dataset": targets["ray"]},
    }


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _verdict(is_met: bool) -> str:
    return "meets" if is_met else "misses"


def _versus(ours: float, peer: float, target: float | None) -> str:
    verdict = f", {_verdict(peer / ours >= target)} {target:g}x" if target else ""
    return f"{_rounded(ours)} (**{peer / ours:.1f}x**{verdict})"


def _table(*rows: list[str]) -> str:
    lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + "\n" if rows[1:] else ""


def _size(timing: dict[str, float]) -> str:
    return f"{_rounded(timing['nodes'] / 1e3)} + {_rounded(timing['edges'] / 1e3)}"


def _peer_of(cell: dict[str, Any], interface: str) -> dict[str, Any]:
    return cell["peer"]["sampler" if interface == "sampler" else "loader"]


def _speed_up(cell: dict[str, Any], interface: str) -> float:
    return _peer_of(cell, interface)["ms"] / cell["ours"][interface]["ms"]


def _cell_row(cell: dict[str, Any], with_targets: bool) -> list[str]:
    peer, ours, targets = cell["peer"], cell["ours"], cell["targets"] if with_targets else {}
    found = {
        interface: _versus(timing["ms"], _peer_of(cell, interface)["ms"], targets.get(interface))
        for interface, timing in ours.items()
    }
    peer_sampler, peer_loader = (
        _rounded(peer[role]["ms"]) + _PEER_MARKS[peer[role]["peer"]] if role in peer else ""
        for role in ("sampler", "loader")
    )
    sampler, *loaders = (found.get(interface, "") for interface in _INTERFACES)
    sizes = f"{_size(ours['process'])} / {_size(peer['loader'])}"
    return [cell["name"], sizes, peer_sampler, sampler, peer_loader, *loaders]


def _work_row(row: dict[str, Any], with_targets: bool) -> list[str]:
    ours = _versus(row["ours_ms"], row["peer_ms"], row["target"] if with_targets else None)
    return [row["work"], row["peer"], _rounded(row["peer_ms"]), ours]


def _network_row(row: dict[str, Any], with_targets: bool) -> list[str]:
    figures, peer = row["figures"], row.get("peer")
    first, targets = figures["1gbit"], row.get("targets", {}) if with_targets else {}
    megabytes = _rounded(first["bytes"] / 1e6)
    if peer:
        share, most = first["bytes"] / peer["1gbit"]["bytes"], targets.get("bytes")
        verdict = f", {_verdict(share <= most)} {most:g}" if most else ""
        megabytes += f" (**{share:.2f}**{verdict})"
    times = {
        rate: _versus(one["ms"], peer[rate]["ms"], targets.get(rate))
        if peer
        else _rounded(one["ms"])
        for rate, one in figures.items()
    }
    return [
        f"`{row['graph']}`",
        row["name"],
        _size(first),
        megabytes,
        *(times.get(r, "") for r in RATES),
    ]


def _limit_row(row: list[Any], with_targets: bool) -> list[str]:
    what, value, most, unit = row
    verdict = f", {_verdict(value <= most)} {most:g}" if with_targets and most is not None else ""
    return [what, f"{_rounded(value)} {unit}".strip() + verdict]


def tables(found: dict[str, list[Any]], with_targets: bool = False) -> str:
    sampler, *loaders = _INTERFACES.values()
    sizes = "Thousands of nodes + edges"
    peers = "Peer's sampler", sampler, "Peer's loader"
    forms: dict[str, tuple[list[str], Callable[[Any, bool], list[str]]]] = {
        "cells": (["Case", f"{sizes}: ours / peer's", *peers, *loaders], _cell_row),
        "rows": (["Work", "Peer", "Peer's time", "Ours"], _work_row),
        "network": (["Graph", "Four nodes", sizes, "MB a batch", *RATES.values()], _network_row),
        "limits": (["Quantity", "Measured"], _limit_row),
    }
    return "".join(
        _table(head, *(line(row, with_targets) for row in found.get(kind, ())))
        for kind, (head, line) in forms.items()
    )


def _summary(cells: list[dict[str, Any]]) -> str:
    """The speed-ups of the most usual cases."""
    interfaces = "sampler", "process", "ray"
    rows = []
    for label, start in _SUMMARIZED.items():
        cell = next(cell for cell in cells if cell["name"].startswith(start))
        ratios = (f"{_speed_up(cell, i):.1f}x" if i in cell["ours"] else "" for i in interfaces)
        rows.append([label, *ratios])
    return _table(["Times faster than the peer", *map(_INTERFACES.get, interfaces)], *rows)


def _chart(cells: list[dict[str, Any]]) -> str:
    """The speed-ups of the large batches with features."""
    large = [next(cell for cell in cells if cell["name"].startswith(name)) for name in _CHARTED]
    ratios = [[_speed_up(cell, "process"), _speed_up(cell, "ray")] for cell in large]
    scale, colours, height = (
        430 / max(map(max, ratios)),
        ("#1f5fa8", "#e08a1e"),
        60 + 40 * len(large),
    )
    parts = [
        f'<rect width="620" height="{height}" fill="white"/>',
        '<text x="10" y="20" font-weight="bold">Large batches: times faster than the peer</text>',
        f'<text x="130" y="42" fill="{colours[0]}">■ in process</text>',
        f'<text x="240" y="42" fill="{colours[1]}">■ served, through Ray Data</text>',
    ]
    for line, (name, own) in enumerate(zip(_CHARTED, ratios)):
        parts.append(f'<text x="122" y="{75 + 40 * line}" text-anchor="end">{name}</text>')
        for y, ratio, colour in zip((55 + 40 * line, 71 + 40 * line), own, colours):
            parts.append(
                f'<rect x="130" y="{y}" width="{ratio * scale:.0f}" height="14" fill="{colour}"/>'
            )
            parts.append(f'<text x="{135 + ratio * scale:.0f}" y="{y + 12}">{ratio:.1f}x</text>')
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="620" height="{height}"'
    head += ' font-family="sans-serif" font-size="13">'
    return "\n".join([head, *parts, "</svg>\n"])


def _replace(section: str, text: str) -> None:
    """What stands between a section's marks on the page."""
    page = ROOT / "docs/benchmarks.md"
    before, start, rest = page.read_text().partition(f"<!-- `make bench` writes: {section} -->\n")
    _, end, after = rest.partition("<!-- end -->\n")
    page.write_text(f"{before}{start}\n{text}{end}{after}")


def publish(section: str, found: dict[str, list[Any]]) -> None:
    _replace(section, tables(found))
    if found["cells"]:
        _replace("summary", _summary(found["cells"]))
        (ROOT / "docs/speed.svg").write_text(_chart(found["cells"]))
