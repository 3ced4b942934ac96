"""From the losses of the folds to a report, for every kind of audit."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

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
_LOSSES = Direction(higher_is_better=False)


class _Row(NamedTuple):
    """What the folds of a split come to at one step. `Audit.table` describes the columns."""

    val_loss: Floats
    heldout_loss: Floats
    change: Floats
    change_stderr: Floats
    margin: Floats
    diverged: Floats
    heldout_margin: Floats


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

    def units_alive(self, alive: Mask) -> Any:
        if alive.all():
            return np.full(alive.shape[:-1], len(self.unit_starts))
        return (self.by_unit(alive.repeat(self.split.sizes, -1)) > 0).sum(-1)

    def with_stderr(self, values: Floats, alive: Mask) -> tuple[Floats, Floats]:
        points = alive @ self.split.sizes
        folds = alive.sum(-1)
        units = self.units_alive(alive)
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
        freedom = np.minimum(self.means.units_alive(alive) - 1, split.freedom)
        student = stdtrit(freedom, 1 - RISK / 2)
        heldout_loss, heldout_stderr = self.means.with_stderr(held, alive)
        change, change_stderr = self.means.with_stderr(changes, alive)
        # Rounding alone must not decide a verdict, as it could when the start itself wins.
        rounding = self.precision**0.5 * np.abs(heldout_loss)
        row = _Row(
            val_loss=np.where(alive, tuned, 0) @ split.sizes / (alive @ split.sizes),
            heldout_loss=heldout_loss,
            change=change,
            change_stderr=change_stderr,
            margin=np.maximum(VERDICT_WIDENING * student * change_stderr, rounding),
            diverged=(~alive).sum(-1),
            heldout_margin=VARIANCE_INFLATION**0.5 * student * heldout_stderr,
        )
        return np.stack(row, -1)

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


def summarise(
    splits: Sequence[Split],
    paths: Sequence[Iterable[Scores]],
    steps: range,
    describe: Callable[..., Audit],
    *,
    direction: Direction = _LOSSES,  # if higher is better, the scores come negated
    claimed: Floats | None = None,  # the tuner's own losses, if not those on the tuning points
    ordered: bool = True,  # whether it means anything to stop after some of the steps
    binary: bool | None = None,  # whether values are 0 or 1; by default, as the held-out ones are
    precision: float = 2.0**-52,
    every: int = 1,
) -> list[Audit]:
    """Follow a tuner's path through its ``steps`` in each split, and report on each replica.

    ``describe`` gets the fields of `Audit` that were measured, and adds what was audited.
    """
    tallies = [_Tally(split, precision, keep_held=i == 0) for i, split in enumerate(splits)]
    first, split = tallies[0], splits[0]
    recorded: list[int] = []

    def report_on(replica: int, rows: Floats) -> Audit:
        by_split = _Row(*rows)
        own = by_split.val_loss if claimed is None else claimed[None, : len(recorded)]
        optimism = by_split.heldout_loss - own
        mean = _Row(*rows.mean(1))._replace(val_loss=own.mean(0), diverged=by_split.diverged.max(0))

        is_binary = binary
        if is_binary is None:
            is_binary = intervals.is_binary(direction.sign * first.held[-1][replica])
        interval, enough = (math.nan, math.nan), None
        if not mean.diverged[-1]:
            interval = _interval(mean, direction, split, is_binary)
            if ordered:
                losses = np.where(mean.diverged, np.nan, mean.heldout_loss)
                enough = recorded[first.first_near_the_best(losses, replica)]
        return describe(
            table=_table(recorded, mean, optimism.mean(0), direction.sign),
            m=len(split.units),
            folds=len(split.held),
            tuning_size=split.tuning_size,
            groups=split.unit_count,
            optimisms=tuple(optimism[:, -1].tolist()),
            higher_is_better=direction.higher_is_better,
            value_range=(0.0, 1.0) if is_binary else direction.value_range,
            interval=interval,
            enough=enough,
        )

    def reports() -> list[Audit]:
        tables = np.array([tally.table(len(recorded)) for tally in tallies])
        by_replica = tables.transpose(2, 3, 0, 1)  # each of the shape (columns, splits, steps)
        return [report_on(replica, rows) for replica, rows in enumerate(by_replica)]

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


def _table(steps: list[int], mean: _Row, optimism: Floats, sign: int) -> pd.DataFrame:
    """The table of a report, in which losses have become the caller's values again."""
    signed = mean._replace(
        val_loss=sign * mean.val_loss,
        heldout_loss=sign * mean.heldout_loss,
        change=sign * mean.change,
        diverged=mean.diverged.astype(int),
    )
    columns = [("step", steps), *signed._asdict().items()]
    columns.insert(3, ("optimism", optimism))
    return pd.DataFrame(dict(columns))


def _interval(mean: _Row, direction: Direction, split: Split, binary: bool) -> intervals.Range:
    estimate = float(direction.sign * mean.heldout_loss[-1])
    margin = float(mean.heldout_margin[-1])
    if binary:
        return intervals.interval_of_share(estimate, margin, split.units[np.unique(split.points)])
    return intervals.interval_of_mean(estimate, margin, direction.value_range)
