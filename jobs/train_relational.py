"""Prediction on a database, from a table of (key, time, label) rows, under Ray Train.

Each row is seen from its own time: its sample holds no row of the database from after it. Labels
are 0 or 1. The graph comes from `raysample build --config`.
"""

from typing import Any

import duckdb
import generate
import harness
import numpy as np
import temporal
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

import raysample


def work(config: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    args, labels = config["args"], config["labels"].to(harness.device())
    torch.manual_seed(args.seed)
    gnn = temporal.TemporalSage(config["spec"])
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


def read_labels(path: str) -> dict[str, Any]:
    """The columns key, time and label of a CSV or Parquet file. Keys stay text."""
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    try:
        is_parquet = path.lower().endswith(".parquet")
        table = (
            database.read_parquet(path)
            if is_parquet
            else database.read_csv(path, dtype={"key": "text"})
        )
        columns = table.select("key::text AS key, time AS time, label::float AS label").fetchnumpy()
    except duckdb.Error as error:
        raise ValueError(f"{path} must have the columns key, time and label: {error}") from None
    for name, values in columns.items():
        if np.ma.is_masked(values):
            raise ValueError(
                f"Row {np.ma.getmaskarray(values).argmax() + 1} of {path} has no {name}"
            )
    return columns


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
    args = parser.parse_args()
    if (args.graph is None) != (args.labels is None):
        parser.error("--graph and --labels go together")
    with harness.served(args.graph, lambda: generate.shop()[0], time_attr="time") as graph:
        table = read_labels(args.labels) if args.labels else generate.shop()[1]
        time, labels = np.asarray(table["time"]), torch.tensor(table["label"], dtype=torch.float32)
        if (
            time.dtype.kind not in "iufM"
            or not len(labels)
            or ((labels != 0) & (labels != 1)).any()
        ):
            raise ValueError(
                "--labels needs rows, each with a date or number, and a label of 0 or 1"
            )
        time = time.astype("datetime64[ns]") if time.dtype.kind == "M" else time

        def bound(given: str | None, share: float) -> Any:
            return (
                np.sort(time)[int(share * len(time))] if given is None else time.dtype.type(given)
            )

        train_before, test_from = bound(args.train_before, 0.7), bound(args.test_from, 0.8)
        is_train, is_test = time < train_before, time >= test_from
        if args.test_before:
            is_test &= time < bound(args.test_before, 0)
        if not is_train.any() or not is_test.any() or (is_train & is_test).any():
            raise ValueError("The training rows must be some, and end before the test rows start")
        nodes = graph.node_ids(list(table["key"]), args.entity)
        known_by = np.asarray(train_before, time.dtype).item()
        spec = temporal.describe(graph, args.hidden, len(args.fanouts), False, known_by)

        def loader(rows: np.ndarray, shuffle: bool) -> Any:
            return raysample.NeighborLoader(
                graph,
                args.fanouts,
                input_nodes=(args.entity, nodes[rows]),
                input_time=time[rows],
                input_id=np.flatnonzero(rows),
                temporal_strategy="last",
                attrs=temporal.attrs(spec),
                batch_size=args.batch_size,
                shuffle=shuffle,
                seed=args.seed,
            )

        loaders = {"train": loader(is_train, True), "test": loader(is_test, False)}
        return harness.run(work, loaders | {"labels": labels, "spec": spec}, args)


if __name__ == "__main__":
    harness.finish(main())
