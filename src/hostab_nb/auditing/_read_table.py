"""Read a table of trials. Whatever is not plainly a trial, a fold or an example is refused."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from .._basics import Floats
from .._tables import as_array
from ._examples import plain
from ._intervals import is_binary
from ._table import Table

_MANY_IDS = 30  # so many rising numbers with gaps are the ids of examples, and not a setting
_ADAPTIVE = "If the trials come from an adaptive tuner, such as Optuna's, use audit_tuner instead"


def as_frame(given: Any) -> Any:
    """Any table with named columns, such as a dictionary or one of polars, as one of pandas."""
    if isinstance(given, Mapping):
        return pd.DataFrame(given)
    if hasattr(given, "columns") and not isinstance(given, pd.DataFrame):
        return pd.DataFrame({name: list(given[name]) for name in given.columns})
    return given


def read_table(given: Any) -> Table:
    """A table with a row for each trial, and a value for each example or fold."""
    is_frame = isinstance(given, pd.DataFrame)
    frame = _without_blank_text(given) if is_frame else pd.DataFrame(_array(given), copy=False)
    missing = frame.isna().to_numpy()
    if frame.columns.empty and len(frame):
        raise ValueError("the table has no columns: give pd.read_csv the file's separator, as sep=")
    if missing.all():
        raise ValueError("the table is empty, or every trial has a NaN")
    # An empty row with a label, or in an array, is a trial that failed.
    unlabelled = np.asarray(frame.index.to_flat_index().isna()) | _is_numbered(frame.index)
    rows = ~(missing.all(1) & unlabelled & is_frame)
    columns = np.asarray(~missing.all(0))
    if not rows.all() or not columns.all():
        frame = frame.loc[rows, columns]

    family = _family_of_columns(frame) if is_frame else "#"
    values = numbers(frame)
    _refuse_summaries(values, frame.index, has_labels=family != "#")
    refuse_pruned(values)
    return Table(
        values=values,
        names=frame.index.tolist(),
        points="folds" if _says_fold(family) else "validation results",
        read_as=(
            f"The table's {len(values):,} rows were read as trials, and its {values.shape[1]:,} "
            "columns as examples or folds that share no example."
        ),
        ordered=_is_numbered(frame.index),
        positions=np.flatnonzero(rows),
        columns=columns,
    )


def read_predictions(given: Any) -> Table:
    """Each trial's predictions. That there is one for each entry of y is checked later."""
    if isinstance(given, list):
        given = _equally_long(given)
    given = plain(given)
    is_text = pd.api.types.infer_dtype(np.ravel(given)) == "string"  # the labels of classes
    values = np.asarray(given) if is_text else as_array("losses", given)
    if values.ndim < 2 or not values.size:
        raise ValueError(f"the predictions need a row per trial, but have shape {values.shape}")
    index = given.index if isinstance(given, pd.DataFrame) else pd.RangeIndex(len(values))
    read_as = f"The {len(values):,} rows of predictions were read as trials."
    return Table(values, index.tolist(), "examples", read_as, ordered=_is_numbered(index))


def numbers(frame: pd.DataFrame) -> Floats:
    """The cells as floats. A cell of text that is not a number is named."""
    if all(map(pd.api.types.is_numeric_dtype, set(frame.dtypes))):
        return frame.to_numpy(float, na_value=np.nan)
    converted = frame.astype(object).apply(pd.to_numeric, errors="coerce")
    text = np.argwhere((converted.isna() & frame.notna()).to_numpy())
    if len(text):
        row, column = text[0]
        raise ValueError(
            f"row {frame.index.tolist()[row]!r}, column {frame.columns.tolist()[column]!r} holds "
            f"{frame.iat[row, column]!r}, which is not a number. Correct it, or empty the whole "
            "row if that trial failed. For decimal commas, use pd.read_csv(..., decimal=',')"
        )
    return np.asarray(converted.to_numpy(float, na_value=np.nan))


