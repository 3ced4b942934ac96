"""Metrics of a whole set, such as AUC or F1, which have no value on a single example."""

import inspect
import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._basics import Floats, Indices, Mask
from ._examples import row_count, take
from ._folds import Split
from ._selection import Block, rounded

Metric: TypeAlias = Callable[[Any, Any], float]


def require_metric(metric: Any) -> None:
    """Refuse the name of a score, and a scorer, which takes a model."""
    try:
        inspect.signature(metric).bind("y", "predictions")
    except ValueError:  # a compiled function does not show its arguments
        pass
    except TypeError:
        raise TypeError(
            f"metric must be a function of (y, predictions), and not a name or a scorer, as "
            f"{metric!r} is. Give the function itself, such as "
            "metric=sklearn.metrics.accuracy_score"
        ) from None


def value_of(metric: Metric, y: Any, predictions: Any) -> float:
    value = metric(y, predictions)
    if np.shape(value) != () or not math.isfinite(value):
        raise ValueError(f"metric must give one finite number, not {value}")
    return float(value)


def refuse_sum(score: Callable[..., float], data: Sequence[Any], remedy: str) -> None:
    """Sets of different sizes are compared, so a score must not grow in step with the rows."""
    rows = np.arange(row_count(data[0]))
    once, twice, thrice = (score(*(take(x, rows.repeat(n)) for x in data)) for n in (1, 2, 3))
    growth = twice - once
    # A sum may have a small term that grows more slowly, as the BIC has.
    if abs(growth) > abs(once) / 4 and math.isclose(thrice - twice, growth, rel_tol=0.2):
        raise ValueError(
            "this score is a sum over the examples, so folds of different sizes cannot be "
            f"compared. Take the mean, as in {remedy}"
        )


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
