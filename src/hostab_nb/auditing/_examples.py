"""The caller's data, and parts of it in the same form."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._basics import Indices
from .._tables import aligned


@dataclass(frozen=True)
class Examples:
    members: tuple[Any, ...]  # such as X and y, each in the caller's own type
    is_tuple: bool  # False if the one member came bare

    def __len__(self) -> int:
        return row_count(self.members[0])

    def part(self, points: Indices) -> Any:
        taken = tuple(take(member, points) for member in self.members)
        return taken if self.is_tuple else taken[0]


def read_examples(val: Any) -> Examples:
    is_tuple = isinstance(val, tuple | list)
    members = aligned("val", val if is_tuple else [val])
    lengths = {row_count(member) for member in members}
    if len(lengths) != 1 or lengths == {0}:
        raise ValueError(
            "val must be a tuple of equally long arrays, such as (X, y), (X,) or (texts,)"
        )
    return Examples(tuple(members), is_tuple)


def row_count(member: Any) -> int:
    """The length of a member of a data set, and 0 for what has none."""
    if isinstance(member, list | tuple | range):
        return len(member)
    shape: Any = getattr(member, "shape", ())
    return int(shape[0]) if len(shape) else 0


def take(member: Any, points: Indices) -> Any:
    if isinstance(member, list | tuple | range):
        items = [member[i] for i in points]
        return tuple(items) if isinstance(member, tuple) else items
    if hasattr(member, "tocsr"):
        return member.tocsr()[points].asformat(member.format)
    return getattr(member, "iloc", member)[points]


def plain(value: Any) -> Any:
    """A tensor as NumPy can read it, without importing torch. Anything else stays as it is."""
    if not hasattr(value, "detach"):
        return value
    tensor = value.detach().cpu().to_dense()
    is_half = tensor.is_floating_point() and tensor.itemsize < 4
    return (tensor.float() if is_half else tensor).numpy()


def dense(value: Any) -> NDArray[Any]:
    """True values or predictions as an array, which may hold text."""
    return np.asarray(value.toarray() if hasattr(value, "toarray") else plain(value))


def is_estimator(value: Any) -> bool:
    return hasattr(type(value), "fit")
