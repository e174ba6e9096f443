"""Contrastive training on two augmented views, under Ray Train, and then a linear probe.

Only the probe reads labels. The graph needs x, y, train_mask and test_mask.
"""

from collections.abc import Iterator
from typing import Any

import generate
import harness
import torch
from sage import Sage, features
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

import raysample

VIEW = ["drop_edge:p=0.4", "random_mask:p=0.5"]


def make_encoder(config: dict[str, Any]) -> Sage:
    return Sage(config["sizes"], root=False)


def work(config: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    args = config["args"]
    torch.manual_seed(args.seed)
    encoder, linear = make_encoder(config), torch.nn.Linear
    harness.start_from(config["init"], encoder)
    head = torch.nn.Sequential(
        linear(args.hidden, args.hidden), torch.nn.ELU(), linear(args.hidden, args.hidden)
    )
    model = torch.nn.ModuleList([encoder, head]).to(harness.device())

    def summed_loss(views: Any) -> tuple[Tensor, int]:
        """Each node must pick itself out among the other view's nodes."""
        left, right = (
            normalize(head(encoder(features(blocks[0].srcdata["x"]), blocks)))
            for _, _, blocks in views
        )
        scores, own = left @ right.T / args.temperature, torch.arange(len(left), device=left.device)
        return cross_entropy(
            torch.cat([scores, scores.T]), own.repeat(2), reduction="sum"
        ), 2 * len(own)

    speed = harness.train_epochs(model, config["views"], summed_loss, args)

    @torch.no_grad()
    def embed(loader: Any) -> Iterator[tuple[Tensor, Tensor]]:
        for batch in raysample.train.prepare_loader(loader):
            rows = normalize(encoder(features(batch.x), raysample.layers(batch)))
            yield rows.cpu(), batch.y[: batch.batch_size].view(-1).cpu()

    train, train_y = (harness.gathered(torch.cat(own)) for own in zip(*embed(config["train"])))
    torch.manual_seed(args.seed)  # so that every worker fits the same probe
    probe = linear(args.hidden, config["classes"])
    optimizer = torch.optim.Adam(probe.parameters(), 0.05, weight_decay=1e-3)
    for _ in range(200):
        optimizer.zero_grad()
        cross_entropy(probe(train), train_y.long()).backward()
        optimizer.step()
    figures = harness.accuracy((probe(rows), labels) for rows, labels in embed(config["test"]))
    return figures | speed, encoder.saved(args.fanouts)


def main() -> Any:
    args = harness.options(
        __doc__,
        epochs=20,
        batch_size=512,
        fanouts=[10, 10],
        hidden=128,
        temperature=0.7,
        learning_rate=0.002,
        weight_decay=1e-5,
    ).parse_args()
    with harness.served(args, generate.communities) as graph:
        if graph.schema.heterogeneous:
            raise ValueError("This job takes one type of node")
        common = {"batch_size": args.batch_size, "seed": args.seed}
        config: dict[str, Any] = {
            name: raysample.NeighborLoader(
                graph, args.fanouts, f"{name}_mask", attrs=["x", "y"], resample=False, **common
            )
            for name in ("train", "test")
        }
        config["classes"] = harness.count_classes(graph)
        config["views"] = raysample.MultiViewLoader(
            graph,
            fanouts=args.fanouts[::-1],
            aug_types=[VIEW, VIEW],
            resample=True,
            shuffle=True,
            attrs=["x"],
            **common,
        )
        config["sizes"] = [
            features(graph.column("x", [0])).size(1),
            *[args.hidden] * len(args.fanouts),
        ]
        return harness.run(work, make_encoder, graph, config, args)


if __name__ == "__main__":
    harness.finish(main())
