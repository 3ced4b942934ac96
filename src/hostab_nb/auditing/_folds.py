"""Splits of a validation set: which points each fold holds out, and which it tunes on."""

import copy
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from .._basics import MOST_LISTED, SPLITS, Floats, Indices, generator, whole_number
from .._tables import require_same_rows, row_labels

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
    def tuning_size(self) -> int:
        """How many points a fold tunes on, on average."""
        return len(self.units) - round(
            float(np.mean([len(points) for points in self.not_tuned_on]))
        )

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


@dataclass(frozen=True)
class Shown:
    """What a scikit-learn splitter is shown."""

    X: Any
    y: Any
    groups: Indices | None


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


def is_listed(folds: Any) -> bool:
    """Whether ``folds`` holds the splits themselves."""
    return isinstance(folds, Iterable) and not isinstance(folds, str)


def seeded(splitter: Any, seed: int) -> Any:
    """A copy of a splitter that shuffles by ``seed``, unless it has a seed of its own."""
    splitter = copy.deepcopy(splitter)
    if getattr(splitter, "random_state", 0) is None:
        splitter.random_state = seed % 2**32
    return splitter


def make_splits(
    folds: Any,
    units: Indices,
    seed: int,
    repeats: int,
    shown: Shown | None = None,
    classes: Indices | None = None,
) -> list[Split]:
    """The splits that an audit's arguments ask for. Random folds share the ``classes`` evenly."""
    seed = whole_number("seed", seed, 0)
    repeats = whole_number("repeats", repeats, 1, MOST_LISTED)
    unit_count = int(units.max()) + 1
    grouped = unit_count < len(units)
    if is_splitter(folds) or is_listed(folds):
        if repeats > 1:
            raise ValueError("repeats needs a number of folds: a splitter does its own repeating")
        if shown is None or not is_splitter(folds):
            return [_from_pairs("this list of splits", folds, units)]
        pairs = seeded(folds, seed).split(shown.X, shown.y, shown.groups)
        return [_from_pairs(type(folds).__name__, pairs, units)]

    folds = whole_number("folds", folds, 2)
    if unit_count < folds:
        what = "groups" if grouped else "points"
        remedy = (
            f"use folds={unit_count}" if unit_count > 1 else f"an audit needs at least 2 {what}"
        )
        raise ValueError(f"val has fewer {what} ({unit_count}) than folds ({folds}): {remedy}")
    if folds == unit_count:  # there is only one way to leave one out
        repeats = 1
    streams = [generator(seed, SPLITS)] + [generator(seed, SPLITS, i) for i in range(1, repeats)]
    if classes is None or grouped:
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
    by_class = np.lexsort((rng.random(len(units)), classes))
    held = _members(by_class.argsort() % folds)
    return Split(held, held, units, len(units) - 1)


def _from_pairs(name: str, pairs: Iterable[Any], units: Indices) -> Split:
    everything = np.arange(len(units))
    held, not_tuned_on = [], []
    for pair in pairs:
        try:
            tuning, out = (everything[np.asarray(points)] for points in pair)
        except (IndexError, TypeError, ValueError):
            raise ValueError(
                f"each split must be a pair (tuning, held out) of positions below {len(units)}"
            ) from None
        if np.isin(units[out], units[tuning]).any():
            raise ValueError(
                f"{name} leaks: a fold tunes on a point or a group that it holds out. "
                "Use a splitter that keeps groups whole, such as GroupKFold, or a number"
            )
        if not len(out) or not len(tuning):
            raise ValueError("every split of folds must have points on both sides")
        held.append(out)
        not_tuned_on.append(np.delete(everything, tuning))
    if len(held) < 2:
        raise ValueError("folds must give at least 2 splits")
    # A splitter that leaves gaps, as for a time series, says that points are not independent.
    has_gaps = sum(map(len, not_tuned_on)) > sum(map(len, held))
    return Split(held, not_tuned_on, units, len(held) - 1 if has_gaps else int(units.max()))
