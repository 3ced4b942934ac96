"""The two kinds of tuner that `audit_tuner` runs: a function, and a scikit-learn search."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._basics import Floats, Indices
from .._tables import aligned, as_array
from ._copies import row_count
from ._folds import is_listed
from ._metrics import Direction, Metric, direction_of, value_of
from ._read_search import is_estimator, range_of_scoring
from ._trials import plain

_MOST_CLASSES = 20  # a y of whole numbers with more values than this is not stratified


@dataclass(frozen=True)
class Examples:
    """The caller's data. A part of it has the same form, and the same types."""

    members: list[Any]
    is_tuple: bool

    @staticmethod
    def read(val: Any) -> "Examples":
        is_tuple = isinstance(val, tuple | list)
        members = aligned("val", val if is_tuple else [val])
        lengths = {row_count(member) for member in members}
        if len(lengths) != 1 or lengths == {0}:
            raise ValueError(
                "val must be a tuple of equally long arrays, such as (X, y) or (texts,)"
            )
        return Examples(members, is_tuple)

    def __len__(self) -> int:
        return row_count(self.members[0])

    def part(self, points: Indices) -> Any:
        taken = tuple(_take(member, points) for member in self.members)
        return taken if self.is_tuple else taken[0]

    def as_arguments(self, points: Indices) -> tuple[Any, ...]:
        """A part, as the X and y of an estimator."""
        return tuple(_take(member, points) for member in self.members)

    def y(self) -> NDArray[Any]:
        return np.asarray(plain(self.members[-1]))


def _take(member: Any, points: Indices) -> Any:
    if isinstance(member, list | tuple | range):
        items = [member[i] for i in points]
        return tuple(items) if isinstance(member, tuple) else items
    if hasattr(member, "tocsr"):
        return member.tocsr()[points].asformat(member.format)
    return getattr(member, "iloc", member)[points]


def _classes(y: NDArray[Any]) -> Indices | None:
    return pd.factorize(y)[0] if y.ndim == 1 else None


@dataclass(frozen=True)
class FoldRun:
    """A tuner's run without one fold. The values are the caller's, whichever way is better."""

    tuned: list[float]  # after each trial: the value on the tuning points, or the tuner's claim
    held: list[Floats]  # after each trial: a value for each held-out example, or one for the fold
    start: Floats | None  # the same for the untuned start
    start_tuned: float | None = None  # the start's value on the tuning points
    is_claim: bool = False  # whether `tuned` is what the tuner itself reported
    choice: Any = None  # the parameters that it chose, if it says


