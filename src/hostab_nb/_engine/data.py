"""Data sets: the caller's, checked and copied into tensors, and the minibatches drawn from them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice, repeat
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, TensorDataset

from .._basics import Indices, generator
from .._tables import aligned, as_array
from ..problem import Optimiser, PerReplica
from .tree import Leaves, repeated

Rows: TypeAlias = Indices | None  # a batch, of shape (lanes, B); None is the whole set

_IID_BLOCK = 64  # independent draws share one generator for this many steps
_SHUFFLED_AT_ONCE = 2**20  # replicas times examples


@dataclass(frozen=True)
class Data:
    """Examples: tensors of shape (n, ...), or (replicas, n, ...) if ``per_lane``."""

    tensors: tuple[Tensor, ...]
    per_lane: bool = False

    @property
    def example_axis(self) -> int:
        return 1 if self.per_lane else 0

    def __len__(self) -> int:
        return self.tensors[0].shape[self.example_axis]

    def detached(self) -> "Data":
        return Data(tuple(x.detach() for x in self.tensors), self.per_lane)

    def by_lane(self) -> list[tuple[Tensor, ...]]:
        """Each replica's own set, on the CPU."""
        tensors = [x.cpu() if self.per_lane else x.cpu()[None] for x in self.tensors]
        return list(zip(*tensors, strict=True))

    def of_lanes(self, lanes: slice) -> "Data":
        return Data(tuple(x[lanes] for x in self.tensors), True) if self.per_lane else self

    def example(self) -> Leaves:
        """The first example, for its shapes."""
        return [x[0, 0] if self.per_lane else x[0] for x in self.tensors]

    def take(self, rows: Rows, lanes: int) -> "Data":
        """One batch for each lane. Lane i belongs to replica i mod R."""
        if rows is None:
            if not self.per_lane:
                return self
            copies = lanes // len(self.tensors[0])
            return Data(tuple(repeated(list(self.tensors), copies)), per_lane=True)
        index = torch.from_numpy(rows).to(self.tensors[0].device)
        if self.per_lane:
            replica = torch.arange(lanes, device=index.device)[:, None] % len(self.tensors[0])
            return Data(tuple(x[replica, index] for x in self.tensors), per_lane=True)
        if lanes == 1:
            return Data(tuple(x.index_select(0, index[0]) for x in self.tensors))
        return Data(tuple(x[index] for x in self.tensors), per_lane=True)


def unwrap(value: Any) -> tuple[Any, bool]:
    """The bare value, and whether it has one entry per replica."""
    return (value.value, True) if isinstance(value, PerReplica) else (value, False)


def members(value: Any) -> tuple[Any, ...]:
    """The tuple that a data set is."""
    bare, _ = unwrap(value)
    if isinstance(bare, TensorDataset):
        return bare.tensors
    return tuple(bare) if isinstance(bare, tuple | list) else (bare,)


def as_tensor(name: str, value: Any, like: Tensor, finite: bool = True) -> Tensor:
    """A copy. NumPy and pandas rarely choose their float type, so theirs is converted."""
    if isinstance(value, PerReplica):
        raise TypeError(f"{name} has a PerReplica inside: wrap the whole argument in it instead")
    if isinstance(value, Tensor):
        if value.is_floating_point() and value.dtype != like.dtype:
            raise ValueError(
                f"{name} has dtype {value.dtype}, but the problem's parameters have {like.dtype}: "
                f"convert it with .to({like.dtype})"
            )
        if value.device != like.device:
            raise ValueError(f"{name} is on {value.device}, but theta0 is on {like.device}")
        tensor = value.to_dense().clone()
    else:
        tensor = torch.tensor(as_array(name, value))
        if tensor.is_floating_point():
            tensor = tensor.to(like.dtype)
        tensor = tensor.to(like.device)
    # A finite sum settles it, at a tenth of the cost of looking at every entry.
    if finite and not (tensor.sum().isfinite() or tensor.isfinite().all()):
        raise ValueError(f"{name} holds NaN or inf (as {like.dtype}): drop or fill those entries")
    return tensor


def dataset(name: str, value: Any, like: Tensor, first: Any = ()) -> Data:
    """A checked copy of a data set, with its columns in the order of the data set ``first``."""
    _, per_replica = unwrap(value)
    columns = aligned(name, members(value), members(first))
    if any(x is None or isinstance(x, dict | DataLoader | Dataset) for x in columns):
        raise TypeError(f"{name} must be a tuple of tensors or arrays, such as (x, y)")
    tensors = tuple(as_tensor(f"{name}[{i}]", x, like) for i, x in enumerate(columns))
    leading_axes = 2 if per_replica else 1
    if any(x.ndim < leading_axes for x in tensors):
        needs = "a replica axis and an example axis" if per_replica else "an axis of examples"
        raise ValueError(f"{name} must be a tuple of tensors, each with {needs}")
    lengths = [tuple(x.shape[:leading_axes]) for x in tensors]
    if len(set(lengths)) > 1:
        shown = lengths if per_replica else [n for (n,) in lengths]
        raise ValueError(f"the tensors of {name} must have equal lengths, but have {shown}")
    if not tensors or 0 in lengths[0]:
        raise ValueError(f"{name} is empty: it needs at least one example")
    return Data(tensors, per_replica)


def draws_minibatches(optimiser: Optimiser, n: int) -> bool:
    """Whether a step on ``n`` examples sees a random batch, and not the whole set."""
    size = optimiser.batch_size
    if size is None:
        return False
    return size <= n if optimiser.sampling == "iid" else size < n


def minibatches(
    optimiser: Optimiser, n: int, replicas: int, seed: int, key: tuple[int, ...], done: int = 0
) -> Iterator[Rows]:
    """The rows of each step after ``done``, from the random stream ``key``."""
    if not draws_minibatches(optimiser, n):
        return repeat(None)
    size = optimiser.batch_size or n
    independent = optimiser.sampling == "iid"
    period = _IID_BLOCK if independent else math.ceil(n / size)  # steps on one generator

    def batches() -> Iterator[Indices]:
        for epoch in count(done // period):
            rng = generator(seed, *key, epoch)
            if independent:
                yield from (rng.integers(n, size=(replicas, size)) for _ in range(period))
            else:
                order = shuffled_rows(rng, n, replicas, first=(optimiser.steps + 1) * size)
                yield from (order[:, start : start + size] for start in range(0, n, size))

    return islice(batches(), done % period, None)


def shuffled_rows(rng: np.random.Generator, n: int, replicas: int, first: int) -> Indices:
    """For each replica, 0 to n - 1 in an order of its own, of which the ``first`` are kept."""
    at_once = max(1, _SHUFFLED_AT_ONCE // n)
    parts = []
    for done in range(0, replicas, at_once):
        in_order = np.tile(np.arange(n), (min(at_once, replicas - done), 1))
        parts.append(rng.permuted(in_order, axis=1)[:, :first].copy())
    return np.concatenate(parts)
