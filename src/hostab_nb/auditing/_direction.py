"""Which way is better. Every audit decides it here, and works on losses from then on."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._basics import CHECKS, Floats, generator
from ._intervals import ANY_VALUE, Range
from ._metrics import Metric, refuse_sum, value_of


@dataclass(frozen=True)
class Direction:
    higher_is_better: bool
    value_range: Range = ANY_VALUE

    @property
    def sign(self) -> int:
        """The factor that makes a value a loss, and back."""
        return -1 if self.higher_is_better else 1


def decide(told: bool | None, shown: bool | None, source: str, call: str) -> bool:
    """What the caller ``told`` or the ``source`` has ``shown``. One must say, and both agree."""
    if shown is None:
        if told is None:
            raise ValueError(
                f"{source} does not show which way is better. Give "
                f"hs.{call}, higher_is_better=False) for losses or errors, and "
                "higher_is_better=True for scores, such as accuracies"
            )
        return bool(told)
    if told is not None and told != shown:
        raise ValueError(
            f"higher_is_better={told}, but {source} ranks the other way: leave higher_is_better "
            "out. If a search's scorer is an error, make it with greater_is_better=False"
        )
    return shown


def of_metric(
    metric: Metric, y: NDArray[Any], like: NDArray[Any], seen: Floats, told: bool | None, call: str
) -> Direction:
    """Higher is better if perfect predictions get more than shuffled ones and the real ones.

    The real predictions have the form of ``like``, and got the values ``seen``.
    """
    refuse_sum(metric, (y, like), "metric=lambda y, p: total(y, p) / len(y)")
    try:
        with warnings.catch_warnings(action="ignore"):
            ideal = _perfect(like, y)
            perfect = value_of(metric, y, ideal)
            rng = generator(0, CHECKS)
            shuffled = np.array([value_of(metric, y, rng.permutation(ideal)) for _ in range(5)])
    except Exception:  # the metric wants predictions in another form, and so cannot say
        perfect, shuffled = math.nan, np.zeros(1)
    slack = 1e-9 * np.abs(shuffled).max()
    others = np.append(shuffled, seen[np.isfinite(seen)])
    is_top = perfect >= others.max() - slack and perfect > shuffled.min() + slack
    is_bottom = perfect <= others.min() + slack and perfect < shuffled.max() - slack
    shown = bool(is_top) if is_top or is_bottom else None
    higher_is_better = decide(told, shown, "this metric, tried on perfect predictions,", call)

    end = round(perfect, 9)
    if shown is None or end not in (0, 1):  # then it may only be the best of what we tried
        return Direction(higher_is_better)
    return Direction(higher_is_better, (-math.inf, end) if is_top else (end, math.inf))


def _perfect(like: NDArray[Any], y: NDArray[Any]) -> NDArray[Any]:
    """The true values in the form of some predictions: as they are, or as certain chances."""
    if like.dtype.kind not in "biuf":
        return y
    labels = np.unique(y)
    if like.size != y.size:  # a column for each class
        return np.asarray(1.0 * (y.reshape(-1, 1) == labels))
    y = y.reshape(like.shape)
    are_chances = len(labels) == 2 and like.min() >= 0 and like.max() <= 1
    if y.dtype.kind not in "biuf" or (are_chances and not np.isin(like, labels).all()):
        return np.asarray(1.0 * (y == labels[-1]))
    return y.astype(np.result_type(y, like))
