"""What the training jobs share: their options, their graph, and the loop over epochs."""

import argparse
import contextlib
import gc
import json
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, cast

import ray
import temporal
import torch
import torch.distributed as dist
from matching import Matches, feature_names
from ray import cloudpickle

import raysample
from raysample import train


def options(description: str | None, **defaults: Any) -> argparse.ArgumentParser:
    """The common options, and one for each of `defaults`."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--graph", help="a store; by default a small generated graph")
    parser.add_argument("--graph-version", type=int, help="by default the latest")
    parser.add_argument("--workers", type=int, help="by default one for each GPU, or else two")
    parser.add_argument("--storage", help="a folder or URI for checkpoints; a run resumes from it")
    parser.add_argument("--save", type=Path, help="a folder for the trained model")
    parser.add_argument("--init", type=Path, help="a saved model's folder, to start from")
    defaults |= {"seed": 0, "checkpoint_seconds": 30.0}
    for name, default in defaults.items():
        is_list = isinstance(default, list)
        parser.add_argument(
            f"--{name.replace('_', '-')}",
            type=type(default[0] if is_list else default),
            nargs="+" if is_list else None,
            default=default,
            help=f"default: {default}",
        )
    return parser


@contextlib.contextmanager
def served(
    args: argparse.Namespace, generate: Callable[[], Any] = dict, **stored: Any
) -> Iterator[Any]:
    """The user's graph or a generated one, behind actors. Bad input ends the job with one line."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            if (path := args.graph) is None:
                raysample.write_graph(generate(), path := f"{folder}/graph", 2, **stored)
            with raysample.serve_graph(path, version=args.graph_version) as graph:
                yield graph
        except (KeyError, OSError, TypeError, ValueError) as error:
            sys.exit(f"Error: {error}")
        except KeyboardInterrupt:
            gc.freeze()  # or Python would spend a second on torch's objects as it ends
            raise


def count_classes(graph: Any) -> int:
    """How many the training nodes have. Each of those nodes needs one."""
    labels = graph.column("y", graph.column("train_mask"))
    if not len(labels) or labels.min() < 0 or (labels != labels.long()).any():
        raise ValueError("'y' must hold a class from 0 on for each node in 'train_mask'")
    return int(labels.max()) + 1


def ship_modules() -> None:
    """Send this folder's code along with whatever uses it, so that other machines need no copy."""
    for module in list(sys.modules.values()):
        if (
            Path(getattr(module, "__dict__", {}).get("__file__") or "/").parent
            == Path(__file__).parent
        ):
            cloudpickle.register_pickle_by_value(module)


def _checked_start(folder: Path, graph: Any) -> dict[str, Any]:
    """A saved model whose weights mean the same on this graph."""
    saved: dict[str, Any] = train.load_state(folder / "model.npz")
    for (_, name), match in Matches.of(saved["features"], graph).by_feature.items():
        if not match.keeps_meanings():
            raise ValueError(
                f"--init was trained on other columns or codes in {name}. Append to its store, or "
                "build this one with --like."
            )
    if "spec" in saved:
        temporal.check_keys(saved["spec"], graph)
    return saved


def start_from(saved: dict[str, Any] | None, model: torch.nn.Module) -> None:
    """Take the weights of `--init`. Rows for new nodes, categories and classes stay as drawn."""
    if saved is None:
        return
    weights = model.state_dict()
    for name, old in saved["weights"].items():
        weights[name][: len(old)] = old
    if "spec" in saved:  # by which ages are scaled
        cast(Any, model).spec["span"] = saved["spec"]["span"]


def _check_fits(saved: dict[str, Any], model: torch.nn.Module) -> None:
    old, new = saved["weights"], model.state_dict()
    for name in {**old, **new}:
        shapes = [tuple(side[name].shape) if name in side else None for side in (old, new)]
        if not (shapes[0] and shapes[1]) or shapes[0][1:] != shapes[1][1:] or shapes[0] > shapes[1]:
            raise ValueError(
                f"--init has the shape {shapes[0]} for {name}, where this job's model has "
                f"{shapes[1]}. Use the options that it was trained with."
            )


def run(
    work: Callable[[Any], Any],
    make_model: Callable[[Any], torch.nn.Module],
    graph: Any,
    config: dict[str, Any],
    args: argparse.Namespace,
) -> Any:
    """Run `work` on every worker, save the model that it returns, and return its figures."""
    config = config | {"args": args, "init": None}
    if args.init:
        config["init"] = _checked_start(args.init, graph)
        _check_fits(config["init"], make_model(config))
    ship_modules()
    figures, model = train.fit(work, config, args.workers, args.storage)
    if args.save:
        args.save.mkdir(parents=True, exist_ok=True)
        train.save_state(model | {"features": feature_names(graph)}, args.save / "model.npz")
    return figures


def finish(figures: Any) -> None:
    """End the job with one line of JSON, which no worker's log follows."""
    ray.shutdown()
    print(json.dumps(figures))


