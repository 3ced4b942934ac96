"""Read a table of trials. Whatever is not plainly a trial, a fold or an example is refused."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from .._basics import Floats
from .._tables import as_array
from ._intervals import is_binary
from ._trials import Trials, plain

# The words that, with a number, make the label of a fold or of an example: "Fold 3", "img_17".
_FOLD_WORDS = {"fold", "folds", "split", "cv", "kfold"}
_EXAMPLE_WORDS = {"example", "sample", "row", "point", "item", "case", "instance", "obs", "id"}
_EXAMPLE_WORDS |= {"observation", "patient", "subject", "image", "img", "question", "document"}
_SUMMARY_WORDS = {"total", "totals", "subtotal", "sum", "mean", "average", "avg", "median", "std"}
_SUMMARY_WORDS |= {"sd", "stdev", "min", "max", "all", "overall", "count", "grand"}
_MANY_IDS = 30  # so many scattered whole numbers are the ids of examples, and not a setting
_UNKNOWN = "validation results"
_ADAPTIVE = "If the trials come from an adaptive tuner, such as Optuna's, use audit_tuner instead"


def read_table(given: Any) -> Trials:
    """A table with a row for each trial, and a value for each example or fold."""
    if isinstance(given, Mapping):
        given = pd.DataFrame(given)
    is_frame = isinstance(given, pd.DataFrame)
    frame = given if is_frame else pd.DataFrame(_two_dimensional(given), copy=False)
    if is_frame:
        frame = _without_blank_text(frame)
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

    points = _UNKNOWN
    if is_frame:
        _refuse_rows_that_are_not_trials(frame)
        points = _family_of_columns(frame)
    values = numbers(frame)
    _refuse_computed_margins(values)
    refuse_pruned(values)
    return Trials(
        values=values,
        names=frame.index.tolist(),
        points=points,
        ordered=_is_numbered(frame.index),
        positions=np.flatnonzero(rows),
        columns=columns,
    )


def read_predictions(given: Any) -> Trials:
    """Each trial's predictions. That there is one for each entry of y is checked later."""
    if isinstance(given, list):
        given = _equally_long(given)
    given = plain(given)
    is_text = pd.api.types.infer_dtype(np.ravel(given)) == "string"  # the labels of classes
    values = np.asarray(given) if is_text else as_array("losses", given)
    if values.ndim < 2 or not values.size:
        raise ValueError(f"the predictions need a row per trial, but have shape {values.shape}")
    index = given.index if isinstance(given, pd.DataFrame) else pd.RangeIndex(len(values))
    return Trials(values, index.tolist(), "examples", ordered=_is_numbered(index))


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
    ends_early = (lost[partial, :-1] <= lost[partial, 1:]).all(1)
    are_nested = len(patterns) > 1 and (patterns[:-1] <= patterns[1:]).all()  # in any column order
    if ends_early.any() or are_nested:
        raise ValueError(
            f"the trial at position {partial[ends_early.argmax()]} has only some of its values, as "
            "if it was pruned. Pruning uses the scores that the audit must hold out: run the tuner "
            "again with audit_tuner. If such trials only failed, leave them out, as by "
            "table.dropna()"
        )


def _two_dimensional(given: Any) -> Floats:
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
    """Whether the labels only count the rows, in order."""
    is_counter = index.name is None or _words(index.name) <= {"trial", "number", "run"}
    return is_counter and pd.api.types.is_integer_dtype(index) and index.is_monotonic_increasing


def _words(label: Any) -> set[str]:
    return set(re.findall(r"[^\W\d_]+", str(label).lower()))


def _pattern(label: Any) -> str:
    """A label without its number: "Fold 3" and "fold_12" both give "fold #"."""
    parts = re.findall(r"[^\W\d_]+|\d+", str(label).lower())
    return " ".join("#" if part.isdigit() else part for part in parts)


def _kind(pattern: str) -> str | None:
    """What the labels of this pattern stand for, if that is plain."""
    parts = pattern.split()
    if parts.count("#") != 1:  # "repeat 2 fold 3" is a fold that overlaps others
        return None
    numbered = parts[parts.index("#") - 1]
    if numbered in _FOLD_WORDS:
        return "folds"
    return "examples" if numbered in _EXAMPLE_WORDS else None


def _patterns(labels: pd.Index) -> list[str]:
    """Bare numbers take the name of their axis, which `pivot` leaves there."""
    patterns = [_pattern(label) for label in labels]
    name = "" if labels.name is None else _pattern(labels.name)
    return [f"{name} #".strip() if pattern == "#" else pattern for pattern in patterns]


