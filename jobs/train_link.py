"""Link prediction on a graph with edge times, under Ray Train.

It trains on the earlier events and tests on the later ones, each seen from its own time. Build the
graph with --undirected, so that both ends of an event see it as history.
"""

from typing import Any

import generate
import harness
import ranking
import temporal
import torch
from torch import Tensor
from torch.nn.functional import softplus

import raysample


def make_model(config: dict[str, Any]) -> temporal.TemporalSage:
    return temporal.TemporalSage(config["spec"])


def work(config: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    args, (src, _, dst) = config["args"], config["edge_type"]
    torch.manual_seed(args.seed)
    harness.start_from(config["init"], model := make_model(config))
    model.to(harness.device())

    def predict(batch: Any, amount: int) -> tuple[Any, Tensor, Tensor, Tensor]:
        """The typed batch, each source's query, its destinations' places, and their scores."""
        batch = temporal.typed(batch, model.spec)
        h = model(batch, batch[src].seed_time)
        negatives = batch[dst].dst_neg_index.view(len(batch[dst].dst_pos_index), amount)
        places = torch.cat([batch[dst].dst_pos_index[:, None], negatives], 1)
        queries = h[src][batch[src].src_index] / args.hidden**0.5
        return batch, queries, places, (queries[:, None] * h[dst][places]).sum(2)

    def summed_loss(batch: Any) -> tuple[Tensor, int]:
        batch, _, places, scores = predict(batch, args.negatives)
        real = batch[dst].neg_mask.view(len(places), args.negatives)
        negatives = (softplus(scores[:, 1:]) * real).sum() / args.negatives
        return softplus(-scores[:, 0]).sum() + negatives, len(places)

    speed = harness.train_epochs(model, config["train"], summed_loss, args)

    torch.set_grad_enabled(False)
    ids, rows = [], []
    for batch in raysample.train.prepare_loader(config["catalogue"]):
        store = temporal.typed(batch, model.spec)[dst]
        ids.append(store.input_id)
        rows.append(model(batch, store.seed_time)[dst])
    catalogue = harness.gathered(torch.cat(rows))[harness.gathered(torch.cat(ids)).argsort()]

    results = []
    for batch in raysample.train.prepare_loader(config["test"]):
        batch, queries, places, scores = predict(batch, args.test_negatives)
        results.append(
            ranking.Scored(
                src=batch[src].n_id[batch[src].src_index],
                ends=batch[dst].n_id[places],
                time=batch[src].seed_time,
                queries=queries,
                scores=scores,
                real=batch[dst].neg_mask.view(len(places), args.test_negatives),
            )
        )
    scored = [harness.gathered(torch.cat(field)) for field in zip(*results)]
    return speed | {"scored": scored, "catalogue": catalogue}, model.saved(args.fanouts)


def generated() -> Any:
    return generate.purchases(users=2000, items=400, events=50_000, kinds=5)


def main() -> Any:
    parser = harness.options(
        __doc__,
        epochs=3,
        batch_size=256,
        fanouts=[20],
        negatives=2,
        test_negatives=10,
        hidden=32,
        test_share=0.2,
        learning_rate=0.01,
        weight_decay=1e-5,
    )
    parser.add_argument(
        "--edge-type", help="the relation to predict; by default the first with times"
    )
    args = parser.parse_args()
    with harness.served(args, generated, time_attr="time") as graph:
        schema = graph.schema
        timed = [own for own in schema.edge_types if own.own_time and own.count]
        edge_type = schema.edge_type(args.edge_type) if args.edge_type else next(iter(timed), None)
        if edge_type is None or edge_type not in timed or not 0 < args.test_share < 1:
            raise ValueError("This job needs edges with times, and a --test-share between 0 and 1")
        key, (src, dst) = edge_type.key, schema.ends(edge_type.key)
        time = graph.column((key, next(n for n in schema.times.attrs if n in edge_type.columns)))
        split = time.kthvalue(int(len(time) * (1 - args.test_share)) + 1).values.item()
        spec = temporal.describe(graph, args.hidden, len(args.fanouts), True, split)

        common = {"temporal_strategy": "last", "attrs": temporal.attrs(spec), "seed": args.seed}
        common |= {"batch_size": args.batch_size}

        def links(times: tuple[Any, Any], amount: int, **more: Any) -> Any:
            labels = (key, times) if schema.heterogeneous else times
            negatives = {"mode": "triplet", "amount": amount}
            return raysample.LinkNeighborLoader(
                graph, args.fanouts, labels, neg_sampling=negatives, **common, **more
            )

        config = {
            "train": links((None, split), args.negatives, shuffle=True),
            "test": links((split, None), args.test_negatives),
            "catalogue": raysample.NeighborLoader(
                graph, args.fanouts, (dst.key, None), split, time_strict=True, **common
            ),
        }
        found = harness.run(
            work, make_model, graph, config | {"spec": spec, "edge_type": key}, args
        )
        # Only this process holds all events, and only now.
        history = ranking.History(
            graph.edge_index(key), time, split, (src.count, dst.count), src == dst
        )
        return history.judge(ranking.Scored(*found.pop("scored")), found.pop("catalogue")) | found


if __name__ == "__main__":
    harness.finish(main())
