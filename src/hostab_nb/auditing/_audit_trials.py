"""Audit a list of trials that was fixed in advance: choose again without each fold."""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from .._basics import CHECKS, Floats, Indices, Mask, generator, warn, whole_number
from .._tables import require_same_rows
from . import _intervals as intervals
from ._copies import copied_columns, joined
from ._folds import Split, make_splits, units_of
from ._intervals import Range
from ._metrics import Metric, Predictions, direction_of
from ._read_search import is_estimator, is_results, read_results, read_search
from ._read_table import read_predictions, read_table
from ._report import Audit
from ._selection import Block, best_so_far, rounded, shares_won
from ._summary import Subject, follow
from ._trials import Trials, plain
from ._wording import SEARCH, trial_name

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
            example or per fold; no two columns may share an example. Labelled columns must be of
            one family, such as ``fold0, fold1, ...``. With ``metric``, the predictions. A trial
            that failed, and has a NaN or an infinity, is skipped and counted.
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
    trials = _read(losses, y, metric, groups, cv)
    failed = _failed(trials)
    start_row = None if start is None else trials.row_of(start)
    if start_row is not None and failed[start_row]:
        raise ValueError("the start has a NaN or infinity")
    if metric is None:
        scored = _of_values(trials, failed, higher_is_better, value_range)
    else:
        y = _one_per_column("y", y, losses, trials)
        predictions = Predictions(trials.values, np.asarray(plain(y)), metric, failed)
        scored = _of_predictions(predictions, higher_is_better, value_range)

    groups = _one_per_column("groups", groups, losses, trials)
    units = units_of(groups, trials.values.shape[1], [y])
    if metric is None and trials.points != "folds":
        units = joined(units, copied_columns(trials.values))
    splits = _splits(trials, units, seed, repeats)
    if metric is not None:  # the jackknife gives one value a fold
        splits = [replace(split, freedom=len(split.held) - 1) for split in splits]
    return _choose_again(trials, scored, splits, start_row, seed)


def _read(given: Any, y: Any, metric: Metric | None, groups: Any, cv: Any) -> Trials:
    if (y is None) != (metric is None):
        raise ValueError("give y and metric together, with predictions in place of losses")
    if is_estimator(given) or is_results(given):
        if groups is not None or metric is not None:
            raise ValueError(
                "a search's columns are its folds: give groups and metric to the search"
            )
        return read_search(given, cv) if is_estimator(given) else read_results(given, cv)
    if cv is not None:
        raise ValueError("cv is for a saved cv_results_, with columns such as split0_test_score")
    return read_table(given) if metric is None else read_predictions(given)


def _failed(trials: Trials) -> Mask:
    values = trials.values
    lost = ~np.isfinite(values) if values.dtype == float else pd.isna(values)
    failed = np.asarray(lost.reshape(len(values), -1).any(1))
    if failed.all():
        raise ValueError("every trial has a NaN or infinity")
    return failed


def _one_per_column(name: str, given: Any, table: Any, trials: Trials) -> Any:
    """``y`` or ``groups``, without the entries of the columns that were dropped as empty."""
    if given is None:
        return None
    require_same_rows(name, given, getattr(table, "columns", None))
    count, m = trials.values.shape[:2]
    if len(given) == m:
        return given
    if trials.columns is not None and len(given) == len(trials.columns):
        return np.asarray(given)[trials.columns]
    hint = "the table looks transposed" if len(given) == count else "give one for each"
    raise ValueError(f"{name} has {len(given)} entries, for {m} columns: {hint}")


@dataclass(frozen=True)
class _Scored:
    """The trials as losses, which are the values negated if higher is better."""

    on_all_columns: Floats  # each trial's loss; NaN if it failed
    block: Callable[[Indices, Split], Block]  # of these rows, in this split
    block_size: int
    higher_is_better: bool
    value_range: Range
    binary: bool = False
    is_mean: bool = True  # whether a trial's value is a mean over the columns


def _of_values(trials: Trials, failed: Mask, told: bool | None, value_range: Any) -> _Scored:
    higher_is_better = trials.higher_is_better if told is None else told
    if higher_is_better is None:
        raise ValueError(
            "a table does not say which way is better. Give "
            "hs.audit_trials(table, higher_is_better=False) for losses or errors, and "
            "higher_is_better=True for scores, such as those of cross_val_score"
        )
    if trials.higher_is_better not in (None, higher_is_better):
        raise ValueError(
            f"higher_is_better={told}, but this search ranked its trials the other way. "
            "If its scorer is an error, search again with make_scorer(..., greater_is_better=False)"
        )
    values = trials.values
    known_range = trials.value_range
    binary = intervals.is_binary(values[:, :64]) and intervals.is_binary(values)
    if value_range is not None:
        known_range = intervals.checked_range(value_range)
        intervals.require_within(values, known_range)
        binary = binary and known_range == (0, 1)
    elif binary:
        known_range = (0.0, 1.0)

    losses = np.multiply(values, -1 if higher_is_better else 1, order="C")
    losses[failed] = 0  # kept finite, which is faster: these rows are never chosen

    def block(rows: Indices, split: Split) -> Block:
        is_run = (np.diff(rows) == 1).all()
        part = losses[rows[0] : rows[-1] + 1] if is_run else losses[rows]  # a view, if it can be
        tuned = np.where(failed[rows, None], np.nan, rounded(split.tuning_means(part)))
        return Block(tuned[:, None], part[:, None])

    on_all_columns = np.where(failed, np.nan, losses.mean(1))
    return _Scored(on_all_columns, block, 100, higher_is_better, known_range, binary)


