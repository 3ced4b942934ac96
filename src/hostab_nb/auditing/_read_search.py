"""Read a scikit-learn search, or its saved results. Only a search imports scikit-learn."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from .._basics import Indices
from ._folds import is_listed
from ._intervals import ANY_VALUE, Range, is_within
from ._read_table import numbers, refuse_pruned
from ._table import Table

_SPLIT_COLUMN = re.compile(r"split(\d+)_test_(.+)")
_RUN_IT_AGAIN = "Run the search again in each fold, with hs.audit_tuner(search, (X, y))"
# scikit-learn's predefined scorers that lie from 0 to 1.
_SHARES = re.compile(
    r"(balanced_|top_k_)?accuracy|average_precision|roc_auc(_ov[or](_weighted)?)?"
    r"|(f1|precision|recall|jaccard)(_micro|_macro|_weighted|_samples)?"
)


def is_results(value: Any) -> bool:
    """Whether this is a saved ``cv_results_``."""
    return isinstance(value, pd.DataFrame) and bool(_columns_by_metric(value))


def read_search(search: Any, cv: Any) -> Table:
    """A fitted search. ``cv`` stands in for a splitter of the search's that cannot be read."""
    from sklearn.model_selection import GridSearchCV, RandomizedSearchCV

    kind = type(search).__name__
    if not hasattr(search, "cv_results_"):
        raise ValueError(f"this {kind} has no cv_results_: give a fitted search")
    if type(search) not in (GridSearchCV, RandomizedSearchCV):  # a subclass may do anything
        raise ValueError(
            f"this {kind} may choose its trials by their scores. {_RUN_IT_AGAIN}. If it fixes "
            "them in advance, give hs.audit_trials(search.cv_results_, cv=search.cv)"
        )
    if callable(search.refit):
        raise ValueError(f"this search keeps the trial that its refit rule picks. {_RUN_IT_AGAIN}")
    if cv is None:
        cv = search.n_splits_ if search.cv is None else search.cv
    metric = search.refit if search.multimetric_ and search.refit else None
    table = _read(pd.DataFrame(search.cv_results_), cv, metric)
    expected = range_of_scoring(one_scoring(search), search)
    return replace(
        table,
        ordered=type(search) is RandomizedSearchCV,
        higher_is_better=True,
        first_wins=True,
        value_range=expected if is_within(table.values, expected) else ANY_VALUE,
        kept=getattr(search, "best_index_", None),
        defaults=search.estimator.get_params(),
    )


def read_results(results: pd.DataFrame, cv: Any) -> Table:
    """A saved ``cv_results_``."""
    frame = results.rename(columns=lambda label: str(label).strip())
    if "n_resources" in frame:
        raise ValueError(f"successive halving chooses trials by their scores. {_RUN_IT_AGAIN}")
    if cv is None:
        count = len(_columns_by_metric(frame).popitem()[1])
        raise ValueError(
            "a saved cv_results_ does not say whether its folds overlap. Give the cv that the "
            f"search had, as in hs.audit_trials(results, cv={count}) or cv=RepeatedKFold(...). "
            "If it was not a grid or a random search, use audit_tuner instead"
        )
    table = _read(frame.dropna(how="all"), cv, None)
    if table.higher_is_better is None:  # then scikit-learn, which never prunes, did not rank them
        refuse_pruned(table.values)
    return table


def one_scoring(search: Any) -> Any:
    """The search's ``scoring`` or, of several, the one that chooses its winner."""
    scoring = search.scoring
    if not isinstance(scoring, Mapping | list | tuple | set):
        return scoring
    name = next(iter(scoring)) if len(scoring) == 1 else search.refit
    if not isinstance(name, str):
        raise ValueError("the search has several metrics: name the one to audit as its refit=")
    return scoring[name] if isinstance(scoring, Mapping) else name


def range_of_scoring(scoring: Any, estimator: Any) -> Range:
    """The range of a scorer's values, where scikit-learn defines one. An estimator may not obey."""
    from sklearn.base import is_classifier, is_regressor

    if scoring is None and is_classifier(estimator):
        scoring = "accuracy"
    elif scoring is None and is_regressor(estimator):
        scoring = "r2"
    name = scoring if isinstance(scoring, str) else ""
    if _SHARES.fullmatch(name):
        return 0.0, 1.0
    if name.startswith("neg_"):
        return -math.inf, 0.0
    if name in ("r2", "explained_variance", "matthews_corrcoef"):
        return -math.inf, 1.0
    return ANY_VALUE


