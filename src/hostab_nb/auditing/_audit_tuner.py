"""Audit any tuner by nested cross-validation: run it again without each fold."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from .._basics import Floats, keep_work, progress
from . import _intervals as intervals
from ._direction import decide
from ._examples import is_estimator, read_examples
from ._folds import Split, one_value_a_fold, splits_without_leaks
from ._function_tuner import read_function
from ._metrics import Metric
from ._report import ANY_TUNER, Audit, trial_name
from ._selection import Scores
from ._summary import summarise
from ._tuner import FoldRun, Tuner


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
    params: Mapping[str, Any] | None = None,
    scoring: Any = None,
    response_method: str | None = None,
) -> Audit:
    """Estimate what any tuner gives on new data, by nested cross-validation.

    The whole tuner runs without each fold, and its result is scored on that fold. This is the
    valid audit of an adaptive tuner, such as Optuna's TPE or successive halving. It costs one run
    a fold. Exact copies of a row stay in one fold, unless the data are so coarse that rows repeat
    by chance.

    Args:
        tune: Any scikit-learn search or pipeline, which ``cross_validate`` fits and scores in each
            fold. Or a function that tunes afresh on a part of ``val``, and returns
            ``score``. Given another part, ``score`` returns one loss per example or, with
            ``metric``, its predictions. To learn when tuning stopped paying, return a list
            instead: the ``score`` of the best so far, after each trial.
        val: ``(X, y)``, or any tuple of arrays, tensors, lists or pandas objects. Parts keep their
            types, and rows go by position.
        folds: A number of random folds, which are stratified by ``y`` for a classifier or a
            ``metric``. Or a scikit-learn splitter, which gets the second member as its ``y``, or
            a list of splits.
        groups: A label for each example. Examples of one group are held out together. They also
            reach the search's own splitter.
        start: The untuned default, which a verdict needs. An estimator is fitted afresh in each
            fold, and needs a search or a ``metric`` to score it. For a search, the default's
            parameters will do. Or a ``score`` function, of a model that has not seen ``val``.
        seed: Fixes the folds, also those of a splitter without a seed. Seeding the tuner is up to
            ``tune``.
        higher_is_better: Whether ``score`` gives scores. A search and a ``metric`` know. Otherwise
            they are taken as losses, unless that makes the result worse than ``start`` on the very
            points that it was tuned on, or ``claimed`` is given: then you are asked.
        repeats: How many random splits to average. The report then shows their spread.
        claimed: The figure that the tuner reported on all of ``val``, such as a study's
            ``best_value``, in the sign and the units of the audit. The optimism is measured from
            it. A search brings its ``best_score_``. With neither, the report compares with the
            points that were tuned on.
        metric: ``(y, predictions)`` to one number for a fold, such as ``roc_auc_score``. The last
            member of ``val`` is ``y``.
        value_range: The least and the greatest value that is possible, for the interval.
        params: For a search, the arguments of ``fit``, such as ``{"sample_weight": weights}``. The
            start gets them too. As in ``cross_validate``, held-out rows are weighted only under
            metadata routing.
        scoring: For a search, the one scorer of its result and of the start. The default is the
            search's own ``scoring``.
        response_method: For a function, how a classifier as ``start`` predicts: ``"predict"``,
            ``"predict_proba"`` or ``"decision_function"``, as in ``make_scorer``.

    Raises:
        KeyboardInterrupt: After Ctrl-C. Its ``run`` is the audit of the folds that were finished.
            Any other error after a finished fold has that too.

    Example:
        >>> def tune(part):
        ...     guess = part[0].mean()
        ...     return lambda other: (other[0] - guess) ** 2
        >>> audit_tuner(tune, (np.linspace(2, 4, 20),), start=lambda part: part[0] ** 2).verdict
        'helped'
    """
    if claimed is not None and not (isinstance(claimed, Real) and math.isfinite(claimed)):
        raise TypeError(f"claimed must be one finite number, not {claimed!r}")
    value_range = intervals.checked_range(value_range)

    if is_estimator(tune):
        from ._search_tuner import check_inner_folds, read_estimator  # loads scikit-learn

        if metric is not None or response_method is not None:
            name = metric if isinstance(metric, str) else "accuracy"
            raise ValueError(
                "a search is scored by its own scoring, or by a scorer, and not by metric= and "
                f"response_method=. Give hs.audit_tuner(search, (X, y), scoring={name!r})"
            )
        # A scorer's values are scores, and the caller must not say otherwise.
        decide(higher_is_better, True, "a search, by its own scoring,", "audit_tuner(search, val")
        params = dict(params or {})
        groups_for_fit = params.pop("groups", None)  # the outer folds must keep these whole too
        groups = groups_for_fit if groups is None else groups
        has_no_y = isinstance(val, tuple | list) and len(val) == 2 and val[1] is None
        examples = read_examples(val[:1] if has_no_y else val)
        check_inner_folds(tune, examples, groups, folds)
        tuner = read_estimator(tune, examples, start, groups, params, scoring)
    else:
        if params is not None or scoring is not None:
            raise ValueError(
                "params and scoring are for a search. For a function, put any weights in val, as "
                "in (X, weights, y), and give metric="
            )
        if claimed is not None and metric is None:  # nothing shows the way, so the caller must
            decide(higher_is_better, None, "claimed", "audit_tuner(tune, val, claimed=...")
        examples = read_examples(val)
        tuner = read_function(tune, examples, start, higher_is_better, metric, response_method)

    splits = splits_without_leaks(folds, groups, [examples.members], seed, repeats, tuner.classes)
    return _run(tuner, splits, claimed, value_range)


def _run(
    tuner: Tuner, splits: list[Split], claimed: float | None, value_range: intervals.Range | None
) -> Audit:
    """Run every fold, and report. An error carries the report of the folds that were finished."""
    jobs = [job for split in splits for job in zip(split.tuning_sets(), split.held, strict=True)]
    runs: list[FoldRun] = []
    try:
        for tuning, held in progress(jobs, len(jobs), "folds"):
            is_first = not runs
            runs.append(tuner.run(tuning, held, is_first))
        report = _audit_of(tuner, splits, runs, claimed, value_range)
        intervals.require_within(_last_values(runs), value_range)
        if claimed is not None:
            _refuse_other_sign(claimed, runs)
            if value_range in (None, (0, 1)) and _may_be_share(tuner, runs):
                _refuse_complement(claimed, report)
    except KeyboardInterrupt as error:
        keep_work(error, _audit_of(tuner, splits, runs, claimed, value_range) if runs else None)
        raise
    except Exception as error:
        if runs:  # the claim or the range may be the fault
            keep_work(error, _audit_of(tuner, splits, runs, None, None))
        raise
    return report


def _audit_of(
    tuner: Tuner,
    splits: list[Split],
    runs: list[FoldRun],
    claimed: float | None,
    value_range: intervals.Range | None,
) -> Audit:
    splits = _finished(splits, len(runs))
    folds = len(splits[0].held)
    runs = runs[: folds * len(splits)]
    steps = range(1, max(len(run.held) for run in runs) + 1)

    values, direction = _last_values(runs), runs[0].direction
    if value_range or not intervals.is_within(values, direction.value_range):
        direction = replace(direction, value_range=value_range or intervals.ANY_VALUE)
    claim = tuner.claimed if claimed is None else claimed
    claim_by_step = None
    if claim is not None:
        claim_by_step = np.full(len(steps), np.nan)  # the claim is about the last step only
        claim_by_step[-1] = direction.sign * claim

    runs_by_split = [runs[first : first + folds] for first in range(0, len(runs), folds)]
    [report] = summarise(
        splits if tuner.per_example else [one_value_a_fold(folds) for _ in splits],
        [_path(each, steps, direction.sign) for each in runs_by_split],
        steps,
        partial(Audit, tuner=ANY_TUNER),
        direction=direction,
        claimed=claim_by_step,
        ordered=len(steps) > 1,
        binary=tuner.per_example and value_range in (None, (0, 1)) and intervals.is_binary(values),
    )
    choices = [trial_name(run.choice) for run in runs if run.choice is not None]
    rivals = pd.Series(choices).value_counts(normalize=True).rename("share won")
    return replace(
        report,
        m=len(splits[0].units),  # of examples, also where the values belong to folds
        groups=splits[0].unit_count,
        tuning_size=splits[0].tuning_size,
        points="examples",
        conditions=(tuner.fitted_as,),
        compared_with=None if runs[0].start is None else "the untuned start",
        has_claim=claim is not None or runs[0].is_claim,
        winner=tuner.winner,
        rivals=rivals if choices else None,
    )


def _last_values(runs: list[FoldRun]) -> Floats:
    return np.concatenate([run.held[-1] for run in runs])


def _finished(splits: list[Split], runs: int) -> list[Split]:
    """The splits that so many runs complete or, if there is none, the first one's folds so far."""
    first = splits[0]
    if runs >= len(first.held):
        return splits[: runs // len(first.held)]
    return [replace(first, held=first.held[:runs], not_tuned_on=first.not_tuned_on[:runs])]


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


def _refuse_other_sign(claimed: float, runs: list[FoldRun]) -> None:
    values = np.append(_last_values(runs), [run.tuned[-1] for run in runs])
    if (claimed * values <= 0).all() and (claimed * values < 0).any():
        raise ValueError(
            f"claimed={claimed:g}, but all of the audit's values have the other sign, such as "
            f"{values[np.abs(values).argmax()]:g}. If the tuner negated them, as scikit-learn's "
            f"neg_ scorers do, give claimed={-claimed:g}"
        )


def _may_be_share(tuner: Tuner, runs: list[FoldRun]) -> bool:
    """Whether the values are zeros and ones, or a score of classes: every value of y repeats."""
    if tuner.per_example:
        return intervals.is_binary(_last_values(runs))
    return tuner.classes is not None and bool(tuner.classes.max() < len(tuner.classes))


def _refuse_complement(claimed: float, report: Audit) -> None:
    is_outside = not report.interval[0] <= claimed <= report.interval[1]
    complement_is_nearer = abs(1 - claimed - report.estimate) < abs(claimed - report.estimate)
    if report.optimism < 0 and is_outside and 0 <= claimed <= 1 and complement_is_nearer:
        raise ValueError(
            f"claimed={claimed:g} is far worse than the held-out {report.estimate:g}. If one is an "
            f"error rate and the other an accuracy, give claimed={1 - claimed:g}. If the claim is "
            "right, say that the values are no shares, with value_range=(-math.inf, math.inf)"
        )
