"""A user's `neg_candidates`, checked."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from torch import Tensor

from raysample.batch.tensors import as_numbers
from raysample.kernels.ragged import Ragged, offsets
from raysample.sampling.around_links import GivenNegatives
from raysample.store.checks import checked_ids
from raysample.store.schema import NodeType, Schema

_FORMS = "a [links, k] matrix of ids with -1 for none, or a list of ids for each link"


def checked_negatives(given: Any, count: int, nodes: NodeType, schema: Schema) -> GivenNegatives:
    """A copy, so that the user may change theirs."""
    ids = _rows(given)
    if len(ids.sizes) != count:
        raise ValueError(
            f"'neg_candidates' must have a row for each of {count} links (got {len(ids.sizes)})"
        )
    checked_ids(ids.values[ids.values != -1], nodes.count, "neg_candidates")
    width = int(ids.sizes.max(initial=1))
    return GivenNegatives(Ragged(ids.values.astype(schema.index_dtype), ids.ptr), width)


def _rows(given: Any) -> Ragged:
    if isinstance(given, Tensor) or (isinstance(given, np.ndarray) and given.dtype != object):
        if (matrix := as_numbers(given)).ndim != 2:
            raise ValueError(f"'neg_candidates' must be {_FORMS} (got shape {matrix.shape})")
        return Ragged(matrix.ravel(), np.arange(len(matrix) + 1) * matrix.shape[1])
    if not isinstance(given, Collection) or isinstance(given, Mapping):
        raise TypeError(f"'neg_candidates' must be {_FORMS} (got {given!r:.200})")
    rows = [as_numbers(() if row is None else row) for row in given]
    if odd := [row for row in rows if row.ndim != 1 or (len(row) and row.dtype.kind not in "iu")]:
        raise TypeError(f"'neg_candidates' must be {_FORMS} (got the row {odd[0].tolist()!r:.200})")
    values = np.concatenate([np.empty(0, np.int64), *rows], dtype=np.int64, casting="unsafe")
    return Ragged(values, offsets([len(row) for row in rows]))