def total(*values: Any) -> list[float]:
    """Each value's sum over all workers."""
    sums = torch.tensor([float(value) for value in values], dtype=torch.float64, device=device())
    dist.all_reduce(sums)
    return sums.tolist()


def gathered(rows: torch.Tensor) -> torch.Tensor:
    """All workers' rows, on the CPU."""
    parts: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(parts, rows.cpu())
    return torch.cat(parts)


def device() -> torch.device:
    is_gpu = "nccl" in dist.get_backend()
    return torch.device("cuda", torch.cuda.current_device()) if is_gpu else torch.device("cpu")


@torch.no_grad()
def accuracy(batches: Iterable[tuple[torch.Tensor, torch.Tensor]]) -> dict[str, Any]:
    """Over all workers' (scores, labels), without the rows whose label is null: -1 or NaN."""
    right = seen = 0
    for scores, labels in batches:
        right += int((scores.argmax(1) == labels).sum())
        seen += int((labels >= 0).sum())
    all_right, all_seen = total(right, seen)
    return {"test_accuracy": all_right / all_seen if all_seen else None, "test_rows": int(all_seen)}


def auc(scores: torch.Tensor, labels: torch.Tensor) -> float | None:
    """The chance that a positive scores above a negative, with ties as halves."""
    positive, negative = scores[labels.bool()], scores[~labels.bool()].sort().values
    if not len(positive) or not len(negative):
        return None
    below = sum(torch.searchsorted(negative, positive, right=side).sum() for side in (False, True))
    return float(below) / (2 * len(positive) * len(negative))


def train_epochs(
    model: torch.nn.Module,
    loader: Any,
    summed_loss: Callable[[Any], tuple[torch.Tensor, int]],
    args: argparse.Namespace,
) -> dict[str, Any]:
    """Train data-parallel, from the last checkpoint if there is one. Returns the throughput.

    `summed_loss` gives a batch's loss and its number of terms. Batches differ in size and may be
    empty, so gradients are summed over the workers and divided by the count over all of them.
    """
    warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
    loader, weights = train.prepare_loader(loader), list(model.parameters())
    optimizer = torch.optim.Adam(weights, args.learning_rate, weight_decay=args.weight_decay)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    if state := train.load_checkpoint():
        try:
            for name, part in parts.items():
                part.load_state_dict(state[name])
        except (RuntimeError, ValueError) as error:
            raise ValueError(
                "The checkpoint in --storage is from a run with other options. Pass those, or "
                f"another folder; the changelog lists the defaults that have changed. {error}"
            ) from error
        # The optimizer's state brings the earlier run's options with it.
        optimizer.param_groups[0].update(lr=args.learning_rate, weight_decay=args.weight_decay)
    rank, saved, reported = dist.get_rank(), time.monotonic(), 0.0
    resumed, started, steps = loader.state_dict(), time.monotonic(), 0
    if not rank:
        print(f"Training on {device().type} with {dist.get_world_size()} worker(s)", flush=True)
    model.train()
    for epoch in range(resumed["epoch"], args.epochs):
        losses = terms = 0.0
        for batch in loader:
            if not steps:  # the pipeline's start is not its speed
                started = time.monotonic()
            # Dropout follows the place in the run, so a resumed run repeats an unbroken one.
            torch.manual_seed(hash((args.seed, rank, epoch, loader.position)) % 2**63)
            is_due = float(time.monotonic() - saved > args.checkpoint_seconds)
            loss, count, is_due = _average_gradients(weights, *summed_loss(batch), is_due)
            optimizer.step()
            losses, terms, steps = losses + loss, terms + count, steps + 1
            if is_due:
                state = {name: part.state_dict() for name, part in parts.items()}
                train.save_checkpoint(None if rank else state, {"epoch": epoch})
                saved = time.monotonic()
        if not rank and terms and (time.monotonic() - reported > 1 or epoch + 1 == args.epochs):
            print(f"epoch {epoch + 1}/{args.epochs}: loss {losses / terms:.4f}", flush=True)
            reported = time.monotonic()
    model.eval()
    return {
        "device": device().type,
        "batches_per_second": round(
            steps * dist.get_world_size() / (time.monotonic() - started), 1
        ),
        "resumed_at": [resumed["epoch"], resumed["position"]],
        "loader": loader.stats(),
    }


def _average_gradients(
    weights: list[torch.nn.Parameter], loss: torch.Tensor, *numbers: float
) -> list[float]:
    """One all-reduce for the gradients, the loss and `numbers`, the first of which divides."""
    found = torch.autograd.grad(loss, weights, allow_unused=True, materialize_grads=True)
    extra = torch.cat([loss.detach()[None], loss.new_tensor(numbers)])
    flat = torch.cat([*(gradient.reshape(-1) for gradient in found), extra])
    dist.all_reduce(flat)
    *gradients, sums = flat.split([*(weight.numel() for weight in weights), len(extra)])
    for weight, gradient in zip(weights, gradients):
        weight.grad = gradient.view_as(weight) / sums[1].clamp(min=1)
    return list(sums.tolist())
