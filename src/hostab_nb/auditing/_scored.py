"""The two ways to score trials on some of the columns: by the mean, or by a metric."""

import sys
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._basics import Floats, Indices, Mask
from ._folds import Split
from ._metrics import Metric, value_of
from ._selection import Block, rounded


@dataclass(frozen=True)
class Means:
    """Trials whose loss is the mean of their cells."""

    cells: Floats  # (trials, m) losses; 0 in a trial that failed, since finite sums are faster
    failed: Mask
    block_size = 100  # how many trials to score in one go

    @cached_property
    def losses(self) -> Floats:
        """Each trial's loss on all the columns. It is NaN for a trial that failed."""
        return np.where(self.failed, np.nan, self.cells.mean(1))

    def block(self, rows: Indices, split: Split) -> Block:
        is_run = (np.diff(rows) == 1).all()  # then a view will do, which is faster
        part = self.cells[rows[0] : rows[-1] + 1] if is_run else self.cells[rows]
        tuned = np.where(self.failed[rows, None], np.nan, rounded(split.tuning_means(part)))
        return Block(tuned[:, None], part[:, None])


@dataclass(frozen=True)
class Predictions:
    """Trials whose loss is a metric of their predictions, times ``sign``."""

    table: NDArray[Any]  # (trials, m, ...)
    failed: Mask
    y: NDArray[Any]
    metric: Metric
    sign: int
    losses: Floats

    @property
    def block_size(self) -> int:
        """One trial at a time, so that a slow metric can be stopped."""
        return Means.block_size if _is_auc(self.metric, self.y, self.table) else 1

    def block(self, rows: Indices, split: Split) -> Block:
        """The jackknife: the metric without each fold, and so what that fold adds to the whole.

        A fold is never scored alone, since it may lack a class.
        """
        table, failed, whole = self.table[rows], self.failed[rows], self.losses[rows, None]
        without = [
            metric_by_trial(self.metric, self.y[points], table.take(points, 1), failed)
            for points in split.tuning_sets()
        ]
        tuned = self.sign * np.transpose(without)
        weights = [len(self.y) / len(points) - 1 for points in split.not_tuned_on]
        added = (whole - tuned) * weights
        losses = added.repeat(split.sizes, 1)[:, split.points.argsort()]
        # Centred, since a metric's drift with the size of its set is not optimism.
        losses += whole - losses.mean(1, keepdims=True)
        return Block(rounded(tuned)[:, None], losses[:, None])


def metric_by_trial(metric: Metric, y: NDArray[Any], table: NDArray[Any], failed: Mask) -> Floats:
    """The metric of each row of predictions. It is NaN for a trial that failed."""
    values = np.full(len(table), np.nan)
    if _is_auc(metric, y, table):
        values[~failed] = _auc(y == np.unique(y)[1], table[~failed])
    else:
        values[~failed] = [value_of(metric, y, row) for row in table[~failed]]
    return values


def _is_auc(metric: Metric, y: NDArray[Any], table: NDArray[Any]) -> bool:
    """scikit-learn's AUC spends most of its time on checks, so it is computed here."""
    theirs = getattr(sys.modules.get("sklearn.metrics"), "roc_auc_score", None)
    is_plain = table.ndim == 2 and y.ndim == 1 and table.dtype.kind in "biuf"
    return metric is theirs and is_plain and len(np.unique(y)) == 2


def _auc(is_positive: Mask, scores: NDArray[Any]) -> Floats:
    """For each row, the share of the pairs in which the positive scores higher. A tie is half."""
    positives = scores[:, is_positive]
    negatives = np.sort(scores[:, ~is_positive])
    half_pairs = [
        below.searchsorted(above, "left").sum() + below.searchsorted(above, "right").sum()
        for above, below in zip(positives, negatives, strict=True)
    ]
    return np.asarray(np.divide(half_pairs, 2 * positives.shape[1] * negatives.shape[1]))
