"""The tuner that `audit_tuner` was given, whatever form it came in."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .._basics import Floats, Indices
from ._direction import Direction


@dataclass(frozen=True)
class FoldRun:
    """A tuner's run without one fold. The values are the caller's, whichever way is better."""

    tuned: list[float]  # after each trial: the value on the tuning points, or the tuner's claim
    held: list[Floats]  # after each trial: a value for each held-out example, or one for the fold
    start: Floats | None  # the same for the untuned start
    direction: Direction  # only the first run looks into it
    is_claim: bool = False  # whether `tuned` is what the tuner itself reported
    choice: Any = None  # the parameters that it chose, if it says


@dataclass(frozen=True)
class Tuner:
    # Tunes on the first points and scores the second. It is told whether this is the first run,
    # which alone checks the score.
    run: Callable[[Indices, Indices, bool], FoldRun]
    fitted_as: str  # a sentence for the report, on how each fold is fitted and scored
    per_example: bool  # whether each example has a value, or only each fold
    classes: Indices | None  # what random folds share out evenly
    claimed: float | None = None  # what a fitted search reported on all the data
    winner: Any = None  # and what it chose there
