"""The first layer of the fast unroll: the two products ``x W`` and ``W <- ρ W + xᵀ δ``.

They are most of the arithmetic, so they come in a dense and a sparse form.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from scipy.sparse import _sparsetools
from torch import Tensor

# Sparse weights are held in strips of this many units, so that δ stays in cache. Without AVX-512
# narrower strips are faster. Each unit has its own sum, so the width changes no bit of the result.
_STRIP = 128 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 96


class DenseLayer:
    """A weight matrix of shape (inputs, width), with the inputs of all examples as a matrix."""

    def __init__(self, inputs: Tensor, weight: Tensor) -> None:
        self.inputs, self.matrix = inputs, weight.clone(memory_format=torch.contiguous_format)

    def batch(self, rows: Tensor) -> Tensor:
        return self.inputs.index_select(0, rows)

    def weight(self) -> Tensor:
        return self.matrix.clone()

    def apply(self, x: Tensor) -> Tensor:
        return x @ self.matrix

    def update(self, x: Tensor, delta: Tensor, keep: float) -> None:
        self.matrix.addmm_(x.T, delta, beta=keep)


class SparseInputs:
    """Images without their zeros, and without the pixels that are zero in every one."""

    def __init__(self, x: Tensor) -> None:
        self.used = x.any(0).nonzero()[:, 0]
        self.csr: Any = sparse.csr_array(x[:, self.used].numpy())
        self.counts = np.diff(self.csr.indptr)


class _Rows(NamedTuple):
    """A matrix in CSR form."""

    starts: Tensor
    columns: Tensor
    values: Tensor

    def times(self, dense: Tensor) -> Tensor:
        # A weighted bag of embeddings is this product, and three times as fast as a sparse mm.
        starts, columns, values = self
        return torch.embedding_bag(dense, columns, starts, False, 0, False, values, True)[0]


class SparseLayer:
    """The same for sparse inputs. Four fifths of MNIST's pixels are zero."""

    def __init__(self, inputs: SparseInputs, weight: Tensor) -> None:
        self.inputs, self.start, self.kept = inputs, weight, 1.0
        self.strips = [strip.contiguous() for strip in torch.split(weight[inputs.used], _STRIP, 1)]

    def batch(self, rows: Tensor) -> tuple[_Rows, _Rows]:
        """Some rows of the inputs, and their transpose."""
        # These are the two routines behind csr[rows].tocsc(), whose checks take thrice as long.
        csr, (size, width) = self.inputs.csr, (len(rows), len(self.inputs.used))
        chosen = rows.numpy().astype(csr.indptr.dtype)
        starts = np.zeros(size + 1, chosen.dtype)
        np.add.accumulate(self.inputs.counts.take(chosen), out=starts[1:])
        x = starts, np.empty(starts[-1], chosen.dtype), np.empty(starts[-1], csr.dtype)
        x_T = np.empty(width + 1, chosen.dtype), np.empty_like(x[1]), np.empty_like(x[2])
        _sparsetools.csr_row_index(size, chosen, csr.indptr, csr.indices, csr.data, *x[1:])
        _sparsetools.csr_tocsc(size, width, *x, *x_T)
        return _Rows(*map(torch.from_numpy, x)), _Rows(*map(torch.from_numpy, x_T))

    def weight(self) -> Tensor:
        # The weights of an unused pixel only decay.
        return (self.kept * self.start).index_copy_(0, self.inputs.used, torch.cat(self.strips, 1))

    def apply(self, x: tuple[_Rows, _Rows]) -> Tensor:
        # Last strip first: it was updated last, so it is still in cache.
        return torch.cat([x[0].times(strip) for strip in self.strips[::-1]][::-1], dim=1)

    def update(self, x: tuple[_Rows, _Rows], delta: Tensor, keep: float) -> None:
        self.kept *= keep
        for i, strip in enumerate(self.strips):
            if keep != 1:
                strip.mul_(keep)
            strip.add_(x[1].times(delta.narrow(1, i * _STRIP, strip.shape[1]).contiguous()))
