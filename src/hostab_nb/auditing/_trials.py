"""Read the arguments of `audit_trials` into one record, which is all that the audit sees."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from .._basics import CHECKS, Floats, Indices, Mask, generator, whole_number
from .._tables import require_same_rows
from . import _intervals as intervals
from ._copies import with_copied_columns_joined
from ._direction import Direction, decide, of_metric
from ._examples import dense, is_estimator
from ._folds import Split, units_of
from ._metrics import Metric, Predictions, require_metric
from ._read_search import is_results, read_results, read_search
from ._read_table import as_frame, read_predictions, read_table
from ._selection import Block, rounded
from ._table import Table


@dataclass(frozen=True)
class Trials:
    table: Table
    direction: Direction
    losses: Floats  # each trial's value on all the columns, as a loss; NaN if it failed
    block: Callable[[Indices, Split], Block]  # the losses of these rows, in this split
    block_size: int  # how many rows to score in one go
    units: Indices  # for each column its group
    order: Indices  # in which the rows are taken
    start: int | None  # the row of the untuned default
    binary: bool  # whether every value is 0 or 1
    is_mean: bool  # whether a trial's value is a mean over the columns


def read_trials(
    given: Any,
    groups: Any,
    start: Any,
    seed: int,
    told: bool | None,
    y: Any,
    metric: Metric | None,
    cv: Any,
    value_range: Any,
) -> Trials:
    table = _read(given, y, metric, groups, cv)
    values, failed = table.values, _failed(table)
    count, m = values.shape[:2]
    start_row = None if start is None else table.row_of(start)
    if start_row is not None and failed[start_row]:
        raise ValueError("the start has a NaN or infinity")
    y = _one_per_column("y", dense(y) if hasattr(y, "toarray") else y, given, table)
    units = units_of(_one_per_column("groups", groups, given, table), m, [y])

    if metric is None:
        source = "a table" if table.higher_is_better is None else "this search"
        higher_is_better = decide(told, table.higher_is_better, source, "audit_trials(table")
        binary = intervals.is_binary(values[:, :64]) and intervals.is_binary(values)
        known = Direction(higher_is_better, (0.0, 1.0) if binary else table.value_range)
        direction = _within(value_range, known, values)
        binary = binary and direction.value_range == (0, 1)
        cells = np.multiply(values, direction.sign, order="C")
        cells[failed] = 0  # kept finite, which is faster: these rows are never chosen
        losses = np.where(failed, np.nan, cells.mean(1))
        block, block_size = partial(_block, cells, failed), 100
        if table.points != "folds":
            units = with_copied_columns_joined(units, values, has_groups=groups is not None)
    else:
        predictions = Predictions(values, dense(y), metric, failed)
        wholes = predictions.values(np.arange(count), np.arange(m))
        call = "audit_trials(predictions, y=y, metric=..."
        known = of_metric(metric, predictions.y, values[failed.argmin()], wholes, told, call)
        direction, binary = _within(value_range, known, wholes), False
        losses = direction.sign * wholes
        block = partial(predictions.block, sign=direction.sign, whole=losses)
        block_size = 100 if predictions.is_auc else 1  # so that a slow metric can be stopped

    order = np.arange(count)
    if table.kept is None and _is_sorted(losses):
        # That order was made from the held-out scores too, so it must play no part. A shuffle by
        # the seed alone would not do: it would put the same ranks first in every table.
        checksum = zlib.crc32(np.sort(rounded(losses)).tobytes())
        order = generator(whole_number("seed", seed, 0), CHECKS, checksum).permutation(count)
        table = replace(table, ordered=False, first_wins=False)
    is_mean = metric is None
    return Trials(
        table, direction, losses, block, block_size, units, order, start_row, binary, is_mean
    )


def _read(given: Any, y: Any, metric: Metric | None, groups: Any, cv: Any) -> Table:
    if (y is None) != (metric is None):
        raise ValueError("give y and metric together, with predictions in place of losses")
    if metric is not None:
        require_metric(metric)
    if not is_results(given):
        given = as_frame(given)
    if is_estimator(given) or is_results(given):
        if groups is not None or metric is not None:
            raise ValueError(
                "a search's columns are its folds: give groups and metric to the search"
            )
        return read_search(given, cv) if is_estimator(given) else read_results(given, cv)
    if cv is not None:
        raise ValueError("cv is for a saved cv_results_, with columns such as split0_test_score")
    return read_table(given) if metric is None else read_predictions(given)


def _failed(table: Table) -> Mask:
    values = table.values
    lost = ~np.isfinite(values) if values.dtype == float else pd.isna(values)
    failed = np.asarray(lost.reshape(len(values), -1).any(1))
    if failed.all():
        raise ValueError("every trial has a NaN or infinity")
    return failed


def _one_per_column(name: str, given: Any, frame: Any, table: Table) -> Any:
    """``y`` or ``groups``, without the entries of the columns that were dropped as empty."""
    if given is None:
        return None
    require_same_rows(name, given, getattr(frame, "columns", None))
    count, m = table.values.shape[:2]
    if len(given) == m:
        return given
    if table.columns is not None and len(given) == len(table.columns):
        return np.asarray(given)[table.columns]
    hint = "the table looks transposed" if len(given) == count else "give one for each"
    raise ValueError(f"{name} has {len(given)} entries, for {m} columns: {hint}")


def _within(value_range: Any, known: Direction, values: Floats) -> Direction:
    """The caller's range, if there is one, in place of the known one."""
    if value_range is None:
        return known
    checked = intervals.checked_range(value_range)
    intervals.require_within(values, checked)
    return replace(known, value_range=checked)


def _block(cells: Floats, failed: Mask, rows: Indices, split: Split) -> Block:
    is_run = (np.diff(rows) == 1).all()
    part = cells[rows[0] : rows[-1] + 1] if is_run else cells[rows]  # a view, if it can be
    tuned = np.where(failed[rows, None], np.nan, rounded(split.tuning_means(part)))
    return Block(tuned[:, None], part[:, None])


def _is_sorted(losses: Floats) -> bool:
    steps = np.diff(rounded(losses[np.isfinite(losses)]))
    one_way = (steps >= 0).all() or (steps <= 0).all()
    return bool(len(steps) > 1 and steps.any() and one_way)