def _columns_by_metric(frame: pd.DataFrame) -> dict[str, list[str]]:
    matches = [_SPLIT_COLUMN.fullmatch(str(label).strip()) for label in frame.columns]
    columns: dict[str, list[str]] = {}
    for match in sorted(filter(None, matches), key=lambda match: int(match[1])):
        columns.setdefault(match[2], []).append(match[0])
    return columns


def _read(frame: pd.DataFrame, cv: Any, metric: str | None) -> Table:
    columns = _columns_by_metric(frame)
    if metric is None:
        metric = next(iter(columns))
        if len(columns) > 1:
            raise ValueError(
                f"the results have several metrics, {list(columns)}, and no refit names the one "
                "that chose the winner. Keep that one, as in "
                f"pd.DataFrame(results).filter(regex='^param|_test_{metric}$'), and give cv="
            )
    scores = numbers(frame[columns[metric]])
    higher_is_better = None
    if f"rank_test_{metric}" in frame:
        ranks = numbers(frame[[f"rank_test_{metric}"]])[:, 0]
        sound = np.isfinite(scores).all(1)
        if np.isnan(ranks[sound]).any() or (ranks > len(ranks)).any():
            raise ValueError(
                f"the ranks in rank_test_{metric} do not fit the rows: give every trial that the "
                "search tried, and no other row. If you chose the rows by their parameters alone, "
                "drop that column and give higher_is_better"
            )
        means_by_rank = scores[sound].mean(1)[ranks[sound].argsort()]
        higher_is_better = not sound.any() or bool(means_by_rank[0] >= means_by_rank[-1])
    return Table(
        values=scores,
        names=_parameters(frame),
        points="folds",
        read_as=(
            f"The search's {len(scores):,} settings were read as trials, and its "
            f"{scores.shape[1]:,} splits as folds."
        ),
        ordered=False,
        higher_is_better=higher_is_better,
        first_wins=frame.index.is_monotonic_increasing,
        rounds=_rounds(cv, scores.shape[1]),
    )


def _parameters(frame: pd.DataFrame) -> list[Any]:
    if "params" in frame and all(isinstance(each, dict) for each in frame["params"]):
        return frame["params"].tolist()
    settings = frame.filter(regex="^param_").rename(columns=lambda x: x.removeprefix("param_"))
    if settings.empty:
        return frame.index.tolist()
    rows = settings.convert_dtypes().to_dict("records")
    return [{key: None if pd.isna(x) else x for key, x in row.items()} for row in rows]


def _rounds(cv: Any, count: int) -> list[Indices]:
    """Divide the ``count`` splits into rounds. Within a round, no example is tested twice."""
    if isinstance(cv, Integral):
        if cv != count:
            raise ValueError(
                f"cv={cv}, but the results have {count} splits: give the search's own splitter"
            )
        return [np.arange(count)]
    if is_listed(cv) and len(splits := list(cv)) == count:
        return _rounds_of(splits)

    from sklearn import model_selection as sk

    # A search does not keep its data, so its splits cannot be made again. These never overlap.
    k_folds = (sk.KFold, sk.StratifiedKFold, sk.GroupKFold, sk.StratifiedGroupKFold)
    if type(cv) in (sk.LeaveOneOut, sk.LeaveOneGroupOut):
        return [np.arange(count)]
    if type(cv) in (*k_folds, sk.TimeSeriesSplit, sk.PredefinedSplit):
        return _rounds(cv.get_n_splits(), count)
    if type(cv) in (sk.RepeatedKFold, sk.RepeatedStratifiedKFold):
        [columns] = _rounds(cv.get_n_splits(), count)
        return np.split(columns, cv.n_repeats)
    raise ValueError(
        f"the {count} splits of this search cannot be made again, to see whether they overlap. "
        f"Give them as hs.audit_trials(search, cv=list(splitter.split(X, y))). Or: {_RUN_IT_AGAIN}"
    )


def _rounds_of(splits: list[Any]) -> list[Indices]:
    rounds: list[list[int]] = [[]]
    tested_by_round: list[set[int]] = [set()]
    for column, (_, test) in enumerate(splits):
        test = np.asarray(test)
        rows = set((np.flatnonzero(test) if test.dtype == bool else test).tolist())
        if tested_by_round[-1] & rows:
            rounds.append([])
            tested_by_round.append(set())
        rounds[-1].append(column)
        tested_by_round[-1] |= rows
    same_rows = all(rows == tested_by_round[0] for rows in tested_by_round)
    are_repetitions = same_rows and len(set(map(len, rounds))) == 1 and len(rounds[0]) > 1
    if len(rounds) > 1 and not are_repetitions:
        raise ValueError(
            f"the test sets of this search overlap, so no score is held out. {_RUN_IT_AGAIN}"
        )
    return [np.array(columns) for columns in rounds]
