"""A tuner that is a function: it tunes on a part, and returns what scores or predicts another."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._basics import Floats, Indices
from .._tables import as_array
from ._direction import Direction, of_metric
from ._examples import Examples, dense, is_estimator, plain
from ._folds import classes_of
from ._metrics import Metric, require_metric, value_of
from ._tuner import FoldRun, Tuner


def read_function(
    tune: Any,
    examples: Examples,
    start: Any,
    told: bool | None,
    metric: Metric | None,
    response_method: str | None,
) -> Tuner:
    if not callable(tune):
        raise TypeError(
            "tune must be a scikit-learn search, or a function that tunes on a part of val. "
            "For an Optuna study, give a function that creates and runs a new one"
        )
    y = None
    fitted_as = "Each fold called your function afresh"
    if metric is not None:
        require_metric(metric)
        if len(examples.members) < 2:
            raise ValueError("with a metric, val must end with the true values, as (X, y) does")
        y = dense(examples.members[-1])

    start_scorer, start_output = None, None
    if is_estimator(start):
        start_scorer = _scorer_of_start(start, examples, metric, response_method)
        fitted_as += f", fitted the start and scored its `{response_method or 'predict'}`"
    elif response_method is not None:
        raise ValueError("response_method says how an estimator as start predicts: leave it out")
    elif callable(start):
        start_output = _output(start, examples, np.arange(len(examples)), metric)
        if metric is None and not np.isfinite(start_output).all():
            raise ValueError("start gives a loss that is not finite: give a default that works")
    elif start is not None:
        raise TypeError("start must be an estimator, or a function of a part of val")

    function = _Function(tune, examples, y, metric, told, start, start_scorer, start_output)
    classes = None if y is None else classes_of(y)
    return Tuner(function.run, f"{fitted_as}.", per_example=metric is None, classes=classes)


def _scorer_of_start(
    start: Any, examples: Examples, metric: Metric | None, response_method: str | None
) -> Any:
    from sklearn.metrics import make_scorer

    if metric is None or len(examples.members) != 2:
        raise TypeError(
            "to score an estimator as start, give metric=, such as mean_squared_error, with "
            "val = (X, y), and let the function that tune returns give predictions"
        )
    methods = [name for name in ("predict_proba", "decision_function") if hasattr(start, name)]
    if response_method is None and methods:
        raise ValueError(
            "the start can predict in several ways, and must do so as your tuner does. Give "
            "hs.audit_tuner(tune, val, start=..., metric=..., response_method='predict') for "
            f"labels, or response_method={methods[0]!r}"
        )
    return make_scorer(metric, response_method=response_method or "predict")


@dataclass(frozen=True)
class _Function:
    tune: Any
    examples: Examples
    y: Any  # the true values, if there is a metric
    metric: Metric | None
    told: bool | None  # higher_is_better
    start: Any
    start_scorer: Any  # if the start is an estimator
    start_output: NDArray[Any] | None  # for every example, if the start is a function

    def run(self, tuning: Indices, held: Indices, is_first: bool) -> FoldRun:
        found = self.tune(self.examples.part(tuning))
        path = found if isinstance(found, Sequence) else [found]
        if not path or not all(map(callable, path)):
            raise TypeError("tune must return a function score(part), or a list of them")
        # Score now, since the next run may reuse the model. A best so far often comes again.
        tuned_values: dict[int, float] = {}
        held_values: dict[int, Floats] = {}
        for key, score in {id(score): score for score in path}.items():
            tuned_output = _output(score, self.examples, tuning, self.metric)
            held_output = _output(score, self.examples, held, self.metric)
            tuned_values[key] = float(self._values(tuned_output, tuning).mean())
            held_values[key] = self._values(held_output, held)
        tuned = [tuned_values[id(score)] for score in path]

        direction = Direction(bool(self.told))
        if is_first and self.metric is not None:
            y, seen, call = self.y[tuning], np.array(tuned), "audit_tuner(tune, val, metric=..."
            direction = of_metric(self.metric, y, tuned_output, seen, self.told, call)
        elif is_first and self.told is None and self.start_output is not None:
            _require_losses(tuned[-1], self.start_output[tuning].mean())
        held_path = [held_values[id(score)] for score in path]
        return FoldRun(tuned, held_path, self._start_values(tuning, held), direction)

    def _values(self, output: NDArray[Any], points: Indices) -> Floats:
        if self.metric is None:
            return output
        try:
            return np.array([value_of(self.metric, self.y[points], output)])
        except Exception as error:
            error.add_note(f"This was metric, on {len(points)} examples. Is a class too rare?")
            raise

    def _start_values(self, tuning: Indices, held: Indices) -> Floats | None:
        if self.start_output is not None:
            return self._values(self.start_output[held], held)
        if self.start is None:
            return None
        from sklearn.base import clone

        model = clone(self.start).fit(*self.examples.part(tuning))
        X, _ = self.examples.part(held)
        return np.array([self.start_scorer(model, X, self.y[held])], float)


def _output(score: Any, examples: Examples, points: Indices, metric: Metric | None) -> NDArray[Any]:
    """What ``score`` gives for these examples: their losses, or their predictions."""
    if examples.is_tuple and is_estimator(getattr(score, "__self__", None)):
        raise TypeError(
            f"a score is given a part of val, such as (X, y), but model.{score.__name__} takes X "
            f"alone. Give `lambda other: model.{score.__name__}(other[0])`, with metric="
        )
    output = score(examples.part(points))
    if metric is None:
        values = np.asarray(as_array("a score", plain(output)), float)
        fits, wanted = values.shape == points.shape, "give each a loss, or use metric="
    else:
        values = dense(output)
        fits, wanted = values.shape[:1] == points.shape, "give each a prediction"
    if not fits:
        got = f"shape {values.shape}" if values.ndim else "one number"
        raise ValueError(f"a score gave {got} for {len(points)} examples: {wanted}")
    return values


def _require_losses(result: float, start: float) -> None:
    """Values are losses by default, and then tuning should have lowered them where it tuned."""
    if result > start + 1e-9 * abs(start):
        raise ValueError(
            f"on the very points that it was tuned on, the result has {result:g} and the "
            f"start has {start:g}. If these are scores, give higher_is_better=True. If "
            "they are losses, give higher_is_better=False, but first see that the start "
            "has not seen val: an estimator as start, with metric=, is fitted in each fold"
        )
