"""Audit any tuner by nested cross-validation: run it again without each fold."""

import math
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from .._basics import Floats, keep_work, progress
from . import _intervals as intervals
from ._copies import splits_without_leaks
from ._folds import Split, one_value_a_fold
from ._metrics import Metric
from ._read_search import is_estimator, keeps_order
from ._report import Audit
from ._selection import Scores
from ._summary import Subject, follow
from ._tuners import Examples, FoldRun, FunctionTuner, SearchTuner
from ._wording import ANY_TUNER, trial_name


def audit_tuner(
    tune: Any,
    val: Any,
    folds: Any = 5,
    groups: Any = None,
    start: Any = None,
    seed: int = 0,
    *,
    higher_is_better: bool | None = None,
    repeats: int = 1,
    claimed: float | None = None,
    metric: Metric | None = None,
    value_range: tuple[float, float] | None = None,
) -> Audit:
    """Estimate what any tuner gives on new data, by nested cross-validation.

    The whole tuner runs without each fold, and its result is scored on that fold. This is the
    valid audit of an adaptive tuner, such as Optuna's TPE or successive halving. It costs one run
    a fold. Exact copies of a row stay in one fold, unless the data are coarse enough to repeat by
    chance.

    Args:
        tune: Any scikit-learn search, which is cloned for each fold and scored by its own
            ``scoring``. Or a function that tunes afresh on a part of ``val``, and returns
            ``score``. Given another part, ``score`` returns one loss per example or, with
            ``metric``, its predictions. To learn when tuning stopped paying, return a list
            instead: the ``score`` of the best so far, after each trial.
        val: ``(X, y)``, or any tuple of arrays, tensors, lists or pandas objects. Parts keep their
            types, and rows go by position.
        folds: A number of random folds, which are stratified for a classifier or a ``metric`` of
            classes. Or a scikit-learn splitter, which gets the second member as its ``y``, or a
            list of splits.
        groups: A label for each example. Examples of one group are held out together.
        start: The untuned default, which a verdict needs. An estimator is fitted afresh in each
            fold, and needs a search or a ``metric`` to score it. For a search, the default's
            parameters will do. Or a ``score`` function, of a model that has not seen ``val``.
        seed: Fixes the folds, also those of a splitter without a seed. Seeding the tuner is up to
            ``tune``.
        higher_is_better: Whether ``score`` gives scores. A search and a ``metric`` know. Otherwise
            they are taken as losses, unless that makes the result worse than ``start`` on the very
            points that it was tuned on: then you are asked.
        repeats: How many random splits to average. The report then shows their spread.
        claimed: The figure that the tuner reported on all of ``val``, such as a study's
            ``best_value``, in the sign and the units of the audit. The optimism is measured from
            it. A search brings its ``best_score_``. With neither, the report compares with the
            points that were tuned on.
        metric: ``(y, predictions)`` to one number for a fold, such as ``roc_auc_score``. The last
            member of ``val`` is ``y``.
        value_range: The least and the greatest value that is possible, for the interval.

    Raises:
        KeyboardInterrupt: After Ctrl-C. Its ``run`` is the audit of the folds that were finished.

    Example:
        >>> def tune(part):
        ...     guess = part[0].mean()
        ...     return lambda other: (other[0] - guess) ** 2
        >>> audit_tuner(tune, (np.linspace(2, 4, 20),), start=lambda part: part[0] ** 2).verdict
        'helped'
    """
    examples = Examples.read(val)
    if claimed is not None and not (isinstance(claimed, Real) and math.isfinite(claimed)):
        raise TypeError(f"claimed must be one finite number, not {claimed!r}")
    known_range = None if value_range is None else intervals.checked_range(value_range)
    tuner: FunctionTuner | SearchTuner
    if is_estimator(tune):
        if isinstance(folds, Integral) and keeps_order(tune):
            raise ValueError(
                "this search only tests on later rows than it trains on, as for a time series, "
                "and random folds would show it the future: give folds=search.cv"
            )
        tuner = SearchTuner(tune, examples, start, groups, higher_is_better, metric)
    else:
        tuner = FunctionTuner(tune, examples, start, higher_is_better, metric)
    splits = splits_without_leaks(folds, groups, [examples.members], seed, repeats, tuner.classes)

    jobs = [job for split in splits for job in zip(split.tuning_sets(), split.held, strict=True)]
    runs: list[FoldRun] = []
    try:
        for tuning, held in progress(jobs, len(jobs), "folds"):
            runs.append(tuner.run(tuning, held))
    except KeyboardInterrupt as error:
        so_far = None
        if runs:
            so_far = _report(tuner, _finished(splits, len(runs)), runs, claimed, known_range)
        keep_work(error, so_far)
        raise
    return _report(tuner, splits, runs, claimed, known_range)


