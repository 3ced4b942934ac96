"""The rows and columns that `audit_trials` was given, whatever form they came in."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._basics import Indices, Mask, whole_number
from ._intervals import ANY_VALUE, Range


@dataclass(frozen=True)
class Table:
    values: NDArray[Any]  # a row for each trial: its values, or its predictions
    names: list[Any]  # for each trial its parameters, its label or its position
    points: str  # what the columns are: "folds", "examples" or, if unknown, "validation results"
    read_as: str  # a sentence for the report, on what was taken for the trials and the columns
    ordered: bool  # whether the rows may be taken as the order in which they were tried
    higher_is_better: bool | None = None  # if the input itself says so
    first_wins: bool = False  # whether ties went to the first row, in this order of the rows
    rounds: list[Indices] | None = None  # of repeated folds: the columns of each repetition
    value_range: Range = ANY_VALUE
    kept: int | None = None  # the row that the search kept, if it says so
    defaults: Mapping[str, Any] | None = None  # the parameters of a search's untuned estimator
    positions: Indices | None = None  # of the rows in the input, if empty ones were dropped
    columns: Mask | None = None  # which of the input's columns are not empty

    def row_of(self, start: Any) -> int:
        """The row that ``start`` names: by parameters, by label or by position."""
        if isinstance(start, Mapping):
            return self._row_with(start)
        labelled = [row for row, name in enumerate(self.names) if _same(name, start)]
        if not isinstance(start, Integral):
            if len(labelled) != 1:
                raise ValueError(
                    f"start={start!r} is the label of {len(labelled)} trials: give one trial's "
                    f"label, parameters or position. The first trial is {self.names[0]!r}"
                )
            return labelled[0]
        positions = np.arange(len(self.names)) if self.positions is None else self.positions
        placed = np.flatnonzero(positions == start).tolist()
        if len(set(labelled + placed)) > 1:
            raise ValueError(
                f"start={start} is the position of one row and the label of another. For the label "
                f"give table.rename(index=str) and start='{start}', and for the position give "
                "table.reset_index(drop=True)"
            )
        if not labelled and not placed:
            whole_number("start", start, 0, positions[-1])
            raise ValueError(f"start={start} is an empty row")
        return (labelled + placed)[0]

    def _row_with(self, start: Mapping[str, Any]) -> int:
        if not isinstance(self.names[0], dict):
            raise TypeError("this table has no parameters: give start as a row's label or position")
        # A parameter that is left out has its default, and one that no trial sets must have it.
        defaults = dict(self.defaults or {})
        searched = set().union(*self.names)
        wanted = defaults | dict(start)
        keys = searched | (set(start) if defaults else searched & set(start))
        rows = []
        for row, parameters in enumerate(self.names):
            own = defaults | parameters
            if all(_same(own.get(key), wanted.get(key)) for key in keys):
                rows.append(row)
        if not rows:
            asked = {key: wanted.get(key) for key in sorted(searched | set(start))}
            raise ValueError(
                f"no trial has the parameters {asked}. Put them in the search, or compare with any "
                "default by hs.audit_tuner(search, (X, y), start=...)"
            )
        return rows[0]


def _same(first: Any, second: Any) -> bool:
    """Whether two labels or settings are equal. Estimators are equal if they print alike."""
    if isinstance(first, tuple) and isinstance(second, tuple):  # as in an index of several levels
        return len(first) == len(second) and all(map(_same, first, second))
    if np.isscalar(first) and np.isscalar(second):
        return bool(first == second) or str(first) == str(second) == "nan"
    return repr(first) == repr(second) or str(first) == str(second)
