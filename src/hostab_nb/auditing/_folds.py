"""Splits of a validation set: which points each fold holds out, and which it tunes on."""

import copy
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from .._basics import MOST_LISTED, SPLITS, Floats, Indices, generator, whole_number
from .._tables import require_same_rows, row_labels
from ._copies import INDEPENDENT, with_copies_joined
from ._examples import row_count

_FOLDS_AT_ONCE = 64  # so that leaving one out never needs an m by m array


@dataclass(frozen=True, eq=False)
class Split:
    """The folds of one split. It stores what each leaves out, so its memory is linear in m."""

    held: list[Indices]  # for each fold, the points that it scores
    not_tuned_on: list[Indices]  # those, and any others that the fold leaves out
    units: Indices  # for each point its group: the units are what is independent
    freedom: int  # the degrees of freedom of a standard error

    @cached_property
    def points(self) -> Indices:
        """All the points that are held out, fold after fold."""
        return np.concatenate(self.held)

    @cached_property
    def sizes(self) -> Indices:
        return np.array([len(points) for points in self.held])

    @property
    def unit_count(self) -> int:
        return int(self.units.max()) + 1

    @property
    def tuning_size(self) -> int:
        """How many points a fold tunes on, on average."""
        left_out = np.mean([len(points) for points in self.not_tuned_on])
        return len(self.units) - round(float(left_out))

    def tuning_sets(self) -> Iterator[Indices]:
        everything = np.arange(len(self.units))
        return (np.delete(everything, points) for points in self.not_tuned_on)

    def tuning_means(self, losses: Floats) -> Floats:
        """Each fold's mean of ``losses`` (..., m) over its tuning points: (..., folds)."""
        rows = losses.reshape(-1, len(self.units))
        lost = ~np.isfinite(rows)
        any_lost = lost.any()
        if any_lost:  # or a NaN would reach the folds that do not use it
            rows = np.where(lost, 0, rows)
        parts = []
        for first in range(0, len(self.not_tuned_on), _FOLDS_AT_ONCE):
            left_out = self.not_tuned_on[first : first + _FOLDS_AT_ONCE]
            used = np.ones((len(left_out), len(self.units)))
            for fold, points in enumerate(left_out):
                used[fold, points] = 0
            means = rows @ used.T / used.sum(1)
            if any_lost:
                means[lost @ used.T > 0] = np.nan
            parts.append(means)
        return np.hstack(parts).reshape(*losses.shape[:-1], -1)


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
    declared = units_of(groups, row_count(members[0]), members)
    units = declared
    for each in sets:
        units = with_copies_joined(units, each, has_groups=groups is not None)
    if is_count(folds):
        return random_splits(folds, units, seed, repeats, classes)
    if repeats != 1:
        raise ValueError("repeats needs a number of folds: a splitter does its own repeating")
    if is_listed(folds):
        return [_from_pairs("this list of splits", folds, declared, units)]
    pairs = pairs_of(folds, members, None if groups is None else units, seed)
    return [_from_pairs(type(folds).__name__, pairs, declared, units)]


def units_of(groups: Any, m: int, data: Sequence[Any] = ()) -> Indices:
    """Number the groups from 0, in the order of their labels. Without any, each point is one."""
    if groups is None:
        return np.arange(m)
    require_same_rows("groups", groups, row_labels(data))
    if np.shape(groups) != (m,):
        raise ValueError(
            f"groups needs one label for each of {m} points, not shape {np.shape(groups)}"
        )
    units = pd.factorize(np.asarray(groups), sort=True)[0]
    if (units < 0).any():
        raise ValueError("groups has missing labels: give each such point a group of its own")
    return units


def is_splitter(folds: Any) -> bool:
    return hasattr(folds, "get_n_splits")


def is_count(folds: Any) -> bool:
    """Whether ``folds`` is neither a splitter nor the splits themselves."""
    return isinstance(folds, str) or not (is_splitter(folds) or isinstance(folds, Iterable))


def is_listed(folds: Any) -> bool:
    return not is_count(folds) and not is_splitter(folds)


def pairs_of(splitter: Any, members: Sequence[Any], groups: Any, seed: int) -> Any:
    """A splitter's splits of (X, y). It shuffles by ``seed``, unless it has a seed of its own."""
    splitter = copy.deepcopy(splitter)
    if getattr(splitter, "random_state", 0) is None:
        splitter.random_state = whole_number("seed", seed, 0) % 2**32
    y = members[1] if len(members) > 1 else None
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The groups parameter is ignored")  # leaks are refused
        return iter(splitter.split(members[0], y, groups))