def _refuse_rows_that_are_not_trials(frame: pd.DataFrame) -> None:
    columns_say_so = any(_kind(pattern) for pattern in _patterns(frame.columns))
    if not columns_say_so and all(_kind(pattern) for pattern in _patterns(frame.index)):
        raise ValueError(
            f"the rows, such as {frame.index.tolist()[0]!r}, are folds or examples, and should be "
            "the trials: transpose the table, with table.T"
        )
    for name in frame.index.names:
        if name is not None and _kind(f"{_pattern(name)} #") and frame.index.nlevels > 1:
            raise ValueError(
                f"the rows are split by {name!r}: pivot it, by table.unstack({name!r})"
            )
    for label in frame.index:
        if isinstance(label, str) and _words(label) and _words(label) <= _SUMMARY_WORDS:
            raise ValueError(
                f"row {label!r} looks like a summary of the trials. Drop it, with "
                f"table.drop(index={label!r}), or rename it if it is a trial"
            )


def _family_of_columns(frame: pd.DataFrame) -> str:
    """What the columns are, if their labels are all of one family."""
    labels = frame.columns.tolist()
    patterns = _patterns(frame.columns)
    known = Counter(pattern for pattern in patterns if pattern == "#" or _kind(pattern))
    if not known:
        raise ValueError(_why_no_family(frame))
    family = known.most_common(1)[0][0]
    strangers = [label for label, own in zip(labels, patterns, strict=True) if own != family]
    if strangers:
        example = labels[patterns.index(family)]
        raise ValueError(
            f"the columns {strangers[:8]} are not folds or examples, as {example!r} is. Make a "
            "saved index, a name or a setting the index, and drop a summary: "
            f"table.set_index({strangers[0]!r}) or table.drop(columns={strangers[:8]}). "
            f"{_ADAPTIVE}"
        )
    if not frame.columns.is_unique:
        twice = frame.columns[frame.columns.duplicated()].tolist()[0]
        raise ValueError(
            f"column {twice!r} is there twice: use table.loc[:, ~table.columns.duplicated()]"
        )
    if family != "#":
        return str(_kind(family))
    counted = sorted(int(re.sub(r"\D", "", str(label))) for label in labels)
    only_count = counted[0] <= 1 and counted[-1] - counted[0] <= len(counted)
    if not only_count and len(counted) < _MANY_IDS:
        raise ValueError(_why_no_family(frame))
    return _UNKNOWN


def _why_no_family(frame: pd.DataFrame) -> str:
    labels = frame.columns.tolist()
    if len(labels) == 1 and re.search(r"[;\t|]", str(labels[0])):
        return f"the only column is {labels[0]!r}: give pd.read_csv the file's separator, as sep="
    for position, label in enumerate(labels):
        if _kind(f"{_pattern(label)} #") is None:
            continue
        if frame.iloc[:, position].is_unique:
            return (
                f"column {label!r} makes the rows folds or examples, and they should be the "
                f"trials: transpose the table, with table.set_index({label!r}).T"
            )
        others = [other for other in labels if other != label]
        return (
            f"the table has a row for each trial and {label!r}. Give each trial one row, as by "
            f"table.pivot(index={others[:-1]}, columns={label!r}, values={others[-1:][0]!r})"
        )
    return (
        f"the columns {labels[:6]} are not plainly one family of folds or examples, such as "
        "fold0, fold1, ... If they are trials, transpose the table, with table.T. If a title "
        "stands above the header, read it with skiprows=. If each is a fold or an example, and no "
        f"two overlap, give table.to_numpy(). {_ADAPTIVE}"
    )


def _refuse_computed_margins(values: Floats) -> None:
    """Find by their values a saved index, a total or a mean that has no label to show it."""
    if min(values.shape) < 3 or is_binary(values[:, :64]):
        return
    first_column = values[:, 0]
    if first_column[0] in (0, 1) and (np.diff(first_column) == 1).all():
        if not (np.diff(values[:, 1]) == 1).all():
            raise ValueError(
                "the first column counts the rows, as a saved index does: "
                "drop it, with pd.DataFrame(table).iloc[:, 1:]"
            )
    sides = [("row", values[:, :64], ":-1"), ("column", values[:64].T, ":, :-1")]
    for side, lines, the_rest in sides:
        others, last = lines[:-1], lines[-1]
        if not np.isfinite(lines).all() or (others == last).all(1).any():
            continue
        for summary in (np.sum, np.mean):
            if np.allclose(summary(others, axis=0), last, rtol=1e-9, atol=0):
                raise ValueError(
                    f"the last {side} is the {summary.__name__} of the others: "
                    f"drop it, with pd.DataFrame(table).iloc[{the_rest}]"
                )
