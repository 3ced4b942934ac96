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

from .._basics import Floats, Indices
from .._tables import require_same_rows, row_labels
from ._direction import Direction
from ._examples import Examples, dense, is_estimator, take
from ._folds import classes_of, is_count, is_listed, is_splitter, pairs_of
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
    has_claims = scoring is None or scoring == own_scoring  # or they would be in other units
    if scoring is None:
        scoring = own_scoring
    if scoring is None and start is not None and _inner_scoring(model) != _inner_scoring(start):
        raise ValueError(
            "the tuner or the start has a scoring of its own. Give one for both, as in "
            "hs.audit_tuner(search, (X, y), start=..., scoring='accuracy')"
        )
    scorer = _Scorer(check_scoring(model, scoring), getattr(search, "refit", None))
    direction = Direction(True, range_of_scoring(scoring, model))
    unfitted = clone(model)
    if getattr(search, "refit", True) is False and hasattr(search, "estimator"):
        _last_step(unfitted).set_params(refit=True)

    def one_fold(estimator: Any, fold: tuple[Indices, Indices], **options: Any) -> Any:
        arguments = _fit_arguments(estimator, params, groups)
        return cross_validate(
            estimator,
            *examples.members,
            cv=[fold],
            params=arguments,
            error_score="raise",
            **options,
        )

    def start_score(fold: tuple[Indices, Indices]) -> Floats:
        try:
            score: Floats = one_fold(start, fold, scoring=scorer)["test_score"]
        except Exception as error:
            error.add_note("This was the start. It gets any params too, under the same names.")
            raise
        if not np.isfinite(score).all():
            raise ValueError("start gives a score that is not finite: give one that works")
        return score

    def run(tuning: Indices, held: Indices, is_first: bool) -> FoldRun:
        if getattr(getattr(_last_step(unfitted), "study", None), "trials", None):
            raise ValueError(
                "the search's study already has trials, which have seen the held-out examples: "
                "leave study= out, or give an empty one without a storage"
            )
        may_be_sum = not isinstance(scoring, str)  # scikit-learn's named scores are all means
        found = one_fold(
            unfitted,
            (tuning, held),
            scoring=replace(scorer, refuses_sums=is_first and may_be_sum),
            return_estimator=True,
            return_train_score=True,
        )
        fitted = _last_step(found["estimator"][0])
        claim = _claim(fitted) if has_claims else None
        return FoldRun(
            tuned=[found["train_score"][0] if claim is None else claim],
            held=[found["test_score"]],
            start=None if start is None else start_score((tuning, held)),
            direction=direction,
            is_claim=claim is not None,
            choice=_choice(fitted),
        )

    has_labels = len(examples.members) == 2 and not is_regressor(model)
    names = ", ".join(f"`{name}`" for name in _fit_arguments(model, params, groups))
    arguments = names or "no further arguments"
    scored_by = getattr(scoring, "__name__", scoring) or "score"
    return Tuner(
        run,
        fitted_as=(
            f"Each fold was fitted afresh by `cross_validate`, with {arguments} for `fit` (give "
            f"weights as params=), and scored by `{scored_by}`."
        ),
        per_example=False,
        classes=classes_of(dense(examples.members[1])) if has_labels else None,
        claimed=_claim(search) if has_claims else None,
        winner=_choice(search),
    )


def check_inner_folds(model: Any, examples: Examples, groups: Any, folds: Any) -> None:
    """Run each splitter inside the model on the data less one row, and look at its splits."""
    rows = np.arange(len(examples) - 1)
    part = [take(member, rows) for member in examples.members]
    part_groups = None if groups is None else np.asarray(groups)[rows]
    pairs = partial(pairs_of, members=part, groups=part_groups, seed=0)
    for name, cv in _inner_folds(model).items():
        first_split = None if is_listed(cv) else next(pairs(cv))
        if first_split is None or np.concatenate(first_split).max() >= len(rows):
            raise ValueError(
                f"the search's {name} lists rows of the whole data, so it cannot run on a part: "
                "give the search a number of folds, or a splitter such as KFold or GroupKFold"
            )
        if is_count(folds) and all(np.max(train) < np.min(test) for train, test in pairs(cv)):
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


def _fit_arguments(model: Any, params: Mapping[str, Any], groups: Any) -> dict[str, Any]:
    """The caller's arguments of ``fit``, and the groups for each splitter inside the model."""
    arguments = dict(params)
    for name, cv in _inner_folds(model).items():
        if groups is not None and _may_use_groups(cv):
            step = "" if get_config()["enable_metadata_routing"] else name.removesuffix("cv")
            arguments[f"{step}groups"] = np.asarray(groups)
    return arguments


def _may_use_groups(cv: Any) -> bool:
    """scikit-learn's own splitters say whether they do. Any other may."""
    if type(cv).__module__.startswith("sklearn."):
        return bool(cv.get_metadata_routing().consumes("split", ["groups"]))
    return is_splitter(cv)


def _last_step(model: Any) -> Any:
    return _last_step(model[-1]) if isinstance(model, Pipeline) else model


def _inner_folds(model: Any) -> dict[str, Any]:
    """Every splitter or list of splits in the model, at any depth, by its parameter's name."""
    settings = model.get_params(deep=True).items()
    return {key: cv for key, cv in settings if key.split("__")[-1] == "cv" and not is_count(cv)}


def _has_scoring(model: Any) -> bool:
    """Some models keep other words under this name, such as "loss"."""
    scoring = getattr(model, "scoring", None)
    return scoring in get_scorer_names() if isinstance(scoring, str) else scoring is not None


def _inner_scoring(model: Any) -> str | None:
    """The scoring that ``model.score`` may use: that of its last step, or of what that wraps."""
    last = _last_step(model)
    if _has_scoring(last):
        return repr(last.scoring)
    return _inner_scoring(last.estimator) if hasattr(last, "estimator") else None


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