def refuse_pruned(values: Floats) -> None:
    """A trial that was stopped for its early scores has used what the audit holds out."""
    lost = ~np.isfinite(values)
    partial = np.flatnonzero(lost.any(1) & ~lost.all(1))
    if not len(partial):
        return
    patterns = np.unique(lost[partial], axis=0)
    patterns = patterns[patterns.sum(1).argsort()]
    ends_early = lost[partial, -2:].all(1)  # one missing value is a failure, wherever it is
    are_nested = len(patterns) > 1 and (patterns[:-1] <= patterns[1:]).all()  # in any column order
    if ends_early.any() or are_nested:
        raise ValueError(
            f"the trial at position {partial[ends_early.argmax()]} has only some of its values, as "
            "if it was pruned. Pruning uses the scores that the audit must hold out: run the tuner "
            "again with audit_tuner. If such trials only failed, leave them out, as by "
            "table.dropna()"
        )


def _array(given: Any) -> Floats:
    if isinstance(given, list | tuple):
        given = _equally_long(given)
    try:
        values = as_array("losses", plain(given))
    except TypeError:
        raise TypeError(
            "losses must be a table of numbers, or a fitted grid or random search, and this "
            f"{type(given).__name__} is not. {_ADAPTIVE}"
        ) from None
    if values.ndim != 2 or not values.size:
        raise ValueError(
            f"losses needs a row per trial and a column per example or fold, not shape "
            f"{values.shape}. Predictions need y= and metric= too"
        )
    return np.asarray(values, float)


def _equally_long(given: Any) -> list[Any]:
    rows = [plain(row) for row in given]
    if len({np.shape(row) for row in rows}) > 1:
        raise ValueError(
            "the trials differ in length. Fill the whole row of a failed trial with NaN. "
            "Trials that were pruned need audit_tuner"
        )
    return rows


def _without_blank_text(frame: pd.DataFrame) -> pd.DataFrame:
    if all(map(pd.api.types.is_numeric_dtype, set(frame.dtypes))):
        return frame
    return frame.map(lambda cell: np.nan if isinstance(cell, str) and not cell.strip() else cell)


def _is_numbered(index: pd.Index) -> bool:
    """Whether the labels only count the rows, in order. Named ones with gaps may be a setting."""
    if not pd.api.types.is_integer_dtype(index) or not index.is_monotonic_increasing:
        return False
    return index.name is None or bool((np.diff(index) == 1).all())


def _pattern(label: Any, axis_name: Any = None) -> str:
    """A label without its number: "Fold 3" and "fold_12" both give "fold #".

    A bare number takes the name of its axis, which `pivot` leaves there.
    """
    parts = re.findall(r"[^\W\d_]+|\d+", str(label).lower())
    pattern = " ".join("#" if part.isdigit() else part for part in parts)
    return f"{_pattern(axis_name)} #" if pattern == "#" and axis_name is not None else pattern


def _says_fold(pattern: str) -> bool:
    """No value shows a fold. So its name is heeded, but only to withhold or to refuse."""
    return bool(re.search(r"(fold|split) #", pattern))


