"""A tuner that is a scikit-learn estimator. Each fold is one call of `cross_validate`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import clone, is_regressor
from sklearn.metrics import check_scoring, get_scorer_names
from sklearn.model_selection import cross_validate
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object

from .._basics import Indices
from .._tables import require_same_rows, row_labels
from ._direction import Direction
from ._examples import Examples, dense, is_estimator
from ._folds import classes_of, is_listed, is_splitter, pairs_of
from ._metrics import refuse_sum
from ._read_search import one_scoring, range_of_scoring
from ._tuner import FoldRun, Tuner

_MEAN_SCORE = "scoring=lambda model, X, y=None: model.score(X, y) / len(X), on the search"


def read_estimator(
    model: Any, examples: Examples, start: Any, groups: Any, params: Mapping[str, Any], scoring: Any
) -> Tuner:
    if len(examples.members) > 2:
        raise ValueError("for a search, val must be (X, y) or (X,): give weights as params=")
    if isinstance(scoring, Mapping | list | tuple | set):
        raise TypeError("scoring must be one scorer, such as scoring='f1'")
    for name, value in params.items():
        require_same_rows(f"params[{name!r}]", value, row_labels(examples.members))
    if isinstance(start, Mapping) and hasattr(model, "estimator"):
        start = clone(model.estimator).set_params(**start)
    if start is not None and not is_estimator(start):
        raise TypeError(
            "start must be an estimator or, for a search over an estimator, that one's parameters"
        )

    search = _last_step(model)
    own_scoring = one_scoring(search) if _has_scoring(search) else None
    is_own = scoring is None or scoring == own_scoring  # or the search's claim is in other units
    if scoring is None:
        scoring = own_scoring
    if scoring is None and start is not None and _scorings(model) != _scorings(start):
        raise ValueError(
            "the tuner and the start each have a scoring of their own. Give one for both, as in "
            "hs.audit_tuner(search, (X, y), start=..., scoring='accuracy')"
        )
    unfitted = clone(model)
    if getattr(search, "refit", True) is False and hasattr(search, "estimator"):
        _last_step(unfitted).set_params(refit=True)

    scorer = _Scorer(check_scoring(model, scoring), getattr(search, "refit", None))
    fits = _Fits(unfitted, start, examples, groups, params, scoring, scorer, is_own)
    has_labels = len(examples.members) == 2 and not is_regressor(model)
    arguments = ", ".join(f"`{name}`" for name in fits.arguments(model)) or "no further arguments"
    scored_by = getattr(scoring, "__name__", scoring) or "score"
    return Tuner(
        run=fits.run,
        fitted_as=(
            f"Each fold was fitted afresh by `cross_validate`, with {arguments} for `fit` (give "
            f"weights as params=), and scored by `{scored_by}`."
        ),
        per_example=False,
        classes=classes_of(dense(examples.members[1])) if has_labels else None,
        claimed=_claim(search) if is_own else None,
        winner=_choice(search),
    )


def check_inner_folds(model: Any, examples: Examples, groups: Any, folds: Any) -> None:
    """Run each splitter inside the model on the data less one row, and look at its splits."""
    rows = np.arange(len(examples) - 1)
    part = replace(examples, is_tuple=True).part(rows)
    part_groups = None if groups is None else np.asarray(groups)[rows]
    for name, cv in _settings(model, "cv").items():
        if not is_listed(cv) and not is_splitter(cv):
            continue
        if is_listed(cv) or np.max(np.r_[next(pairs_of(cv, part, part_groups, 0))]) >= len(rows):
            raise ValueError(
                f"the search's {name} lists rows of the whole data, so it cannot run on a part: "
                "give the search a number of folds, or a splitter such as KFold or GroupKFold"
            )
        pairs = pairs_of(cv, part, part_groups, 0)
        is_random = not is_listed(folds) and not is_splitter(folds)
        if is_random and all(np.max(train) < np.min(test) for train, test in pairs):
            raise ValueError(
                "this search only tests on later rows than it trains on, as for a time series, "
                "and random folds would show it the future. Give its splitter: folds=search.cv"
            )


@dataclass(frozen=True)
class _Scorer:
    """Scores the model that a search chose, as the search itself would, or any other model."""

    scorer: Any
    refit: Any  # names the score, if there are several
    refuses_sums: bool = False

    def __call__(self, model: Any, *data: Any, **metadata: Any) -> float:
        chosen = getattr(model, "best_estimator_", model)
        if self.refuses_sums:
            refuse_sum(partial(self._score, chosen), data, _MEAN_SCORE)
        return self._score(chosen, *data, **metadata)

    def _score(self, model: Any, *data: Any, **metadata: Any) -> float:
        score = self.scorer(model, *data, **metadata)
        return float(score[self.refit] if isinstance(score, Mapping) else score)

    def get_metadata_routing(self) -> Any:
        return get_routing_for_object(self.scorer)


@dataclass(frozen=True)
class _Fits:
    model: Any
    start: Any
    examples: Examples
    groups: Any
    params: Mapping[str, Any]
    scoring: Any
    scorer: _Scorer
    uses_claims: bool

    def run(self, tuning: Indices, held: Indices, is_first: bool) -> FoldRun:
        if getattr(getattr(_last_step(self.model), "study", None), "trials", None):
            raise ValueError(
                "the search's study already has trials, which have seen the held-out examples: "
                "leave study= out, or give an empty one without a storage"
            )
        # The names of scikit-learn's scores all stand for means.
        may_be_sum = is_first and not isinstance(self.scoring, str)
        scorer = replace(self.scorer, refuses_sums=may_be_sum)
        found = self._fold(self.model, tuning, held, scorer, return_train_score=True)
        start = None
        if self.start is not None:
            start = self._fold(self.start, tuning, held, self.scorer)["test_score"]
            if not np.isfinite(start).all():
                raise ValueError("start gives a score that is not finite: give one that works")

        search = _last_step(found["estimator"][0])
        claim = _claim(search) if self.uses_claims else None
        value_range = range_of_scoring(self.scoring, self.model, found["test_score"])
        return FoldRun(
            tuned=[found["train_score"][0] if claim is None else claim],
            held=[found["test_score"]],
            start=start,
            direction=Direction(True, value_range),
            is_claim=claim is not None,
            choice=_choice(search),
        )

    def _fold(self, model: Any, tuning: Indices, held: Indices, scorer: Any, **more: bool) -> Any:
        return cross_validate(
            model,
            *self.examples.members,
            cv=[(tuning, held)],
            scoring=scorer,
            params=self.arguments(model),
            return_estimator=True,
            error_score="raise",
            **more,
        )

    def arguments(self, model: Any) -> dict[str, Any]:
        """The arguments of ``fit``: the caller's, and the groups for each splitter inside."""
        arguments = dict(self.params)
        for name, cv in _settings(model, "cv").items():
            if self.groups is not None and _may_use_groups(cv):
                is_routed = get_config()["enable_metadata_routing"]
                step = "" if is_routed else name.removesuffix("cv")
                arguments[f"{step}groups"] = np.asarray(self.groups)
        return arguments