def classes_of(y: Any) -> Indices | None:
    """What random folds share out evenly: each value of y that repeats, and the rest as one."""
    if y.ndim != 1:
        return None
    classes = pd.factorize(y, use_na_sentinel=False)[0]
    repeats = np.bincount(classes)[classes] > 1
    return np.where(repeats, classes, len(y)) if repeats.any() else None


def random_splits(
    folds: int, units: Indices, seed: int, repeats: int, classes: Indices | None = None
) -> list[Split]:
    seed = whole_number("seed", seed, 0)
    repeats = whole_number("repeats", repeats, 1, MOST_LISTED)
    unit_count = int(units.max()) + 1
    folds = whole_number("folds", folds, 2)
    if unit_count < folds:
        what = "groups" if unit_count < len(units) else "points"
        remedy = (
            f"use folds={unit_count}" if unit_count > 1 else f"an audit needs at least 2 {what}"
        )
        raise ValueError(f"val has fewer {what} ({unit_count}) than folds ({folds}): {remedy}")
    if folds == unit_count:  # there is only one way to leave one out
        repeats = 1
    streams = [generator(seed, SPLITS)] + [generator(seed, SPLITS, i) for i in range(1, repeats)]
    if classes is None:
        return [_at_random(folds, units, rng) for rng in streams]
    return [_stratified(folds, units, classes, rng) for rng in streams]


def one_value_a_fold(folds: int) -> Split:
    """The split whose points are the folds, for a metric that has no value on one example."""
    each = [np.array([fold]) for fold in range(folds)]
    return Split(each, each, np.arange(folds), folds - 1)


def _members(fold_of: Indices) -> list[Indices]:
    """The points of each fold."""
    return np.split(np.argsort(fold_of, kind="stable"), np.bincount(fold_of).cumsum()[:-1])


def _at_random(folds: int, units: Indices, rng: np.random.Generator) -> Split:
    m = len(units)
    unit_count = int(units.max()) + 1
    fold_of = (rng.permutation(unit_count) % folds)[units]
    held = _members(fold_of)
    if unit_count < m or m % folds == 0:
        return Split(held, held, units, unit_count - 1)
    # Trim the tuning sets to one size, so that UD can run them all at once.
    size = m - math.ceil(m / folds)
    not_tuned_on = []
    for fold, points in enumerate(held):
        spare = rng.permutation(np.flatnonzero(fold_of != fold))[size:]
        not_tuned_on.append(np.concatenate([points, spare]))
    return Split(held, not_tuned_on, units, unit_count - 1)


def _stratified(folds: int, units: Indices, classes: Indices, rng: np.random.Generator) -> Split:
    """Deal out the units class by class. A unit belongs to the rarest class of its points."""
    rarest_first = np.argsort(np.bincount(classes)[classes], kind="stable")
    rarest_point = rarest_first[np.unique(units[rarest_first], return_index=True)[1]]
    by_class = np.lexsort((rng.random(len(rarest_point)), classes[rarest_point]))
    held = _members((by_class.argsort() % folds)[units])
    return Split(held, held, units, len(rarest_point) - 1)


def _from_pairs(name: str, pairs: Iterable[Any], groups: Indices, units: Indices) -> Split:
    """The caller's own splits. ``units`` are the ``groups`` with copies joined."""
    everything = np.arange(len(units))
    held, not_tuned_on = [], []
    for pair in pairs:
        try:
            tuning, out = (everything[np.asarray(points)] for points in pair)
        except (IndexError, TypeError, ValueError):
            raise ValueError(
                f"each split must be a pair (tuning, held out) of positions below {len(units)}"
            ) from None
        if np.isin(groups[out], groups[tuning]).any():
            raise ValueError(
                f"{name} leaks: a fold tunes on a point or a group that it holds out. "
                "Use a splitter that keeps groups whole, such as GroupKFold, or a number"
            )
        if np.isin(units[out], units[tuning]).any():
            raise ValueError(
                "some rows of val are exact copies of others, and these folds tune on one copy and "
                "hold out another. Drop the duplicates, or give folds a number, which keeps copies "
                f"together. {INDEPENDENT.format(m=len(units))}"
            )
        if not len(out) or not len(tuning):
            raise ValueError("every split of folds must have points on both sides")
        held.append(out)
        not_tuned_on.append(np.delete(everything, tuning))
    if len(held) < 2:
        raise ValueError("folds must give at least 2 splits")
    # A splitter that leaves gaps, as for a time series, says that points are not independent.
    has_gaps = sum(map(len, not_tuned_on)) > sum(map(len, held))
    freedom = min(len(held) - 1, units.max()) if has_gaps else units.max()
    return Split(held, not_tuned_on, units, int(freedom))
