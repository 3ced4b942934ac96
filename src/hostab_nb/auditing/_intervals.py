"""How sure an audit can be: an approximate interval, and a bound that is proved."""

import math
from typing import Any, TypeAlias

import numpy as np
from scipy.optimize import brentq
from scipy.special import betaincinv, ndtri, rel_entr

from .._basics import Floats, Indices

Range: TypeAlias = tuple[float, float]
ANY_VALUE: Range = (-math.inf, math.inf)
RISK = 0.05  # the chance that an interval or a guarantee may fail

# The folds share their tuning points, so their errors are dependent and Student's interval is too
# narrow. tests/auditing/README.md says how these two factors were chosen.
VERDICT_WIDENING = 1.25
VARIANCE_INFLATION = 2  # a tuner that fits noise can double the estimate's variance


def checked_range(value_range: Any) -> Range | None:
    """The argument ``value_range``, as two floats."""
    if value_range is None:
        return None
    try:
        low, high = map(float, value_range)
    except (TypeError, ValueError):
        raise TypeError("value_range must be a pair of numbers, such as (0, 1)") from None
    if not low < high:
        raise ValueError(f"value_range = (low, high) needs low < high, but is {value_range}")
    return low, high


def is_within(values: Floats, value_range: Range) -> bool:
    """Whether all the finite values lie in the range."""
    outside = (values < value_range[0]) | (values > value_range[1])
    return not np.isfinite(values[outside]).any()


def require_within(values: Floats, value_range: Range | None) -> None:
    if value_range is not None and not is_within(values, value_range):
        finite = values[np.isfinite(values)]
        raise ValueError(
            f"the values run from {finite.min():g} to {finite.max():g}, "
            f"which is outside value_range = {value_range}"
        )


def is_binary(values: Floats) -> bool:
    """Whether all the finite values are 0 or 1."""
    parts = values[..., :64], values  # a first look is usually enough
    return all(((part == 0) | (part == 1) | ~np.isfinite(part)).all() for part in parts)


def interval_of_mean(estimate: float, margin: float, value_range: Range) -> Range:
    """The estimate and its margin. Values without a spread say nothing of how far it may be off."""
    low, high = value_range
    if not margin > 1e-12 * abs(estimate):
        return low, high
    return max(low, estimate - margin), min(high, estimate + margin)


def interval_of_share(share: float, margin: float, units: Indices) -> Range:
    """Wilson's interval, for the mean of zeros and ones of points in these ``units``.

    A sample with few mistakes understates their spread, so this takes the spread from each
    possible truth instead. The sample counts for less if its ``margin`` asks for that.
    """
    z = float(ndtri(1 - RISK / 2))
    share = min(1.0, max(0.0, share))
    if margin > 1e-12 and 0 < share < 1:
        size = min(len(units) / VARIANCE_INFLATION, share * (1 - share) * (z / margin) ** 2)
    else:
        size = len(np.unique(units)) / VARIANCE_INFLATION
    centre = (size * share + z**2 / 2) / (size + z**2)
    half = z * math.sqrt(size * share * (1 - share) + z**2 / 4) / (size + z**2)
    return max(0.0, min(share, centre - half)), min(1.0, max(share, centre + half))


def reaching_past(interval: Range, own: float, margin: float, value_range: Range) -> Range:
    """The interval, stretched to hold the kept trial's ``own`` figure and a little more.

    One good trial among many may win on all the data, and yet lose in most resamples. Then the
    estimate is far too gloomy, and the trial's own figure is about right.
    """
    reach = margin / 3  # about one standard error
    low = max(value_range[0], own - reach)
    high = min(value_range[1], own + reach)
    return min(interval[0], low), max(interval[1], high)


def guarantee(kept: Floats, trials: int, units: Indices, best: float, worst: float) -> float | None:
    """A bound on the ``kept`` trial's expected value in a unit, for all the trials at once.

    Each trial's bound fails with a chance of at most RISK / trials, so the choice among them does
    not matter. This is the union bound of the paper's Theorem 4. Each unit counts once, whatever
    its size: a sample cannot show how large the groups are that it missed.
    """
    if not math.isfinite(worst - best):
        return None
    losses = (kept - best) / (worst - best)  # from 0 to 1
    unit_means = np.bincount(units, losses) / np.bincount(units)
    return best + _hoeffding(unit_means.mean(), len(unit_means), RISK / trials) * (worst - best)


def guarantee_of_share(kept: Floats, trials: int, best: float) -> float:
    """The same for independent zeros and ones, by the bound of Clopper and Pearson."""
    mistakes, size = np.count_nonzero(kept != best), len(kept)
    if mistakes == size:
        return 1 - best
    rate = float(betaincinv(mistakes + 1, size - mistakes, 1 - RISK / trials))
    return abs(best - rate)


def _hoeffding(mean: float, size: int, risk: float) -> float:
    """The largest truth at which so low a mean has the chance ``risk``, by relative entropy."""

    def excess(truth: float) -> float:
        return float(size * (rel_entr(mean, truth) + rel_entr(1 - mean, 1 - truth)) + np.log(risk))

    top = 1 - 1e-15
    return 1.0 if mean >= top or excess(top) < 0 else float(brentq(excess, mean, top))