def _may_use_groups(cv: Any) -> bool:
    """scikit-learn's own splitters say whether they do. Any other may."""
    if type(cv).__module__.startswith("sklearn."):
        return bool(cv.get_metadata_routing().consumes("split", ["groups"]))
    return is_splitter(cv)


def _last_step(model: Any) -> Any:
    return _last_step(model[-1]) if isinstance(model, Pipeline) else model


def _settings(model: Any, name: str) -> dict[str, Any]:
    """Every parameter of this name, at any depth."""
    settings = model.get_params(deep=True)
    return {key: value for key, value in settings.items() if key.split("__")[-1] == name}


def _is_scoring(value: Any) -> bool:
    """Some models keep other words under this name, such as "loss"."""
    return value in get_scorer_names() if isinstance(value, str) else value is not None


def _has_scoring(model: Any) -> bool:
    return _is_scoring(getattr(model, "scoring", None))


def _scorings(model: Any) -> set[str]:
    return {repr(value) for value in _settings(model, "scoring").values() if _is_scoring(value)}


def _choice(search: Any) -> Any:
    """The parameters that a search chose. None before it is fitted, or if it is no search."""
    return getattr(search, "best_params_", None)


def _claim(search: Any) -> float | None:
    """The score that a search reports for its choice."""
    if _choice(search) is None:  # RidgeCV has a best_score_ too, but in other units
        return None
    if hasattr(search, "best_score_"):
        return float(search.best_score_)
    return float(search.cv_results_["mean_test_score"][search.best_index_])  # under a refit rule
