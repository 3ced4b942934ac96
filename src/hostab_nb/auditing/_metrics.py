"""Metrics of a whole set, such as AUC or F1, which have no value on a single example."""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ._examples import row_count, take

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
    try:
        value = metric(y, predictions)
    except Exception as error:
        error.add_note(
            f"This was metric, on {len(y)} examples. If it works on all, is a class too rare?"
        )
        raise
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
