"""The results as Markdown tables and a chart."""

from typing import Any

from benchmarks.link import RATES
from benchmarks.timing import ROOT

_MARK = "<!-- `make bench` writes what follows. -->\n"
_INTERFACES = {
    "sampler": "Sampler",
    "process": "In process",
    "ray": "Through Ray",
    "dataset": "`to_dataset`",
}
_CHARTED = ("uniform", "disjoint", "weighted", "temporal", "links", "4 edge types", "two views")


def row(work: str, peer: str, peer_ms: float, ours_ms: float, target: float = 0) -> dict[str, Any]:
    return {"work": work, "peer": peer, "peer_ms": peer_ms, "ours_ms": ours_ms, "target": target}


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _versus(ours: float, peer: float, target: float | None) -> str:
    verdict = f", {'meets' if peer / ours >= target else 'misses'} {target:g}x" if target else ""
    return f"{_rounded(ours)} (**{peer / ours:.1f}x**{verdict})"


def _table(*rows: list[str]) -> str:
    lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + "\n" if rows[1:] else ""


def _cell_row(cell: dict[str, Any]) -> list[str]:
    peer, ours = cell["peer"], cell["ours"]
    sizes = [
        f"{_rounded(own['nodes'] / 1e3)} + {_rounded(own['edges'] / 1e3)}"
        for own in (ours["process"], peer["loader"])
    ]
    found = {
        key: _versus(
            own["ms"],
            peer["sampler" if key == "sampler" else "loader"]["ms"],
            cell["targets"].get(key),
        )
        for key, own in ours.items()
    }
    peers = [_rounded(peer[key]["ms"]) if key in peer else "" for key in ("sampler", "loader")]
    sampler, *loaders = (found.get(key, "") for key in _INTERFACES)
    return [cell["name"], " / ".join(sizes), peers[0], sampler, peers[1], *loaders]


def _network_row(row: dict[str, Any]) -> list[str]:
    figures, peer, targets = row["figures"], row.get("peer"), row.get("targets", {})
    first = figures["1gbit"]
    megabytes = _rounded(first["bytes"] / 1e6)
    if peer:
        share, most = first["bytes"] / peer["1gbit"]["bytes"], targets.get("bytes")
        verdict = f", {'meets' if share <= most else 'misses'} {most:g}" if most else ""
        megabytes += f" (**{share:.2f}**{verdict})"
    times = {
        rate: _versus(one["ms"], peer[rate]["ms"], targets.get(rate))
        if peer
        else _rounded(one["ms"])
        for rate, one in figures.items()
    }
    size = f"{_rounded(first['nodes'] / 1e3)} + {_rounded(first['edges'] / 1e3)}"
    return [f"`{row['graph']}`", row["name"], size, megabytes, *(times.get(r, "") for r in RATES)]


def _limit_row(what: str, value: float, most: float | None, unit: str) -> list[str]:
    verdict = "" if most is None else f"{'meets' if value <= most else 'misses'} {most:g} {unit}"
    return [what, f"{_rounded(value)} {unit}".strip(), verdict.strip()]


def tables(found: dict[str, list[Any]]) -> str:
    sampler, *loaders = _INTERFACES.values()
    head = [
        "Case",
        "Thousands of nodes + edges: ours / peer's",
        "Peer's sampler",
        sampler,
        "Peer's loader",
        *loaders,
    ]
    rows = (
        [
            own["work"],
            own["peer"],
            _rounded(own["peer_ms"]),
            _versus(own["ours_ms"], own["peer_ms"], own["target"]),
        ]
        for own in found.get("rows", ())
    )
    limits = (_limit_row(*row) for row in found.get("limits", ()))
    return (
        _table(head, *map(_cell_row, found.get("cells", ())))
        + _table(["Work", "Peer", "Peer's time", "Ours"], *rows)
        + _table(
            ["Graph", "Four nodes", "Thousands of nodes + edges", "MB a batch", *RATES.values()],
            *map(_network_row, found.get("network", ())),
        )
        + _table(["Quantity", "Measured", "Limit"], *limits)
    )


def _chart(cells: list[dict[str, Any]]) -> str:
    """The speed-ups of the large batches with features."""
    large = [next(cell for cell in cells if cell["name"].startswith(name)) for name in _CHARTED]
    ratios = [
        [c["peer"]["loader"]["ms"] / c["ours"][key]["ms"] for key in ("process", "ray")]
        for c in large
    ]
    scale, colours, height = (
        430 / max(map(max, ratios)),
        ("#1f5fa8", "#e08a1e"),
        60 + 40 * len(large),
    )
    parts = [
        f'<rect width="620" height="{height}" fill="white"/>',
        '<text x="10" y="20" font-weight="bold">Large batches: times faster than the peer</text>',
        f'<text x="130" y="42" fill="{colours[0]}">■ in process</text>',
        f'<text x="240" y="42" fill="{colours[1]}">■ through actors and Ray Data</text>',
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


def publish(found: dict[str, list[Any]]) -> None:
    page = ROOT / "docs/benchmarks.md"
    page.write_text(
        page.read_text().partition(_MARK)[0] + _MARK + "\n" + tables(found).rstrip() + "\n"
    )
    (ROOT / "docs/speed.svg").write_text(_chart(found["cells"]))
