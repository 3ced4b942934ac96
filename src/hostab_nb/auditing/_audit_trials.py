"""Audit a list of trials that was fixed in advance: choose again without each fold."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from .._basics import Floats, warn
from . import _intervals as intervals
from ._folds import Split, random_splits
from ._metrics import Metric
from ._report import SEARCH, Audit, trial_name
from ._scored import Predictions
from ._selection import Block, best_so_far, records_of, rounded, shares_won
from ._summary import summarise
from ._trials import Trials, read_trials

_FIXED = "The trials must have been fixed in advance, and not chosen by these scores."
_FOLDS = 5


def audit_trials(
    losses: Any,
    groups: Any = None,
    start: Any = None,
    seed: int = 0,
    *,
    higher_is_better: bool | None = None,
    y: Any = None,
    metric: Metric | None = None,
    repeats: int = 10,
    cv: Any = None,
    value_range: tuple[float, float] | None = None,
) -> Audit:
    """Estimate what choosing the best of many trials gives on new data. Nothing is retrained.

    The choice is made again on four fifths of the columns, and its winner is scored on the rest.
    This is the bias correction of Tsamardinos, Greasidou and Borboudakis (2018), with resamples
    that are drawn without replacement.

    **The trials must have been chosen without these scores**, as in a grid or a random search. The
    later trials of an adaptive tuner, such as Optuna's TPE, have already seen every column. A
    table of numbers cannot show that, and their optimism would come out far too small. Use
    :func:`audit_tuner` for those.

    Args:
        losses: A fitted ``GridSearchCV`` or ``RandomizedSearchCV``, or its saved ``cv_results_``.
            Or a table, with one row per trial in the order tried, and one column per validation
            example or per fold; no two columns may share an example. Labelled columns must be the
            same words with one number, such as ``fold0, fold1, ...``. With ``metric``, the
            predictions. A trial that failed, and has a NaN or an infinity, is skipped and counted.
        groups: A label for each column. Columns of one group are held out together.
        start: The untuned default among the trials: its parameters, its row's label or its
            position. A verdict needs it.
        seed: Fixes the resamples.
        higher_is_better: Whether the values are scores. A table must say. A search knows, and a
            ``metric`` is tried on perfect predictions.
        y: The true value of each example, for ``metric``.
        metric: ``(y, predictions)`` to one number for a whole set, such as ``roc_auc_score``.
            It gets NumPy arrays, and is called five times for each trial and repeat.
        repeats: How many random splits into five folds to average.
        cv: For a saved ``cv_results_``, what the search had as its ``cv``: a number of folds, a
            splitter or a list of splits. Repeated folds are audited one repetition at a time.
        value_range: The least and the greatest value that is possible. The interval stays within
            them, and with a column for each example the report has a ``guarantee``. It is known
            for a table of zeros and ones.

    Example:
        A hundred trials that are all worth 0. The best of them seems better.

        >>> table = np.random.default_rng(0).normal(size=(100, 50))
        >>> report = audit_trials(table, higher_is_better=False)
        >>> report.optimism > 0.2, report.interval[0] < 0 < report.interval[1]
        (True, True)
    """
    value_range = intervals.checked_range(value_range)
    trials = read_trials(losses, groups, start, seed, higher_is_better, y, metric, cv, value_range)
    splits = _splits(trials, seed, repeats)
    order, share_ties = trials.order, not trials.table.first_wins
    is_record, records = records_of(trials.scored.losses[order])
    # Without a start, the first trial that worked stands in.
    untuned_row = order[is_record][:1] if trials.start is None else np.array([trials.start])

    # As `summarise` consumes each split's blocks, their tuning losses collect here.
    tuning_losses: list[list[Floats]] = [[] for _ in splits]
    paths = []
    for split, seen in zip(splits, tuning_losses, strict=True):
        [untuned] = trials.scored.block(untuned_row, split).losses
        paths.append(best_so_far(split, _blocks(trials, split, seen), untuned, share_ties))
    [report] = summarise(
        splits,
        paths,
        range(1, len(order) + 1),
        partial(_describe, trials, tuning_losses),
        direction=trials.direction,
        claimed=np.where(np.isfinite(records), records, np.nan),
        ordered=trials.table.ordered,
        binary=trials.binary,
    )
    return report


def _splits(trials: Trials, seed: int, repeats: int) -> list[Split]:
    """Random splits of the columns. Those of repeated folds stay within one repetition."""
    units, everything = trials.units, np.arange(len(trials.units))
    rounds = trials.table.rounds or [everything]
    units_of_a_round = units[rounds[0]]
    count = len(np.unique(units_of_a_round))
    if count < _FOLDS:
        what = trials.table.points if count == len(rounds[0]) else "groups"
        if count < 2:
            raise ValueError(f"too few {what} ({count}): an audit needs at least 2, and better 5")
        warn(f"too few {what} ({count}) to say much, so the interval is wide: use 5 or more")
    folds = min(count, _FOLDS)
    inner = random_splits(folds, units_of_a_round, seed, repeats)
    is_jackknife = isinstance(trials.scored, Predictions)  # which gives one value a fold
    freedom = (folds if is_jackknife else count) - 1
    splits = []
    for columns, split in product(rounds, inner):
        elsewhere = np.delete(everything, columns)
        held = [columns[points] for points in split.held]
        not_tuned_on = [np.append(columns[points], elsewhere) for points in split.not_tuned_on]
        splits.append(Split(held, not_tuned_on, units, freedom))
    return splits


def _blocks(trials: Trials, split: Split, seen: list[Floats]) -> Iterator[Block]:
    size = trials.scored.block_size
    for first in range(0, len(trials.order), size):
        block = trials.scored.block(trials.order[first : first + size], split)
        seen.append(block.tuned[:, 0])
        yield block


def _describe(trials: Trials, tuning_losses: list[list[Floats]], **measured: Any) -> Audit:
    """The report, with what is known of the kept trial and its rivals."""
    table = trials.table
    report = Audit(
        tuner=SEARCH,
        points=table.points,
        conditions=(table.read_as, _FIXED),
        compared_with=None if trials.start is None else "the untuned start",
        **measured,
    )
    if report.doubt:
        return report
    rows = trials.order[: len(report.table)]  # fewer than all after Ctrl-C
    kept = table.kept
    if kept is None:
        in_order = np.sort(rows)
        is_record, _ = records_of(rounded(trials.scored.losses[in_order]))
        kept = int(in_order[is_record][-1])

    tuned = np.hstack([np.vstack(seen)[: len(rows)] for seen in tuning_losses])
    shares = shares_won(tuned, share_ties=not table.first_wins)
    most_first = np.lexsort((rows, -shares))[: np.count_nonzero(shares)]
    names = [table.names[row] for row in rows[most_first]]
    labels = [trial_name(name) if isinstance(name, dict) else name for name in names]
    last = report.table.iloc[-1]
    claimed, margin = float(last.val_loss), float(last.heldout_margin)
    return replace(
        report,
        interval=intervals.reaching_past(report.interval, claimed, margin, report.value_range),
        failed=int(np.isnan(trials.scored.losses[rows]).sum()),
        winner=table.names[kept],
        rivals=pd.Series(shares[most_first], labels, name="share won"),
        guarantee=_guarantee(trials, kept),
    )


def _guarantee(trials: Trials, kept: int) -> float | None:
    # A metric is no mean over examples, and folds share their training data.
    if isinstance(trials.scored, Predictions) or trials.table.points == "folds":
        return None
    low, high = trials.direction.value_range
    best, worst = (high, low) if trials.direction.higher_is_better else (low, high)
    values, count = trials.table.values[kept], len(trials.scored.losses)
    if trials.binary and trials.units.max() + 1 == len(values):
        return intervals.guarantee_of_share(values, count, best)
    return intervals.guarantee(values, count, trials.units, best, worst)