def _finished(splits: list[Split], runs: int) -> list[Split]:
    """The splits that so many runs complete or, if there is none, the first one's folds so far."""
    first = splits[0]
    if runs >= len(first.held):
        return splits[: runs // len(first.held)]
    return [replace(first, held=first.held[:runs], not_tuned_on=first.not_tuned_on[:runs])]


def _report(
    tuner: FunctionTuner | SearchTuner,
    splits: list[Split],
    runs: list[FoldRun],
    claimed: float | None,
    value_range: intervals.Range | None,
) -> Audit:
    folds = len(splits[0].held)
    runs = runs[: folds * len(splits)]
    held_values = np.concatenate([run.held[-1] for run in runs])
    direction = tuner.direction(runs)
    if value_range is not None:
        intervals.require_within(held_values, value_range)
    sign = -1 if direction.higher_is_better else 1
    steps = range(1, max(len(run.held) for run in runs) + 1)

    claimed_losses = None
    if claimed is None:
        claimed = tuner.claimed
    if claimed is not None:
        _refuse_other_sign(claimed, np.append(held_values, [run.tuned[-1] for run in runs]))
        claimed_losses = np.full(len(steps), np.nan)  # the claim is about the last step only
        claimed_losses[-1] = sign * claimed
    subject = Subject(
        tuner=ANY_TUNER,
        points="examples",
        higher_is_better=direction.higher_is_better,
        has_start=runs[0].start is not None,
        ordered=len(steps) > 1,
        claimed=claimed_losses,
        has_claim=claimed is not None or runs[0].is_claim,
        value_range=value_range or direction.value_range,
        binary=None if tuner.per_example and value_range in (None, (0, 1)) else False,
    )
    paths = [_path(runs[i : i + folds], steps, sign) for i in range(0, len(runs), folds)]
    scored = splits if tuner.per_example else [one_value_a_fold(folds) for _ in splits]
    [report] = follow(scored, paths, steps, subject)

    choices = [trial_name(run.choice) for run in runs if run.choice is not None]
    rivals = None
    if choices:
        rivals = pd.Series(choices).value_counts(normalize=True).rename("share won")
    return replace(
        report,
        m=len(splits[0].units),
        tuning_size=splits[0].tuning_size,
        winner=tuner.winner,
        rivals=rivals,
    )


def _path(runs: list[FoldRun], steps: range, sign: int) -> list[Scores]:
    """The folds of one split, step by step. A run that stopped early keeps its last result."""
    tuned, held = [], []
    for step in steps:
        reached = [(run, min(step, len(run.held)) - 1) for run in runs]
        tuned.append(sign * np.array([[run.tuned[i] for run, i in reached]]))
        held.append(sign * np.concatenate([run.held[i] for run, i in reached])[None])
    starts = [run.start for run in runs if run.start is not None]
    if starts:
        start = sign * np.concatenate(starts)[None]
    else:  # the first step that worked in every fold stands in
        start = next((losses for losses in held if np.isfinite(losses).all()), held[-1])
    return [Scores(*step, start) for step in zip(tuned, held, strict=True)]


def _refuse_other_sign(claimed: float, values: Floats) -> None:
    if (claimed * values <= 0).all() and (claimed * values < 0).any():
        raise ValueError(
            f"claimed={claimed:g}, but all of the audit's values have the other sign, such as "
            f"{values[np.abs(values).argmax()]:g}. If the tuner negated them, as scikit-learn's "
            f"neg_ scorers do, give claimed={-claimed:g}"
        )
