"""From the losses of the folds to a report, for every kind of audit."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from .._basics import Floats, Mask, keep_work, progress
from . import _intervals as intervals
from ._direction import Direction
from ._folds import Split
from ._intervals import RISK, VARIANCE_INFLATION, VERDICT_WIDENING
from ._report import Audit
from ._selection import Scores, records_of

_BATCH = 2**15  # so many held-out losses are summed up in one go
_COLUMNS = [
    "val_loss",
    "heldout_loss",
    "change",
    "change_stderr",
    "margin",
    "diverged",
    "heldout_margin",
]


@dataclass(frozen=True)
class Subject:
    """What is audited, and how its numbers are to be read."""

    tuner: str
    points: str = "validation points"
    direction: Direction = Direction(False)  # if higher is better, the scores come negated
    conditions: tuple[str, ...] = ()  # sentences on what was read, and how each fold was fitted
    start: str | None = "the untuned start"  # what tuning is compared with, if anything
    ordered: bool = True  # whether it means anything to stop after some of the steps
    # The tuner's own loss at each step, if that is not its loss on the tuning points.
    claimed: Floats | None = None
    has_claim: bool = True  # False if all we have is the loss on the tuning points
    binary: bool | None = None  # whether values are 0 or 1; by default, as the held-out ones are
    precision: float = 2.0**-52


class _Means:
    """Means of held-out values over the folds that are ``alive``, with their standard errors."""

    def __init__(self, split: Split) -> None:
        self.split = split
        self.fold_starts = split.sizes.cumsum() - split.sizes
        units = split.units[split.points]
        self.unit_order = units.argsort()
        self.unit_starts = np.flatnonzero(np.diff(units[self.unit_order], prepend=-1))

    def by_fold(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self.fold_starts, axis=-1)

    def by_unit(self, values: Any) -> Any:
        if len(self.unit_starts) == len(self.unit_order):
            return values
        return np.add.reduceat(values.take(self.unit_order, -1), self.unit_starts, axis=-1)

    def unit_count(self, alive: Mask) -> Any:
        if alive.all():
            return np.full(alive.shape[:-1], len(self.unit_starts))
        return (self.by_unit(alive.repeat(self.split.sizes, -1)) > 0).sum(-1)

    def with_stderr(self, values: Floats, alive: Mask) -> tuple[Floats, Floats]:
        points = alive @ self.split.sizes
        folds = alive.sum(-1)
        units = self.unit_count(alive)
        mean = np.where(alive, self.by_fold(values), 0).sum(-1) / points
        residual = values - mean[..., None]
        if not alive.all():
            residual[~alive.repeat(self.split.sizes, -1)] = 0
        # The spread of the units misses whatever a fold's points share, such as the luck of a
        # training run. The spread of the folds has it, but is noisy. So take the larger.
        over_units = np.square(self.by_unit(residual)).sum(-1) * units / (units - 1)
        over_folds = np.square(self.by_fold(residual)).sum(-1) * folds / (folds - 1)
        variance = np.where(folds > 1, np.maximum(over_units, over_folds), np.nan)
        return mean, np.sqrt(variance) / points


class _Tally:
    """The rows of one split. Steps wait to be summed up together, and equal ones share a row."""

    def __init__(self, split: Split, precision: float, keep_held: bool) -> None:
        self.means = _Means(split)
        self.precision = precision
        self.keep_held = keep_held
        self.waiting: list[Scores] = []
        self.rows: list[Floats] = []  # each of shape (R, columns)
        self.held: list[Floats] = []  # for each row, its `Scores.held`
        self.row_of_step: list[int] = []

    def add(self, scores: Scores) -> None:
        if not self.waiting or scores is not self.waiting[-1]:
            if len(self.waiting) * scores.held.size > _BATCH:
                self._flush()
            self.waiting.append(scores)
            if self.keep_held:
                self.held.append(scores.held)
        self.row_of_step.append(len(self.rows) + len(self.waiting) - 1)

    def table(self, steps: int) -> Floats:
        """The first so many steps, in the shape (steps, R, columns)."""
        self._flush()
        return np.array(self.rows)[self.row_of_step[:steps]]

    def _flush(self) -> None:
        if self.waiting:
            with np.errstate(all="ignore"):  # a replica with no fold left is NaN throughout
                self.rows.extend(self._summed_up(self.waiting))
            self.waiting = []

    def _summed_up(self, steps: list[Scores]) -> Floats:
        split = self.means.split
        tuned = np.array([step.tuned for step in steps])
        held = np.array([step.held for step in steps])
        changes = held - np.array([step.start for step in steps])
        alive = np.isfinite(tuned + self.means.by_fold(changes))
        student = stdtrit(np.minimum(self.means.unit_count(alive) - 1, split.freedom), 1 - RISK / 2)
        heldout_loss, heldout_stderr = self.means.with_stderr(held, alive)
        change, change_stderr = self.means.with_stderr(changes, alive)
        # Rounding alone must not decide a verdict, as it could when the start itself wins.
        rounding = self.precision**0.5 * np.abs(heldout_loss)
        columns = {
            "val_loss": np.where(alive, tuned, 0) @ split.sizes / (alive @ split.sizes),
            "heldout_loss": heldout_loss,
            "change": change,
            "change_stderr": change_stderr,
            "margin": np.maximum(VERDICT_WIDENING * student * change_stderr, rounding),
            "diverged": (~alive).sum(-1),
            "heldout_margin": VARIANCE_INFLATION**0.5 * student * heldout_stderr,
        }
        return np.stack([columns[name] for name in _COLUMNS], -1)

    def first_near_the_best(self, losses: Floats, replica: int) -> int:
        """The first step within one standard error of the best, on the same held-out points."""
        # A step that is behind an earlier one could only pass for being noisier.
        *earlier, best = np.flatnonzero(records_of(losses)[0]).tolist()
        at_best = self.held[self.row_of_step[best]][replica]
        alive = np.ones(len(self.means.split.held), bool)
        for step in earlier:
            difference = self.held[self.row_of_step[step]][replica] - at_best
            with np.errstate(all="ignore"):
                stderr = self.means.with_stderr(difference, alive)[1]
            if losses[step] - losses[best] <= stderr:
                return int(step)
        return int(best)


def follow(
    splits: Sequence[Split],
    paths: Sequence[Iterable[Scores]],
    steps: range,
    subject: Subject,
    every: int = 1,
    finish: Callable[[Audit], Audit] = lambda report: report,
) -> list[Audit]:
    """Follow a tuner through its ``steps`` in each split, and report on each replica."""
    tallies = [_Tally(split, subject.precision, i == 0) for i, split in enumerate(splits)]
    recorded: list[int] = []

    def reports() -> list[Audit]:
        rows = np.array([tally.table(len(recorded)) for tally in tallies])
        return [
            finish(_report(replica_rows, recorded, subject, tallies[0], replica))
            for replica, replica_rows in enumerate(rows.transpose(2, 3, 0, 1))
        ]

    try:
        together = progress(zip(*paths, strict=True), len(steps), "audit")
        for step, scores in zip(steps, together, strict=True):
            if step % every == 0 or step == steps[-1]:
                for tally, each in zip(tallies, scores, strict=True):
                    tally.add(each)
                recorded.append(step)
    except KeyboardInterrupt as error:
        so_far = reports() if recorded else [None]
        keep_work(error, so_far if len(so_far) > 1 else so_far[0])
        raise
    return reports()


def _report(rows: Floats, steps: list[int], subject: Subject, first: _Tally, replica: int) -> Audit:
    """One replica's report, from its rows of shape (columns, splits, steps)."""
    by_split = dict(zip(_COLUMNS, rows, strict=True))
    mean = dict(zip(_COLUMNS, rows.mean(1), strict=True))
    claimed = by_split["val_loss"]
    if subject.claimed is not None:
        claimed = subject.claimed[None, : len(steps)]
    optimism = by_split["heldout_loss"] - claimed
    diverged = by_split["diverged"].max(0).astype(int)
    sign = subject.direction.sign
    table = pd.DataFrame(
        {
            "step": steps,
            "val_loss": sign * claimed.mean(0),
            "heldout_loss": sign * mean["heldout_loss"],
            "optimism": optimism.mean(0),
            "change": sign * mean["change"],
            "change_stderr": mean["change_stderr"],
            "margin": mean["margin"],
            "diverged": diverged,
            "heldout_margin": mean["heldout_margin"],
        }
    )

    split = first.means.split
    binary = subject.binary
    if binary is None:
        binary = intervals.is_binary(sign * first.held[-1][replica])
    value_range = (0.0, 1.0) if binary else subject.direction.value_range
    interval, enough = (math.nan, math.nan), None
    if not diverged[-1]:
        estimate = float(sign * mean["heldout_loss"][-1])
        margin = float(mean["heldout_margin"][-1])
        if binary:
            units = split.units[np.unique(split.points)]
            interval = intervals.interval_of_share(estimate, margin, units)
        else:
            interval = intervals.interval_of_mean(estimate, margin, value_range)
        if subject.ordered:
            losses = np.where(diverged, np.nan, mean["heldout_loss"])
            enough = steps[first.first_near_the_best(losses, replica)]
    return Audit(
        table=table,
        tuner=subject.tuner,
        m=len(split.units),
        folds=len(split.held),
        tuning_size=split.tuning_size,
        optimisms=tuple(optimism[:, -1].tolist()),
        higher_is_better=subject.direction.higher_is_better,
        value_range=value_range,
        compared_with=subject.start,
        conditions=subject.conditions,
        groups=int(split.units.max()) + 1,
        points=subject.points,
        has_claim=subject.has_claim,
        interval=interval,
        enough=enough,
    )