class FunctionTuner:
    """A function that tunes on a part, and returns a function that scores or predicts."""

    claimed = None
    winner = None

    def __init__(
        self, tune: Any, examples: Examples, start: Any, told: bool | None, metric: Metric | None
    ) -> None:
        if not callable(tune):
            raise TypeError(
                "tune must be a scikit-learn search, or a function that tunes on a part of val. "
                "For an Optuna study, give a function that creates and runs a new one"
            )
        if is_estimator(start) and metric is None:
            raise TypeError(
                "the audit cannot know how to score an estimator as start: give metric=, such as "
                "mean_squared_error, and let the function that tune returns give predictions"
            )
        if not (start is None or is_estimator(start) or callable(start)):
            raise TypeError("start must be an estimator, or a function of a part of val")
        if metric is not None and len(examples.members) < 2:
            raise ValueError("with a metric, val must end with the true values, as (X, y) does")
        self.tune = tune
        self.examples = examples
        self.start = start
        self.told = told
        self.metric = metric
        self.per_example = metric is None
        self.metric_direction: Direction | None = None
        self.classes = None
        if metric is not None and len(pd.unique(examples.y().ravel())) <= _MOST_CLASSES:
            self.classes = _classes(examples.y())
        self.untuned = None  # the start's output for every example, if it is a function
        if start is not None and not is_estimator(start):
            self.untuned = self._output(start, np.arange(len(examples)))
            if metric is None and not np.isfinite(self.untuned).all():
                raise ValueError("start gives a loss that is not finite: give a default that works")

    def run(self, tuning: Indices, held: Indices) -> FoldRun:
        found = self.tune(self.examples.part(tuning))
        path = found if isinstance(found, Sequence) else [found]
        if not path or not all(map(callable, path)):
            raise TypeError("tune must return a function score(part), or a list of them")
        # Score now, since the next run may reuse the model. A best so far often comes again.
        tuned_values: dict[int, float] = {}
        held_values: dict[int, Floats] = {}
        for score in path:
            if id(score) not in tuned_values:
                output = self._output(score, tuning)
                tuned_values[id(score)] = float(self._values(output, tuning).mean())
                held_values[id(score)] = self._values(self._output(score, held), held)
        if self.metric is not None and self.metric_direction is None:
            seen = np.array(list(tuned_values.values()))
            y = self.examples.y()[tuning]
            self.metric_direction = direction_of(self.metric, y, output, seen, self.told)

        start, start_tuned = None, None
        if self.untuned is not None:
            start = self._values(self.untuned[held], held)
            start_tuned = float(self._values(self.untuned[tuning], tuning).mean())
        elif self.start is not None:
            start = self._values(self._default_predictions(tuning, held, like=output), held)
        return FoldRun(
            tuned=[tuned_values[id(score)] for score in path],
            held=[held_values[id(score)] for score in path],
            start=start,
            start_tuned=start_tuned,
        )

    def direction(self, runs: list[FoldRun]) -> Direction:
        if self.metric_direction is not None:
            return self.metric_direction
        if self.told is None and self.untuned is not None:
            result = np.mean([run.tuned[-1] for run in runs])
            start = np.mean([run.start_tuned or 0.0 for run in runs])
            if result > start + 1e-9 * abs(start):
                raise ValueError(
                    f"on the very points that it was tuned on, the result has {result:g} and the "
                    f"start has {start:g}. If these are scores, give higher_is_better=True. If "
                    "they are losses, give higher_is_better=False, but first see that the start "
                    "has not seen val: an estimator as start, with metric=, is fitted in each fold"
                )
        return Direction(bool(self.told))

    def _output(self, score: Any, points: Indices) -> NDArray[Any]:
        """What ``score`` gives for these examples: their losses, or their predictions."""
        output = plain(score(self.examples.part(points)))
        if self.metric is None:
            values = np.asarray(as_array("a score", output), float)
            fits, wanted = values.shape == points.shape, "give each a loss, or use metric="
        else:
            values = np.asarray(output)
            fits, wanted = values.shape[:1] == points.shape, "give each a prediction"
        if not fits:
            got = f"shape {values.shape}" if values.ndim else "one number"
            raise ValueError(f"a score gave {got} for {len(points)} examples: {wanted}")
        return values

    def _values(self, output: NDArray[Any], points: Indices) -> Floats:
        if self.metric is None:
            return output
        try:
            return np.array([value_of(self.metric, self.examples.y()[points], output)])
        except Exception as error:
            error.add_note(f"This was metric, on {len(points)} examples. Is a class too rare?")
            raise

    def _default_predictions(self, tuning: Indices, held: Indices, like: NDArray[Any]) -> Any:
        """Fit the estimator that is the start, and predict in the form that the tuner does."""
        from sklearn.base import clone

        if len(self.examples.members) != 2:
            raise ValueError("an estimator as start needs val = (X, y)")
        model = clone(self.start).fit(*self.examples.as_arguments(tuning))
        X, _ = self.examples.as_arguments(held)
        classes = getattr(model, "classes_", None)
        gives_labels = like.ndim == 1 and like.dtype.kind != "f"
        if classes is None or gives_labels or (like.ndim == 1 and np.isin(like, classes).all()):
            return model.predict(X)
        if like.min() < 0 or like.max() > 1:
            return model.decision_function(X)
        chances = model.predict_proba(X)
        return chances if like.ndim == 2 else chances[:, -1]


