"""A tuner that is a function: it tunes on a part, and returns what scores or predicts another."""

from collections.abc import Callable, Sequence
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
    y: Any = None
    if metric is not None:
        require_metric(metric)
        if len(examples.members) < 2:
            raise ValueError("with a metric, val must end with the true values, as (X, y) does")
        y = dense(examples.members[-1])

    def values_of(output: NDArray[Any], points: Indices) -> Floats:
        return output if metric is None else np.array([value_of(metric, y[points], output)])

    fitted_as = "Each fold called your function afresh"
    start_values: Callable[[Indices, Indices], Floats] | None = None  # of (tuning, held)
    if is_estimator(start):
        start_values = _fitted_start(start, examples, metric, response_method)
        fitted_as += f", fitted the start and scored its `{response_method or 'predict'}`"
    elif response_method is not None:
        raise ValueError("response_method says how an estimator as start predicts: leave it out")
    elif callable(start):
        untuned = _output(start, examples, np.arange(len(examples)), metric)
        if metric is None and not np.isfinite(untuned).all():
            raise ValueError("start gives a loss that is not finite: give a default that works")

        def start_values(tuning: Indices, held: Indices) -> Floats:
            return values_of(untuned[held], held)
    elif start is not None:
        raise TypeError("start must be an estimator, or a function of a part of val")

    def run(tuning: Indices, held: Indices, is_first: bool) -> FoldRun:
        found = tune(examples.part(tuning))
        path = found if isinstance(found, Sequence) else [found]
        if not path or not all(map(callable, path)):
            raise TypeError("tune must return a function score(part), or a list of them")
        # Score now, since the next run may reuse the model.
        tuned: list[float] = []
        held_out: list[Floats] = []
        for step, score in enumerate(path):
            if step == 0 or score is not path[step - 1]:  # a best so far often comes again
                output = _output(score, examples, tuning, metric)
                on_tuning = float(values_of(output, tuning).mean())
                on_held = values_of(_output(score, examples, held, metric), held)
            tuned.append(on_tuning)
            held_out.append(on_held)

        direction = Direction(bool(told))
        if is_first and metric is not None:
            call = "audit_tuner(tune, val, metric=..."
            direction = of_metric(metric, y[tuning], output, np.array(tuned), told, call)
        elif is_first and told is None and start_values:
            _require_losses(tuned[-1], start_values(tuning, tuning).mean())
        at_start = start_values(tuning, held) if start_values else None
        return FoldRun(tuned, held_out, at_start, direction)

    classes = None if y is None else classes_of(y)
    return Tuner(run, f"{fitted_as}.", per_example=metric is None, classes=classes)


def _fitted_start(
    start: Any, examples: Examples, metric: Metric | None, response_method: str | None
) -> Callable[[Indices, Indices], Floats]:
    """What fits an estimator on some points, and gives its metric on others."""
    from sklearn.metrics import make_scorer
    from sklearn.model_selection import cross_val_score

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
    scorer = make_scorer(metric, response_method=response_method or "predict")
    X, y = examples.members[0], dense(examples.members[1])
    return lambda *fold: cross_val_score(
        start, X, y, cv=[fold], scoring=scorer, error_score="raise"
    )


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
