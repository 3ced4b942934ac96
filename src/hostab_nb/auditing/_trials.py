"""Read the arguments of `audit_trials` into one record, which is all that the audit sees."""

import zlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from .._basics import CHECKS, Floats, Indices, Mask, generator, whole_number
from .._tables import require_same_rows
from . import _intervals as intervals
from ._copies import with_copied_columns_joined
from ._direction import Direction, decide, of_metric
from ._examples import dense, is_estimator
from ._folds import units_of
from ._metrics import Metric, require_metric
from ._read_search import is_results, read_results, read_search
from ._read_table import as_frame, read_predictions, read_table
from ._scored import Means, Predictions, metric_by_trial
from ._selection import rounded
from ._table import Table


@dataclass(frozen=True)
class Trials:
    table: Table
    direction: Direction
    scored: Means | Predictions
    units: Indices  # for each column its group
    order: Indices  # in which the rows are taken
    start: int | None  # the row of the untuned default
    binary: bool  # whether every value is 0 or 1


def read_trials(
    given: Any,
    groups: Any,
    start: Any,
    seed: int,
    told: bool | None,
    y: Any,
    metric: Metric | None,
    cv: Any,
    value_range: intervals.Range | None,
) -> Trials:
    table = _read(given, y, metric, groups, cv)
    values, failed = table.values, _failed(table)
    start_row = None if start is None else table.row_of(start)
    if start_row is not None and failed[start_row]:
        raise ValueError("the start has a NaN or infinity")
    y = _one_per_column("y", dense(y) if hasattr(y, "toarray") else y, given, table)
    units = units_of(_one_per_column("groups", groups, given, table), values.shape[1], [y])

    scored: Means | Predictions
    if metric is None:
        intervals.require_within(values, value_range)
        binary = value_range in (None, (0, 1)) and intervals.is_binary(values)
        source = "a table" if table.higher_is_better is None else "this search"
        higher_is_better = decide(told, table.higher_is_better, source, "audit_trials(table")
        direction = Direction(higher_is_better, (0.0, 1.0) if binary else table.value_range)
        cells = np.multiply(values, direction.sign, order="C")
        cells[failed] = 0
        scored = Means(cells, failed)
        if table.points != "folds":
            units = with_copied_columns_joined(units, values, has_groups=groups is not None)
    else:
        y, binary = dense(y), False
        wholes = metric_by_trial(metric, y, values, failed)
        intervals.require_within(wholes, value_range)
        call = "audit_trials(predictions, y=y, metric=..."
        direction = of_metric(metric, y, values[failed.argmin()], wholes, told, call)
        scored = Predictions(values, failed, y, metric, direction.sign, direction.sign * wholes)
    direction = replace(direction, value_range=value_range or direction.value_range)

    order = np.arange(len(values))
    if table.kept is None and _is_sorted(scored.losses):
        # That order was made from the held-out scores too, so it must play no part. A shuffle by
        # the seed alone would not do: it would put the same ranks first in every table.
        checksum = zlib.crc32(np.sort(rounded(scored.losses)).tobytes())
        order = generator(whole_number("seed", seed, 0), CHECKS, checksum).permutation(len(values))
        table = replace(table, ordered=False, first_wins=False)
    return Trials(table, direction, scored, units, order, start_row, binary)


def _read(given: Any, y: Any, metric: Metric | None, groups: Any, cv: Any) -> Table:
    if (y is None) != (metric is None):
        raise ValueError("give y and metric together, with predictions in place of losses")
    if metric is not None:
        require_metric(metric)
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


def _is_sorted(losses: Floats) -> bool:
    steps = np.diff(rounded(losses[np.isfinite(losses)]))
    one_way = (steps >= 0).all() or (steps <= 0).all()
    return bool(len(steps) > 1 and steps.any() and one_way)
