"""Node classification: GraphSAGE on trimmed layers, under Ray Train.

The graph needs the node attributes x, y, train_mask and test_mask.
"""

from typing import Any

import generate
import harness
import torch
from sage import Sage, features
from torch.nn.functional import cross_entropy

import raysample


def work(config: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    args = config["args"]
    torch.manual_seed(args.seed)
    model = Sage(config["sizes"], args.dropout).to(harness.device())

    def predict(batch: Any) -> tuple[torch.Tensor, torch.Tensor]:
        labels = batch.y[: batch.batch_size].long().view(-1)
        return model(
            torch.dropout(features(batch.x), args.dropout, model.training), raysample.layers(batch)
        ), labels

    def summed_loss(batch: Any) -> tuple[torch.Tensor, int]:
        return cross_entropy(*predict(batch), reduction="sum"), batch.batch_size

    speed = harness.train_epochs(model, config["train"], summed_loss, args)

    right = seen = 0
    with torch.no_grad():
        for batch in raysample.train.prepare_loader(config["test"]):
            scores, labels = predict(batch)
            right, seen = right + int((scores.argmax(1) == labels).sum()), seen + len(labels)
    all_right, all_seen = harness.total(right, seen)
    return {"test_accuracy": all_right / max(all_seen, 1)} | speed, model.saved(args.fanouts)


def main() -> Any:
    args = harness.options(
        __doc__,
        epochs=40,
        batch_size=256,
        fanouts=[15, 10],
        hidden=128,
        dropout=0.5,
        learning_rate=0.005,
        weight_decay=0.01,
    ).parse_args()
    with harness.served(args.graph, generate.communities) as graph:
        if graph.schema.heterogeneous:
            raise ValueError("This job takes one type of node; train_relational.py takes tables")
        common = {"batch_size": args.batch_size, "attrs": ["x", "y"], "seed": args.seed}
        train = raysample.NeighborLoader(graph, args.fanouts, "train_mask", shuffle=True, **common)
        test = raysample.NeighborLoader(graph, args.fanouts, "test_mask", **common)
        labels = graph.column("y", graph.column("train_mask"))
        if not len(labels) or labels.min() < 0 or (labels != labels.long()).any():
            raise ValueError("'y' must hold a class from 0 on for each node in 'train_mask'")
        width = features(graph.column("x", [0])).size(1)
        sizes = [width, *[args.hidden] * (len(args.fanouts) - 1), int(labels.max()) + 1]
        return harness.run(work, {"train": train, "test": test, "sizes": sizes}, args)


if __name__ == "__main__":
    harness.finish(main())
