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


def make_model(config: dict[str, Any]) -> Sage:
    return Sage(config["sizes"], config["args"].dropout)


def work(config: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    args = config["args"]
    torch.manual_seed(args.seed)
    harness.start_from(config["init"], model := make_model(config))
    model.to(harness.device())

    def predict(batch: Any) -> tuple[torch.Tensor, torch.Tensor]:
        labels = batch.y[: batch.batch_size].view(-1)
        return model(
            torch.dropout(features(batch.x), args.dropout, model.training), raysample.layers(batch)
        ), labels

    def summed_loss(batch: Any) -> tuple[torch.Tensor, int]:
        scores, labels = predict(batch)
        return cross_entropy(scores, labels.long(), reduction="sum"), batch.batch_size

    speed = harness.train_epochs(model, config["train"], summed_loss, args)
    figures = harness.accuracy(map(predict, raysample.train.prepare_loader(config["test"])))
    return figures | speed, model.saved(args.fanouts)


def main() -> Any:
    parser = harness.options(
        __doc__,
        epochs=40,
        batch_size=256,
        fanouts=[15, 10],
        hidden=128,
        dropout=0.5,
        learning_rate=0.005,
        weight_decay=0.01,
    )
    args = parser.parse_args()
    if len(args.fanouts) == 1 and args.hidden != parser.get_default("hidden"):
        parser.error("--hidden needs two or more --fanouts: one layer has no hidden rows")
    with harness.served(args, generate.communities) as graph:
        if graph.schema.heterogeneous:
            raise ValueError("This job takes one type of node; train_relational.py takes tables")
        common = {"batch_size": args.batch_size, "attrs": ["x", "y"], "seed": args.seed}
        train = raysample.NeighborLoader(graph, args.fanouts, "train_mask", shuffle=True, **common)
        test = raysample.NeighborLoader(graph, args.fanouts, "test_mask", resample=False, **common)
        width = features(graph.column("x", [0])).size(1)
        sizes = [width, *[args.hidden] * (len(args.fanouts) - 1), harness.count_classes(graph)]
        return harness.run(
            work, make_model, graph, {"train": train, "test": test, "sizes": sizes}, args
        )


if __name__ == "__main__":
    harness.finish(main())
