"""Link prediction on a graph with edge times, under Ray Train.

It trains on the earlier events, then validates and tests on the later ones, each seen from its own
time. Build the graph with --undirected, so that both ends of an event see it as history.
"""

import argparse
from typing import Any

import generate
import harness
import ranking
import temporal
import torch
from pair_history import PairHistory, PairScore
from torch import Tensor
from torch.nn.functional import softplus

import raysample


def make_gnn(config: dict[str, Any]) -> temporal.TemporalSage:
    return temporal.TemporalSage(config["spec"])


def work(config: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    args, (src, _, dst), history = config["args"], config["edge_type"], config["history"]
    torch.manual_seed(args.seed)
    harness.start_from(config["init"], gnn := make_gnn(config))
    model: torch.nn.Module = gnn
    if history.width:
        model = torch.nn.ModuleList([gnn, pair_score := PairScore(history.width, args.hidden)])
        if config["init"] and "pair_score" in config["init"]:
            pair_score.load_state_dict(config["init"]["pair_score"])
    model.to(harness.device())

    def predict(batch: Any, amount: int) -> ranking.Scored:
        batch = temporal.typed(batch, gnn.spec)
        sources, destinations, now = batch[src], batch[dst], batch[src].seed_time
        h, shape = gnn(batch, now), (len(now), amount)
        places = [destinations.dst_pos_index[:, None], destinations.dst_neg_index.view(shape)]
        ids, ends = sources.n_id[sources.src_index], destinations.n_id[torch.cat(places, 1)]
        queries = h[src][sources.src_index] / args.hidden**0.5
        scores = (queries[:, None] * h[dst][torch.cat(places, 1)]).sum(2)
        if history.width:
            counts = history.counts(ids.cpu(), ends.cpu(), now.cpu(), gnn.spec["span"])
            scores = scores + pair_score(counts.to(scores.device))
        return ranking.Scored(ids, ends, now, queries, scores, destinations.neg_mask.view(shape))

    def summed_loss(batch: Any) -> tuple[Tensor, int]:
        *_, scores, real = predict(batch, args.negatives)
        negatives = (softplus(scores[:, 1:]) * real).sum() / args.negatives
        return softplus(-scores[:, 0]).sum() + negatives, len(scores)

    def scored(loader: Any) -> ranking.Scored:
        share = raysample.train.prepare_loader(loader)
        results = [predict(batch, args.test_negatives) for batch in share]
        return ranking.Scored(*(harness.gathered(torch.cat(field)) for field in zip(*results)))

    def embedded(loader: Any) -> Tensor:
        ids, rows = [], []
        for batch in raysample.train.prepare_loader(loader):
            store = temporal.typed(batch, gnn.spec)[dst]
            ids.append(store.input_id)
            rows.append(gnn(batch, store.seed_time)[dst])
        return harness.gathered(torch.cat(rows))[harness.gathered(torch.cat(ids)).argsort()]

    speed = harness.train_epochs(model, config["train"], summed_loss, args)
    with torch.no_grad():
        periods = {
            name: ranking.Period(start, scored(random), scored(historical), embedded(catalogue))
            for name, (start, random, historical, catalogue) in config["periods"].items()
        }
    saved = gnn.saved(args.fanouts)
    if history.width:
        saved["pair_score"] = pair_score.cpu().state_dict()
    return speed | {"periods": periods}, saved


def generated() -> Any:
    return generate.purchases(users=2000, items=400, events=50_000, kinds=5)


def arguments() -> argparse.Namespace:
    parser = harness.options(
        __doc__,
        epochs=3,
        batch_size=256,
        fanouts=[20],
        negatives=2,
        test_negatives=10,
        hidden=32,
        test_share=0.2,
        val_share=0.1,
        learning_rate=0.01,
        weight_decay=1e-5,
    )
    parser.add_argument(
        "--edge-type", help="the relation to predict; by default the first with times"
    )
    parser.add_argument(
        "--historical",
        type=float,
        default=0.05,
        help="the share of the training negatives that are earlier destinations; default: 0.05",
    )
    parser.add_argument(
        "--pair-history",
        type=int,
        default=4096,
        help="among how many of a source's last events to find a pair's own; default: 4096",
    )
    args = parser.parse_args()
    if not (args.test_share > 0 and 0 <= args.val_share < 1 - args.test_share):
        parser.error("--test-share must be above 0, and with --val-share leave events to train on")
    return args


def main() -> Any:
    args = arguments()
    with harness.served(args, generated, time_attr="time") as graph:
        schema = graph.schema
        timed = [table for table in schema.edge_types if table.own_time and table.count]
        edge_type = schema.edge_type(args.edge_type) if args.edge_type else next(iter(timed), None)
        if edge_type is None or edge_type not in timed:
            raise ValueError("This job needs edges with times")
        key, (src, dst) = edge_type.key, schema.ends(edge_type.key)
        time = graph.column((key, temporal.time_of(schema, edge_type)))
        val_start, test_start = (
            time.kthvalue(int(len(time) * (1 - later)) + 1).values.item()
            for later in (args.val_share + args.test_share, args.test_share)
        )
        spec = temporal.describe(graph, args.hidden, len(args.fanouts), True, val_start)

        common = {"temporal_strategy": "last", "attrs": temporal.attrs(spec), "seed": args.seed}
        common |= {"batch_size": args.batch_size}

        def links(times: tuple[Any, Any], amount: int, historical: float, **more: Any) -> Any:
            labels = (key, times) if schema.heterogeneous else times
            negatives = {"mode": "triplet", "amount": amount, "historical": historical}
            return raysample.LinkNeighborLoader(
                graph, args.fanouts, labels, neg_sampling=negatives, **common, **more
            )

        def period(start: Any, stop: Any) -> tuple[Any, ...]:
            """What a `ranking.Period` is made from."""
            random, historical = (
                links((start, stop), args.test_negatives, share, resample=False)
                for share in (0, 0.5)
            )
            catalogue = raysample.NeighborLoader(
                graph,
                args.fanouts,
                (dst.key, None),
                start,
                time_strict=True,
                resample=False,
                **common,
            )
            return start, random, historical, catalogue

        periods = {"val": period(val_start, test_start)} if val_start < test_start else {}
        config = {
            "train": links((None, val_start), args.negatives, args.historical, shuffle=True),
            "periods": periods | {"test": period(test_start, None)},
            "history": PairHistory(graph, key, args.pair_history),
            "spec": spec,
            "edge_type": key,
        }
        found = harness.run(work, make_gnn, graph, config, args)
        # Only this process holds all events, and only now.
        events = ranking.History(graph.edge_index(key), time, (src.count, dst.count), src == dst)
        figures: dict[str, Any] = {}
        for name, results in found.pop("periods").items():
            figures |= events.judge(name, results)
            ranking.show(name, figures)
        return figures | found


if __name__ == "__main__":
    harness.finish(main())