def _family_of_columns(frame: pd.DataFrame) -> str:
    """The pattern of the columns, whose labels must be the same words with one number."""
    labels = frame.columns.tolist()
    patterns = [_pattern(label, frame.columns.name) for label in labels]
    # "repeat 2 fold 3" has two numbers, and is a fold that overlaps others.
    families = Counter(pattern for pattern in patterns if pattern.count("#") == 1)
    del families["unnamed #"]  # what pandas calls a column whose header is empty
    family = max(families, key=families.__getitem__, default=None)
    are_rows_folds = all(_says_fold(_pattern(row, frame.index.name)) for row in frame.index)
    if family is None or (are_rows_folds and not _says_fold(family)):
        raise _no_family(labels)

    strangers = [label for label, own in zip(labels, patterns, strict=True) if own != family]
    if strangers:
        raise ValueError(
            f"the columns {strangers[:8]} are not folds or examples, as "
            f"{labels[patterns.index(family)]!r} is. Make a saved index, a name or a setting the "
            f"index, and drop a summary: table.set_index({strangers[0]!r}) or "
            f"table.drop(columns={strangers[:8]}). {_ADAPTIVE}"
        )
    if _pattern(frame.index.name) == family:
        raise ValueError(
            f"{frame.index.name!r} is the index, but belongs with the columns: "
            "use table.reset_index(), or read the file without index_col="
        )
    if not frame.columns.is_unique:
        twice = frame.columns[frame.columns.duplicated()].tolist()[0]
        raise ValueError(
            f"column {twice!r} is there twice: use table.loc[:, ~table.columns.duplicated()]"
        )
    steps = np.diff([float(re.sub(r"\D", "", str(label))) for label in labels])
    if (steps > 0).all() and steps.sum() > len(labels) and len(labels) < _MANY_IDS:
        raise _no_family(labels)
    return family


def _no_family(labels: list[Any]) -> ValueError:
    return ValueError(
        f"the columns {labels[:6]} are not plainly one family of folds or examples, such as "
        "fold0, fold1, ... If the rows are the folds, transpose the table, with table.T. If there "
        "is a row for each trial and fold, pivot or unstack it. If the file was misread, give "
        "pd.read_csv its sep=, or skiprows= for a title. If each column is a fold or an example, "
        f"and no two overlap, give table.to_numpy(). {_ADAPTIVE}"
    )


def _refuse_summaries(values: Floats, index: pd.Index, has_labels: bool) -> None:
    """Find by their values a saved index, and a row or a column that sums up the others."""
    if min(values.shape) < 3 or is_binary(values[:, :64]):
        return
    counts_rows = (np.diff(values[:, :2], axis=0) == 1).all(0)
    if values[0, 0] in (0, 1) and counts_rows[0] and not counts_rows[1]:
        raise ValueError(
            "the first column counts the rows, as a saved index does: "
            "drop it, with pd.DataFrame(table).iloc[:, 1:]"
        )
    rows, columns = values[:, :16], values[:16].T
    last_row = f"last row ({index.tolist()[-1]!r})"
    places = [(last_row, rows[-1], rows[:-1], ":-1")]
    if not _is_numbered(index):  # a summary with a name may come first, or follow another
        places.append((f"first row ({index.tolist()[0]!r})", rows[0], rows[1:], "1:"))
        places.append((last_row, rows[-1], rows[:-2], ":-2"))
    if not has_labels:
        places.append(("last column", columns[-1], columns[:-1], ":, :-1"))
    for place, line, others, the_rest in places:
        if name := _summary_name(line, others):
            raise ValueError(
                f"the {place} is the {name} of the others. Keep only those, with "
                f"pd.DataFrame(table).iloc[{the_rest}]"
            )


def _summary_name(line: Floats, others: Floats) -> str | None:
    """The summary of the ``others`` that this line equals, unless it equals one of them too."""
    others = others[np.isfinite(others).all(1)]
    if len(others) < 2:
        return None
    # A trial may come close to a mean, but not to a sum or a spread, so those may be rounded.
    summaries = [
        ("mean", others.mean(0), 1e-9),
        ("sum", others.sum(0), 0.01),
        ("standard deviation", others.std(0), 0.05),
        ("standard deviation", others.std(0, ddof=1), 0.05),
    ]
    if len(np.unique(others[:16])) == others[:16].size:  # without ties, no trial matches these
        summaries += [("maximum", others.max(0), 0), ("minimum", others.min(0), 0)]
    for name, summary, tolerance in summaries:
        slack = tolerance * np.abs(summary)
        if (abs(line - summary) <= slack).all() and not (abs(others - line) <= slack).all(1).any():
            return name
    return None
