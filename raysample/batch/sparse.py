"""Adjacency matrices that keep repeated edges, and multiply on any device."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

_PRODUCTS = frozenset({
    torch.sparse.mm, torch.sparse.addmm, torch.mm, torch.addmm, torch.matmul, torch.mv, torch.spmm,
    Tensor.mm, Tensor.addmm, Tensor.matmul, Tensor.__matmul__, Tensor.__rmatmul__, Tensor.mv,
})  # fmt: skip


class Crowded(Tensor):
    """A sparse matrix with more entries than cells, as a small layer with repeated edges is.

    cuSPARSE refuses those, so a product on a GPU gets a copy with the repeats summed. The matrix
    itself keeps them, since PyG's mean divides by the number of a row's entries.
    """

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        with torch.DisableTorchFunctionSubclass():
            if func in _PRODUCTS:
                args = [_merged(a) if isinstance(a, cls) and a.is_cuda else a for a in args]
            found = func(*args, **kwargs or {})
            return marked(found) if type(found) is Tensor else found

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        (plain := self.detach()).__class__ = Tensor
        return marked, (plain.requires_grad_(self.requires_grad),)


def marked(matrix: Tensor) -> Tensor:
    """The matrix, as a `Crowded` if it is one."""
    is_compressed = matrix.layout in (torch.sparse_csr, torch.sparse_csc)
    if is_compressed and len(matrix.values()) > matrix.size(0) * matrix.size(1):
        matrix.__class__ = Crowded  # `as_subclass` takes only strided tensors
    return matrix


def _merged(matrix: Tensor) -> Tensor:
    if matrix.layout == torch.sparse_csc:
        return _merged(matrix.t()).t()
    counts, col, values = matrix.crow_indices().diff(), matrix.col_indices(), matrix.values()
    row = torch.repeat_interleave(counts, output_size=len(col))
    dense = values.new_zeros(matrix.shape)  # which is smaller than the matrix
    return dense.index_put((row, col), values, accumulate=True).to_sparse_csr()


def csr(row: Tensor, col: Tensor, values: Tensor, size: tuple[int, int]) -> Tensor:
    """From entries sorted by row. Repeats stay, which torch's strict check would refuse."""
    crow = torch._convert_indices_from_coo_to_csr(row.contiguous(), size[0])
    shape = (*size, *values.shape[1:])
    return marked(
        torch.sparse_csr_tensor(crow, col.contiguous(), values, shape, check_invariants=False)
    )
