"""Prediction on a database, from a table of (key, time, label) rows, under Ray Train.

Each row is seen from its own time: its sample holds no row of the database from after it. Labels
are 0 or 1. The graph comes from `raysample build --config`.
"""

import argparse
import tempfile
from typing import Any

import generate
import harness
import numpy as np
import temporal
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

import raysample
from raysample.store.times import checked

# The options to which the messages about a file refer.
READING: dict[str, dict[str, Any]] = {
    "time_format": {},
    "skip_lines": {"type": int},
    "header": {"action": argparse.BooleanOptionalAction},
    "delimiter": {},
    "comments": {},
    "quotes": {"action": argparse.BooleanOptionalAction},
    "encoding": {},
    "decimal": {},
    "skip_bad_rows": {"action": "store_true"},
}


def make_gnn(config: dict[str, Any]) -> temporal.TemporalSage:
    return temporal.TemporalSage(config["spec"])


def work(config: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    args, labels = config["args"], config["labels"].to(harness.device())
    torch.manual_seed(args.seed)
    harness.start_from(config["init"], gnn := make_gnn(config))
    head = torch.nn.Sequential(
        torch.nn.ReLU(), torch.nn.Dropout(0.2), torch.nn.Linear(args.hidden, 1)
    )
    model = torch.nn.ModuleList([gnn, head]).to(harness.device())

    def predict(batch: Any) -> tuple[Tensor, Tensor]:
        seeds = temporal.typed(batch, gnn.spec)[args.entity]
        return head(gnn(batch, seeds.seed_time)[args.entity]).view(-1), labels[seeds.input_id]

    def summed_loss(batch: Any) -> tuple[Tensor, int]:
        scores, truth = predict(batch)
        return binary_cross_entropy_with_logits(scores, truth, reduction="sum"), len(truth)

    speed = harness.train_epochs(model, config["train"], summed_loss, args)
    with torch.no_grad():
        results = [predict(batch) for batch in raysample.train.prepare_loader(config["test"])]
    scores, truth = (harness.gathered(torch.cat(own)) for own in zip(*results))
    figures = {"test_auroc": harness.auc(scores, truth), "test_rows": len(truth)}
    return figures | speed, gnn.saved(args.fanouts) | {"head": head.cpu().state_dict()}


def read_labels(path: str, **reading: Any) -> dict[str, Any]:
    """The columns key, time and label, read as `raysample build` reads edges: a row is an edge from
    its key to its label, and edges keep the rows' order."""
    ends = {"src": "key", "dst": "label", "src_type": "key", "dst_type": "label"}
    with tempfile.TemporaryDirectory() as folder:
        options: dict[str, Any] = ends | reading | {"time": "time", "edge_attr": "label"}
        raysample.build_graph(f"{folder}/labels", path, use_ray=False, **options)
        with raysample.open_graph(f"{folder}/labels") as rows:
            time, times = rows.column("time").numpy(), rows.schema.times
            if times and times.kind == "float":  # so that the loader knows how coarse they are
                time = time.astype(times.float_dtype)
            return {
                "key": rows.node_keys(rows.edge_index()[0], "key"),
                "time": time.view("datetime64[ns]") if times and times.kind == "datetime" else time,
                "label": rows.column("edge_attr").numpy()[:, 0],
            }


def main() -> Any:
    parser = harness.options(
        __doc__,
        epochs=10,
        batch_size=128,
        fanouts=[32, 4],
        hidden=32,
        learning_rate=0.005,
        weight_decay=1e-4,
    )
    parser.add_argument("--labels", help="a CSV or Parquet file with the columns key, time, label")
    parser.add_argument("--entity", default="customer", help="the node type of the keys")
    parser.add_argument("--train-before", help="a date or number; by default 70%% of the rows")
    parser.add_argument("--test-from", help="by default the last 20%% of the rows")
    parser.add_argument("--test-before")
    group = parser.add_argument_group("how to read --labels, as in `raysample build`")
    for name, kind in READING.items():
        group.add_argument(f"--{name.replace('_', '-')}", **kind)
    args = parser.parse_args()
    if (args.graph is None) != (args.labels is None):
        parser.error("--graph and --labels go together")
    for name in READING:
        if args.labels is None and getattr(args, name) != parser.get_default(name):
            parser.error(f"--{name.replace('_', '-')} says how to read --labels, which is missing")
    with harness.served(args, lambda: generate.shop()[0], time_attr="time") as graph:
        reading = {name: getattr(args, name) for name in READING}
        table = read_labels(args.labels, **reading) if args.labels else generate.shop()[1]
        time, labels = np.asarray(table["time"]), torch.tensor(table["label"], dtype=torch.float32)
        if len(bad := ((labels != 0) & (labels != 1)).nonzero()):
            raise ValueError(f"Row {int(bad[0]) + 1} of --labels needs a label of 0 or 1")

        def bound(given: str | None, share: float) -> Any:
            if given is None:
                return np.sort(time)[int(share * len(time))]
            return checked(time.dtype.type(given), given)

        train_before, test_from = bound(args.train_before, 0.7), bound(args.test_from, 0.8)
        is_train, is_test = time < train_before, time >= test_from
        if args.test_before:
            is_test &= time < bound(args.test_before, 0)
        if not is_train.any() or not is_test.any() or (is_train & is_test).any():
            raise ValueError("The training rows must be some, and end before the test rows start")
        nodes = graph.node_ids(list(table["key"]), args.entity)
        known_by = np.asarray(train_before, time.dtype).item()
        spec = temporal.describe(graph, args.hidden, len(args.fanouts), False, known_by)

        def loader(rows: np.ndarray, training: bool) -> Any:
            return raysample.NeighborLoader(
                graph,
                args.fanouts,
                input_nodes=(args.entity, nodes[rows]),
                input_time=time[rows],
                input_id=np.flatnonzero(rows),
                temporal_strategy="last",
                attrs=temporal.attrs(spec),
                batch_size=args.batch_size,
                shuffle=training,
                resample=training,
                seed=args.seed,
            )

        loaders = {"train": loader(is_train, True), "test": loader(is_test, False)}
        return harness.run(work, make_gnn, graph, loaders | {"labels": labels, "spec": spec}, args)


if __name__ == "__main__":
    harness.finish(main())