def _of_predictions(predictions: Predictions, told: bool | None, value_range: Any) -> _Scored:
    count, m = predictions.table.shape[:2]
    values = predictions.values(np.arange(count), np.arange(m))
    example = predictions.table[predictions.failed.argmin()]
    direction = direction_of(predictions.metric, predictions.y, example, values, told)
    known_range = direction.value_range
    if value_range is not None:
        known_range = intervals.checked_range(value_range)
        intervals.require_within(values, known_range)
    sign = -1 if direction.higher_is_better else 1
    on_all_columns = sign * values

    def block(rows: Indices, split: Split) -> Block:
        return predictions.block(rows, split, sign, on_all_columns)

    size = 100 if predictions.is_auc else 1  # a slow metric shows its progress, and can be stopped
    return _Scored(
        on_all_columns, block, size, direction.higher_is_better, known_range, is_mean=False
    )


def _splits(trials: Trials, units: Indices, seed: int, repeats: int) -> list[Split]:
    """Random splits of the columns. Those of repeated folds stay within one repetition."""
    everything = np.arange(len(units))
    rounds = trials.rounds or [everything]
    count = len(np.unique(units[rounds[0]]))
    if count < _FOLDS:
        what = trials.points if count == len(rounds[0]) else "groups"
        if count < 2:
            raise ValueError(f"too few {what} ({count}): an audit needs at least 2, and better 5")
        warn(f"too few {what} ({count}) to say much, so the interval is wide: use 5 or more")
    folds = min(count, _FOLDS)
    if len(rounds) == 1:
        return make_splits(folds, units, seed, repeats)
    splits = []
    for columns in rounds:
        elsewhere = np.delete(everything, columns)
        for inner in make_splits(folds, np.arange(count), seed, repeats):
            held = [columns[points] for points in inner.held]
            not_tuned_on = [
                np.concatenate([columns[points], elsewhere]) for points in inner.not_tuned_on
            ]
            splits.append(Split(held, not_tuned_on, units, inner.freedom))
    return splits


def _is_sorted(on_all_columns: Floats) -> bool:
    steps = np.diff(rounded(on_all_columns[np.isfinite(on_all_columns)]))
    one_way = (steps >= 0).all() or (steps <= 0).all()
    return bool(len(steps) > 1 and steps.any() and one_way)


def _choose_again(
    trials: Trials, scored: _Scored, splits: list[Split], start_row: int | None, seed: int
) -> Audit:
    """Score the splits, and report."""
    count = len(scored.on_all_columns)
    order = np.arange(count)
    ordered, share_ties = trials.ordered, not trials.first_wins
    if trials.kept is None and _is_sorted(scored.on_all_columns):
        # That order was made from the held-out scores too, so it must play no part. A shuffle by
        # the seed alone would not do: it would put the same ranks first in every table.
        checksum = zlib.crc32(np.sort(rounded(scored.on_all_columns)).tobytes())
        order = generator(whole_number("seed", seed, 0), CHECKS, checksum).permutation(count)
        ordered, share_ties = False, True
    first_sound = order[np.isfinite(scored.on_all_columns[order]).argmax()]
    untuned_row = np.array([first_sound if start_row is None else start_row])
    # As `follow` consumes each split's blocks, their tuning losses collect here for `finish`.
    tuning_losses: list[list[Floats]] = [[] for _ in splits]

    def blocks(split: Split, seen: list[Floats]) -> Iterator[Block]:
        for first in range(0, count, scored.block_size):
            block = scored.block(order[first : first + scored.block_size], split)
            seen.append(block.tuned[:, 0])
            yield block

    def finish(report: Audit) -> Audit:
        rows = order[: len(report.table)]  # fewer than all after Ctrl-C
        if report.doubt:
            return report
        tuned = np.hstack([np.vstack(seen)[: len(rows)] for seen in tuning_losses])
        shares = shares_won(tuned, share_ties)
        return _with_winner(report, trials, scored, rows, shares, splits[0].units)

    paths = []
    for split, seen in zip(splits, tuning_losses, strict=True):
        [untuned] = scored.block(untuned_row, split).losses
        paths.append(best_so_far(split, blocks(split, seen), untuned, share_ties))
    subject = Subject(
        tuner=SEARCH,
        points=trials.points,
        higher_is_better=scored.higher_is_better,
        has_start=start_row is not None,
        ordered=ordered,
        claimed=np.fmin.accumulate(scored.on_all_columns[order]),
        value_range=scored.value_range,
        binary=scored.binary,
    )
    return follow(splits, paths, range(1, count + 1), subject, finish=finish)[0]


def _with_winner(
    report: Audit, trials: Trials, scored: _Scored, rows: Indices, shares: Floats, units: Indices
) -> Audit:
    """Add what is known of the kept trial. ``shares`` has the resamples that each row won."""
    kept = trials.kept
    if kept is None:
        in_order = np.sort(rows)
        kept = int(in_order[np.nanargmin(rounded(scored.on_all_columns[in_order]))])
    most_first = np.lexsort((rows, -shares))[: np.count_nonzero(shares)]
    names = [trials.names[row] for row in rows[most_first]]
    labels = [trial_name(name) if isinstance(name, dict) else name for name in names]
    guarantee = None
    if scored.is_mean and trials.points != "folds":  # folds share their training data
        guarantee = intervals.guarantee(
            trials.values[kept],
            len(trials.values),
            units,
            scored.value_range,
            scored.higher_is_better,
            scored.binary,
        )
    last = report.table.iloc[-1]
    claimed, margin = float(last.val_loss), float(last.heldout_margin)
    return replace(
        report,
        interval=intervals.reaching_past(report.interval, claimed, margin, scored.value_range),
        failed=int(np.isnan(scored.on_all_columns[rows]).sum()),
        winner=trials.names[kept],
        rivals=pd.Series(shares[most_first], labels, name="share won"),
        guarantee=guarantee,
    )
