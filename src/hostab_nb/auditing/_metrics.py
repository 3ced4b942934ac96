"""Metrics of a whole set, such as AUC or F1, which have no value on a single example."""

import math
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._basics import CHECKS, Floats, Indices, Mask, generator
from ._folds import Split
from ._intervals import ANY_VALUE, Range
from ._selection import Block, rounded

Metric: TypeAlias = Callable[[Any, Any], float]


@dataclass(frozen=True)
class Direction:
    higher_is_better: bool
    value_range: Range = ANY_VALUE


def value_of(metric: Metric, y: Any, predictions: Any) -> float:
    value = metric(y, predictions)
    if np.shape(value) != () or not math.isfinite(value):
        raise ValueError(f"metric must give one finite number, not {value}")
    return float(value)


def direction_of(
    metric: Metric, y: NDArray[Any], predictions: NDArray[Any], seen: Floats, told: bool | None
) -> Direction:
    """Which way is better, by what the metric gives to perfect predictions and to shuffled ones.

    ``predictions`` shows their form, and ``seen`` has the values that real ones got.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            ideal = _perfect_like(predictions, y)
            perfect = value_of(metric, y, ideal)
            rng = generator(0, CHECKS)
            shuffled = np.array([value_of(metric, y, rng.permutation(ideal)) for _ in range(5)])
    except Exception:  # the metric wants predictions in another form, and so cannot say
        perfect, shuffled = math.nan, np.zeros(1)
    slack = 1e-9 * np.abs(shuffled).max()
    others = np.append(shuffled, seen[np.isfinite(seen)])
    is_top = perfect >= others.max() - slack and perfect > shuffled.min() + slack
    is_bottom = perfect <= others.min() + slack and perfect < shuffled.max() - slack

    if not is_top and not is_bottom:
        if told is None:
            raise ValueError(
                "this metric does not show which way is better, even on perfect predictions: "
                "give higher_is_better=True for a score, or higher_is_better=False for a loss"
            )
        return Direction(told)
    if told is not None and told != is_top:
        raise ValueError(
            f"higher_is_better={told}, but perfect predictions get this metric's "
            f"{'highest' if is_top else 'lowest'} value, {perfect:g}: leave higher_is_better out"
        )
    end = round(perfect, 9)
    if end not in (0, 1):  # then it may only be the best of the predictions that we tried
        return Direction(bool(is_top))
    return Direction(bool(is_top), (-math.inf, end) if is_top else (end, math.inf))


def _perfect_like(predictions: NDArray[Any], y: NDArray[Any]) -> NDArray[Any]:
    """The true values in the form of these predictions: as they are, or as certain chances."""
    are_numbers = predictions.dtype.kind in "biuf"
    if predictions.shape == y.shape and (y.dtype.kind in "biuf" or not are_numbers):
        return y.astype(np.result_type(y, predictions)) if are_numbers else y
    chances = 1.0 * (y[:, None] == np.unique(y))
    return np.asarray(chances if predictions.ndim == 2 else chances[:, -1])


@dataclass(frozen=True)
class Predictions:
    """The trials' predictions, and the metric that scores them."""

    table: NDArray[Any]  # (trials, m, ...)
    y: NDArray[Any]
    metric: Metric
    failed: Mask

    @property
    def is_auc(self) -> bool:
        """scikit-learn's AUC spends most of its time on checks, so it is computed here."""
        theirs = getattr(sys.modules.get("sklearn.metrics"), "roc_auc_score", None)
        is_plain = self.table.ndim == 2 and self.y.ndim == 1 and self.table.dtype.kind in "biuf"
        return self.metric is theirs and is_plain and len(np.unique(self.y)) == 2

    def values(self, rows: Indices, points: Indices) -> Floats:
        """The metric of these trials on these examples. It is NaN for a trial that failed."""
        y = self.y[points]
        values = np.full(len(rows), np.nan)
        sound = ~self.failed[rows]
        if self.is_auc and len(np.unique(y)) == 2:
            values[sound] = _auc(y == np.unique(y)[1], self.table[np.ix_(rows[sound], points)])
            return values
        for i in np.flatnonzero(sound):
            try:
                values[i] = value_of(self.metric, y, self.table[rows[i], points])
            except Exception as error:
                note = f"This was metric, on row {rows[i]} and {len(points)} of the examples."
                if len(points) < len(self.y):
                    note += " It worked on them all: is a class too rare to leave out?"
                error.add_note(note)
                raise
        return values

    def block(self, rows: Indices, split: Split, sign: int, whole: Floats) -> Block:
        """The jackknife: the metric without each fold, and so what that fold adds to the ``whole``.

        A fold is never scored alone, since it may lack a class.
        """
        m = len(self.y)
        without = [sign * self.values(rows, points) for points in split.tuning_sets()]
        tuned = np.transpose(without)
        weights = [m / len(points) - 1 for points in split.not_tuned_on]
        added = (whole[rows, None] - tuned) * weights
        losses = added.repeat(split.sizes, 1)[:, split.points.argsort()]
        # Centred, since a metric's drift with the size of its set is not optimism.
        losses += whole[rows, None] - losses.mean(1, keepdims=True)
        return Block(rounded(tuned)[:, None], losses[:, None])


def _auc(is_positive: Mask, scores: NDArray[Any]) -> Floats:
    """For each row, the share of the pairs in which the positive scores higher. A tie is half."""
    positives = scores[:, is_positive]
    negatives = np.sort(scores[:, ~is_positive])
    half_pairs = [
        below.searchsorted(above, "left").sum() + below.searchsorted(above, "right").sum()
        for above, below in zip(positives, negatives, strict=True)
    ]
    return np.asarray(np.divide(half_pairs, 2 * positives.shape[1] * negatives.shape[1]))
