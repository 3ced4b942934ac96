"""Exact copies of an example stay in one fold, or the held-out points would have been seen.

Coarse data, such as a few categories, repeat by chance, and those rows are independent. They show
by their near repeats: rows that agree in half of their columns, and differ in the others.
"""

import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from .._basics import Indices
from ._examples import plain

_FEW_KINDS = 10
_TOLD_APART = 0.9
_MOST_COPIES = 5  # of a row, on average
INDEPENDENT = "If equal rows are independent examples, say so with groups=range({m})"


def with_copies_joined(units: Indices, members: Sequence[Any], has_groups: bool) -> Indices:
    """The units, after those that hold copies of one row have become one."""
    m = len(units)
    if has_groups and units.max() + 1 == m:  # the caller says that every row stands alone
        return units
    tables = [_as_table(member) for member in members]
    fingerprints = np.column_stack([_fingerprints(table) for table in tables])
    kind = np.unique(fingerprints, axis=0, return_inverse=True)[1].ravel()
    kinds = kind.max() + 1
    if kinds == m or kinds <= _FEW_KINDS:
        return units
    # A lone column of whole numbers, such as ages, has no halves in which near repeats could show.
    fine = [table for table in tables if table.shape[1] > 1 or table.dtype.kind not in "iu"]
    halves = (table[:, first::2] for table in fine for first in (0, 1))
    if not any(len(set(_fingerprints(half))) >= _TOLD_APART * kinds for half in halves):
        return units
    if m <= _MOST_COPIES * kinds:
        return _joined(units, kind)
    if has_groups:
        return units
    raise ValueError(
        f"only {kinds} of the {m} examples are distinct. If they are copies, drop them, or give "
        f"the copies of one example the same label in groups=. {INDEPENDENT.format(m=m)}"
    )


def with_copied_columns_joined(units: Indices, table: NDArray[Any], has_groups: bool) -> Indices:
    """The same for a table of trials, whose columns are the examples."""
    columns = table[:64].T  # so many trials are enough to tell examples apart
    # A column of few values is no sign of a copy, as for an example that every trial gets right.
    value_counts = 1 + (np.diff(np.sort(columns)) != 0).sum(1)
    stands_alone = value_counts < 5
    if stands_alone.all():
        return units
    own_number = np.where(stands_alone, np.arange(len(columns)), -1)
    examples = np.column_stack([columns, own_number])
    # Coarse models, such as small trees, give many examples the same values. But unlike data that
    # were repeated, their counts have no common factor.
    counts = np.unique(_fingerprints(examples), return_counts=True)[1]
    if counts.mean() > _MOST_COPIES and np.gcd.reduce(counts[counts > 1]) == 1:
        return units
    return with_copies_joined(units, [examples], has_groups)


def _joined(units: Indices, kind: Indices) -> Indices:
    """The connected parts of the graph that links each unit to the kinds of its rows."""
    unit_count = units.max() + 1
    nodes = unit_count + kind.max() + 1
    links = sparse.coo_array((np.ones(len(units)), (units, unit_count + kind)), (nodes, nodes))
    return np.asarray(connected_components(links, directed=False)[1][units], np.int64)


def _as_table(member: Any) -> Any:
    """A member as a two-dimensional array, dense or sparse, with a row for each example."""
    if hasattr(member, "tocsr"):
        table: Any = sparse.csr_array(member, copy=True)
        table.sum_duplicates()
        table.eliminate_zeros()
        return table
    array = np.asarray(plain(member), None if hasattr(member, "shape") else object)
    return array.reshape(len(array), -1)


def _fingerprints(table: Any) -> list[int]:
    if hasattr(table, "tocsr"):
        stored = map(slice, table.indptr[:-1], table.indptr[1:])
        rows = (table.indices[row].tobytes() + table.data[row].tobytes() for row in stored)
    elif table.dtype == object:
        rows = (repr([_comparable(cell) for cell in row]).encode() for row in table)
    else:
        rows = (row.tobytes() for row in table)
    return [hash(row) for row in rows]


def _comparable(cell: Any) -> Any:
    """A cell in a form that prints alike for equal cells."""
    if np.isscalar(cell) or cell is None:
        return cell
    if hasattr(cell, "tolist"):  # an array or a tensor, whose pickle may hold its address
        return cell.tolist()
    try:
        return pickle.dumps(cell)
    except (pickle.PicklingError, TypeError, AttributeError):
        return id(cell)
