"""Cross-validation of UD or CV itself: tune without a fold, then score that fold."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, overload

import torch

from .. import _checks as checks
from .. import _engine as engine
from .._basics import whole_number
from .._engine import Diverged
from ..algorithms import Algorithm, Method
from ..auditing import Audit, splits_without_leaks, summarise, units_of
from ..problem import SGD, Adam, PerReplica, Problem
from ._fold_runs import scores_of_runs, scores_of_search

# What the report says of how each fold was run.
_REFITTED = (
    "θ, tuned or not, was then trained on the training set and the fold's tuning points. For a "
    "final model, stop where the held-out loss was best, and train on both sets."
)
_NOT_REFITTED = "To ask whether tuning beat training on everything, give refit=True."
_RESPLIT = "Each step split the training and tuning points afresh."
_NOT_RESPLIT = "The training and tuning points were not re-split."


@overload
def audit(
    problem: Problem, train: Any, val: PerReplica, *, inner: SGD, outer: SGD | Adam | None = ...,
    candidates: int | Sequence[Any] | None = ..., folds: Any = ..., seed: int = ...,
    record_every: int = ..., inner_seed: Literal["fresh", "fixed"] = ..., groups: Any = ...,
    repeats: int = ..., method: Method | None = ..., warm_start: bool = ..., resplit: bool = ...,
    refit: bool = ...,
) -> list[Audit]: ...  # fmt: skip
@overload
def audit(
    problem: Problem, train: Any, val: Any, *, inner: SGD, outer: SGD | Adam | None = ...,
    candidates: int | Sequence[Any] | None = ..., folds: Any = ..., seed: int = ...,
    record_every: int = ..., inner_seed: Literal["fresh", "fixed"] = ..., groups: Any = ...,
    repeats: int = ..., method: Method | None = ..., warm_start: bool = ..., resplit: bool = ...,
    refit: bool = ...,
) -> Audit: ...  # fmt: skip
@torch.inference_mode(False)
def audit(
    problem: Problem,
    train: Any,
    val: Any,
    *,
    inner: SGD,
    outer: SGD | Adam | None = None,
    candidates: int | Sequence[Any] | None = None,
    folds: Any = 5,
    seed: int = 0,
    record_every: int = 1,
    inner_seed: Literal["fresh", "fixed"] = "fresh",
    groups: Any = None,
    repeats: int = 1,
    method: Method | None = None,
    warm_start: bool = False,
    resplit: bool = False,
    refit: bool = False,
) -> Audit | list[Audit]:
    """Ask whether tuning overfits the validation set, and whether it helps, with no test set.

    The validation points are split into folds. The whole tuner is run without each fold, and the
    fold is scored. UD's folds run together as replicas. CV's share their candidates, so each is
    trained once. Both are compared with the untuned start, the θ trained for ``lam0``.

    Points that are not independent need ``groups`` or a splitter. Exact copies of a row stay in one
    fold. An outer loss that depends on the rest of its batch is refused.

    Args:
        problem: The bilevel problem.
        train: The training set.
        val: The validation set, or several in a :class:`PerReplica`.
        inner: The optimiser of θ.
        outer: The optimiser of λ, to audit UD.
        candidates: As in :func:`cv`, to audit CV. Give this or ``outer``.
        folds: From 2 to the number of validation points. More folds cost more, and tune on
            a set that is nearer in size to the whole. Or a scikit-learn splitter, or its splits.
        seed: Fixes the folds and all other randomness.
        record_every: Keep every so-many-th row of the table, and the last.
        inner_seed: As in :func:`ud`.
        groups: A label for each validation point. Points of one group are held out together.
        repeats: How many random splits to average. The report then shows their spread.
        method: As in :func:`ud`.
        warm_start: As in :func:`ud`. The untuned start is then trained for as many steps too.
        resplit: As in :func:`ud`. A held-out point is never dealt out.
        refit: Ask whether tuning beats training on everything. For each row, θ is trained anew
            for that row's λ, as by :func:`unroll`, on ``train`` and the fold's tuning points
            together. So is the untuned start. The validation loss stays the tuner's own.

    Returns:
        An :class:`Audit`, or a list of them if ``val`` is a :class:`PerReplica`.

    Raises:
        Diverged: If every fold diverges. If only some do, they are counted in the table.
        KeyboardInterrupt: After Ctrl-C. Its ``run`` is the audit so far.

    Example:
        The start predicts 0, but the data are near 3, so tuning should help.

        >>> problem = Problem(
        ...     inner_loss=lambda lam, theta, batch: (theta - lam + batch[0]) ** 2 / 2,
        ...     outer_loss=lambda lam, theta, batch: (theta - batch[0]) ** 2 / 2,
        ...     theta0=torch.tensor(0.0),
        ...     lam0=torch.tensor(0.0),
        ... )
        >>> train, val = (torch.zeros(1),), (torch.linspace(2, 4, 20),)
        >>> audit(problem, train, val, inner=SGD(3, lr=0.5), outer=SGD(10, lr=1.0)).verdict
        'helped'
    """
    algorithm = Algorithm(outer, candidates, method, warm_start, resplit)
    every = whole_number("record_every", record_every, 1)
    sets = {"train": train, "val": val}
    setup = engine.prepare(problem, sets, inner, seed, None, inner_seed, order=algorithm.order)
    if setup.replicated and not setup.val.per_lane:
        raise ValueError("to audit several replicas, give val as a PerReplica too")
    checks.check_problem(setup, resplit=resplit, holds_out=True)

    if groups is not None:  # checked here, while val still has its pandas labels
        groups = units_of(groups, len(setup.val), engine.members(val))
    splits = splits_without_leaks(folds, groups, setup.val.by_lane(), seed, repeats)

    if outer:
        steps = range(outer.steps + 1)
    else:
        algorithm = replace(algorithm, candidates=engine.candidates_of(setup, candidates))
        steps = range(1, algorithm.candidates.count + 1)
    if outer or refit:
        paths = [scores_of_runs(setup, algorithm, split, refit) for split in splits]
    else:
        paths = scores_of_search(setup, algorithm.candidates, splits)

    trained_on = "both sets" if refit else "the training set alone"
    describe = partial(
        Audit,
        tuner="UD" if outer else "CV",
        conditions=(_RESPLIT if resplit else _NOT_RESPLIT, _REFITTED if refit else _NOT_REFITTED),
        compared_with=f"the untuned start trained on {trained_on}",
    )
    precision = torch.finfo(setup.lam0[0].dtype).eps
    reports = summarise(splits, paths, steps, describe, precision=precision, every=every)
    if all(report.table.diverged.iloc[-1] == report.folds for report in reports):
        raise Diverged(
            "every fold ended with a non-finite loss: lower the inner lr, or confine lam with "
            "lam_bounds to where training is stable"
        )
    return reports if setup.replicated else reports[0]
