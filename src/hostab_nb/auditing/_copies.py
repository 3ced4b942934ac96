"""Exact copies of an example stay in one fold, or the held-out points would have been seen.

Coarse data, such as a few categories, repeat by chance. Those rows are independent examples and
are left alone. So rows count as copies only if chance cannot explain that any two are equal.
"""

import hashlib
import math
import pickle
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from .._basics import Indices
from ._folds import Shown, Split, is_listed, is_splitter, make_splits, units_of

_BY_CHANCE = 1e-4  # the expected number of equal pairs below which an equal pair is a copy
_MANY_VALUES = 5


def splits_without_leaks(
    folds: Any,
    groups: Any,
    sets: Sequence[Sequence[Any]],
    seed: int,
    repeats: int,
    classes: Indices | None = None,
) -> list[Split]:
    """The splits of an audit, with groups and copies whole. ``sets`` has each replica's members."""
    members = sets[0]
    m = row_count(members[0])
    declared = units_of(groups, m, members)
    units = declared
    for each in sets:
        units = joined(units, _copy_labels(each))
    if not is_splitter(folds) and not is_listed(folds):
        return make_splits(folds, units, seed, repeats, classes=classes)

    y = members[1] if len(members) > 1 else None
    shown = Shown(members[0], y, None if groups is None else units)
    [split] = make_splits(folds, declared, seed, repeats, shown)
    for held, tuning in zip(split.held, split.tuning_sets(), strict=True):
        if np.isin(units[held], units[tuning]).any():
            raise ValueError(
                "some rows of val are exact copies of others, and these folds tune on one copy and "
                "hold out another. Drop the duplicates, or give folds a number, which keeps copies "
                "together"
            )
    return [Split(split.held, split.not_tuned_on, units, min(split.freedom, int(units.max())))]


def row_count(member: Any) -> int:
    """The length of a member of a data set, and 0 for what has none."""
    if isinstance(member, list | tuple | range):
        return len(member)
    shape: Any = getattr(member, "shape", ())
    return int(shape[0]) if len(shape) else 0


def joined(units: Indices, labels: Indices) -> Indices:
    """The units after those that share a label have become one."""
    if labels.max() + 1 == len(labels):
        return units
    shares_label = sparse.coo_array((np.ones(len(units)), (units, labels))).tocsr()
    blocks: Any = [[None, shares_label], [shares_label.T, None]]
    graph: Any = sparse.block_array(blocks)  # of the units and the labels
    component = connected_components(graph, directed=False)[1]
    return np.asarray(component[units], np.int64)


def copied_columns(table: NDArray[Any]) -> Indices:
    """A label for each column of a table of trials, which the copies of an example share.

    Equal columns are no sign of a copy if they hold few values, as for an example that every trial
    gets right, or if there are few kinds of column.
    """
    columns = table[:64].T  # so many trials are enough to tell examples apart
    m = len(columns)
    labels = _numbered(row.tobytes() for row in columns)
    value_counts = 1 + (np.diff(np.sort(columns)) != 0).sum(1)
    if labels.max() + 1 < m / _MANY_VALUES:
        return np.arange(m)
    return _numbered(np.where(value_counts >= _MANY_VALUES, labels, -1 - np.arange(m)))


def _numbered(keys: Iterable[Any]) -> Indices:
    numbers: dict[Any, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


def _copy_labels(members: Sequence[Any]) -> Indices:
    """A label for each row, which only its exact copies share."""
    tables = [_as_table(member) for member in members]
    labels = _numbered(zip(*map(_fingerprints, tables), strict=True))
    kinds = int(labels.max()) + 1
    if kinds < len(labels) and _could_be_chance(tables, len(labels), kinds):
        return np.arange(len(labels))
    return labels


def _is_sparse(value: Any) -> bool:
    return bool(sparse.issparse(value))


def _as_table(member: Any) -> Any:
    """A member as a two-dimensional array, dense or sparse, with a row for each example."""
    if _is_sparse(member):
        table: Any = sparse.csr_array(member, copy=True)
        table.sum_duplicates()
        table.eliminate_zeros()
        return table
    if hasattr(member, "detach"):  # a tensor
        member = member.detach().cpu().to_dense()
        member = member.float() if member.is_floating_point() and member.itemsize < 4 else member
    array = np.asarray(member, None if hasattr(member, "shape") else object)
    table = array.reshape(len(array), -1)
    mostly_zero = table.dtype.kind in "biuf" and np.count_nonzero(table) < table.size / 10
    return sparse.csr_array(table.astype(float)) if mostly_zero else table


def _fingerprints(table: Any) -> Iterator[bytes]:
    for i in range(table.shape[0]):
        if _is_sparse(table):
            stored = slice(table.indptr[i], table.indptr[i + 1])
            content = table.indices[stored].tobytes() + table.data[stored].tobytes()
        elif table.dtype == object:
            content = repr([_comparable(value) for value in table[i]]).encode()
        else:
            content = table[i].tobytes()
        yield hashlib.blake2b(content, digest_size=16).digest()


def _comparable(value: Any) -> Any:
    """A cell in a form that is equal for equal cells, and can be hashed."""
    if np.isscalar(value) or value is None:
        return value
    if hasattr(value, "tolist"):  # an array or a tensor, whose pickle may hold its address
        return repr(value.tolist())
    try:
        return pickle.dumps(value)
    except (pickle.PicklingError, TypeError, AttributeError):
        return id(value)


def _columns(table: Any) -> Iterator[NDArray[Any]]:
    """The columns. Those of a sparse table are each row's first entry, its second, and so on."""
    if not _is_sparse(table):
        for column in table.T:
            is_object = table.dtype == object
            yield np.array([str(_comparable(x)) for x in column], object) if is_object else column
        return
    lengths = np.diff(table.indptr)
    for k in range(lengths.max()):
        entries = table.indptr[:-1][lengths > k] + k
        column = np.zeros(len(lengths), complex)  # an entry's value and its place, as one number
        column[lengths > k] = table.data[entries] + 1j * table.indices[entries]
        yield column


def _could_be_chance(tables: Sequence[Any], m: int, kinds: int) -> bool:
    """Whether equal rows would be no surprise among m rows with independent columns."""
    log_equal_pairs = 2 * math.log(m)
    counted = set()
    for table in tables:
        for column in _columns(table):
            labels, values = pd.factorize(column, use_na_sentinel=False)
            shares = np.bincount(labels) / m
            two_agree = float(shares @ shares)
            tells_all_rows_apart = len(values) == kinds and kinds >= _MANY_VALUES
            if tells_all_rows_apart:
                # The sample cannot show how many values such a column has, but their length hints
                # at it: 0.52918374 is less likely to recur than 37. Count a bit for each character.
                digits = int(np.median([len(str(value)) for value in values[:99]]))
                log_equal_pairs += min(math.log(two_agree), digits * math.log(0.5))
            elif labels.tobytes() not in counted:  # columns that determine each other count once
                counted.add(labels.tobytes())
                log_equal_pairs += math.log(two_agree)
            if log_equal_pairs < math.log(_BY_CHANCE):
                return False
    return True