class SearchTuner:
    """A scikit-learn search, which is cloned and fitted in each fold."""

    per_example = False

    def __init__(
        self,
        search: Any,
        examples: Examples,
        start: Any,
        groups: Any,
        told: bool | None,
        metric: Metric | None,
    ) -> None:
        from sklearn.base import clone, is_classifier

        if metric is not None or told is False:
            raise ValueError(
                "a search is audited by its own scoring, in which higher is better: set scoring= "
                "on the search, and leave out metric and higher_is_better"
            )
        if len(examples.members) > 2:
            raise ValueError("for a search, val must be (X, y) or (X,)")
        if is_listed(getattr(search, "cv", None)):
            raise ValueError(
                "the search's cv lists rows of the whole data, so it cannot run on a part: "
                "give the search a number of folds or a splitter"
            )
        self.search = clone(search)
        if getattr(search, "refit", True) is False:
            self.search.set_params(refit=True)
        is_multimetric = isinstance(getattr(search, "scoring", None), list | tuple | set | dict)
        if is_multimetric and not isinstance(search.refit, str):
            raise ValueError("the search has several metrics: name the one to audit as its refit=")
        if isinstance(start, Mapping):
            start = clone(search.estimator).set_params(**start)
        if start is not None and not is_estimator(start):
            raise TypeError("for a search, start must be an estimator, or the default's parameters")
        self.examples = examples
        self.start = start
        self.groups = np.asarray(groups) if groups is not None and _takes_groups(search) else None
        self.classes = _classes(examples.y()) if is_classifier(search) else None
        self.claimed = _claim(search)
        self.winner = _choice(search)

    def run(self, tuning: Indices, held: Indices) -> FoldRun:
        from sklearn.base import clone

        search = clone(self.search)
        if getattr(getattr(search, "study", None), "trials", None):
            raise ValueError(
                "the search's study already has trials, which have seen the held-out examples: "
                "leave study= out, or give an empty one without a storage"
            )
        train, test = self._arguments(tuning, tuning), self._arguments(held, tuning)
        if self.groups is None:
            search.fit(*train)
        else:
            search.fit(*train, groups=self.groups[tuning])
        start = None
        if self.start is not None:
            start = np.array([_score(search, clone(self.start).fit(*train), test)])
            if not np.isfinite(start).all():
                raise ValueError(
                    "start gives a score that is not finite: give a default that works"
                )
        claim = _claim(search)
        return FoldRun(
            tuned=[search.score(*train) if claim is None else claim],
            held=[np.array([search.score(*test)], float)],
            start=start,
            is_claim=claim is not None,
            choice=_choice(search),
        )

    def _arguments(self, points: Indices, tuning: Indices) -> tuple[Any, ...]:
        """X and y of some examples. A precomputed kernel also keeps only the tuning columns."""
        from sklearn.utils.metaestimators import _safe_split

        X, *y = self.examples.as_arguments(points)
        whole = self.examples.members[0]
        if getattr(whole, "shape", None) == (len(self.examples),) * 2:
            X, _ = _safe_split(self.search, whole, None, points, tuning)
        return X, *y

    def direction(self, runs: list[FoldRun]) -> Direction:
        scores = np.concatenate([run.held[-1] for run in runs])
        return Direction(True, range_of_scoring(self.search, scores))


def _takes_groups(search: Any) -> bool:
    """Whether the search's own splitter asks for the groups."""
    routing = getattr(getattr(search, "cv", None), "get_metadata_routing", None)
    return routing is not None and bool(routing().consumes("split", ["groups"]))


def _choice(search: Any) -> Any:
    """The parameters that a search chose. None before it is fitted, or if it is no search."""
    return getattr(search, "best_params_", None)


def _claim(search: Any) -> float | None:
    """The score that a search reports for its choice, in the units of its ``score``."""
    if _choice(search) is None:  # RidgeCV has a best_score_ too, but in other units
        return None
    if hasattr(search, "best_score_"):
        return float(search.best_score_)
    return float(search.cv_results_["mean_test_score"][search.best_index_])  # under a refit rule


def _score(search: Any, model: Any, test: tuple[Any, ...]) -> float:
    """Score another model as the fitted search scores its own."""
    scorer = getattr(search, "scorer_", None)
    if scorer is None:
        return float(model.score(*test))
    if isinstance(scorer, Mapping):
        scorer = scorer[search.refit]
    score = scorer(model, *test)
    return float(score[search.refit] if isinstance(score, Mapping) else score)
