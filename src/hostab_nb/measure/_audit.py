"""Cross-validation of UD or CV itself: tune without a fold, then score that fold."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count, repeat, tee
from typing import Any, Literal, overload

import numpy as np
import torch

from .. import _engine as engine
from .._basics import Floats, Indices, whole_number
from .._engine import Diverged, Setup
from ..algorithms import Method, Tuner, trained
from ..auditing import (
    Audit,
    Block,
    Scores,
    Split,
    Subject,
    best_so_far,
    follow,
    splits_without_leaks,
    units_of,
)
from ..problem import SGD, Adam, PerReplica, Problem


@overload
def audit(
    problem: Problem, train: Any, val: PerReplica, *, inner: SGD, outer: SGD | Adam | None = ...,
    candidates: int | Sequence[Any] | None = ..., folds: Any = ..., seed: int = ...,
    record_every: int = ..., inner_seed: Literal["fresh", "fixed"] = ..., groups: Any = ...,
    repeats: int = ..., method: Method | None = ..., warm_start: bool = ...,
) -> list[Audit]: ...  # fmt: skip
@overload
def audit(
    problem: Problem, train: Any, val: Any, *, inner: SGD, outer: SGD | Adam | None = ...,
    candidates: int | Sequence[Any] | None = ..., folds: Any = ..., seed: int = ...,
    record_every: int = ..., inner_seed: Literal["fresh", "fixed"] = ..., groups: Any = ...,
    repeats: int = ..., method: Method | None = ..., warm_start: bool = ...,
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
    tuner = Tuner(outer, candidates, method, warm_start)
    every = whole_number("record_every", record_every, 1)
    sets = {"train": train, "val": val}
    setup = engine.prepare(problem, sets, inner, seed, None, inner_seed, order=tuner.order)
    if setup.replicated and not setup.val.per_lane:
        raise ValueError("to audit several replicas, give val as a PerReplica too")
    _refuse_batch_statistics(setup)

    if groups is not None:  # checked here, while val still has its pandas labels
        groups = units_of(groups, len(setup.val), engine.members(val))
    splits = splits_without_leaks(folds, groups, setup.val.by_lane(), seed, repeats)

    if outer:
        steps = range(outer.steps + 1)
        paths = [_ud_scores(setup, tuner, split) for split in splits]
    else:
        source = engine.candidates_of(setup, candidates)
        steps = range(1, source.count + 1)
        paths = _cv_scores(setup, source.in_groups(setup), splits)

    subject = Subject("UD" if outer else "CV", precision=torch.finfo(setup.lam0[0].dtype).eps)
    reports = follow(splits, paths, steps, subject, every)
    if all(report.table.diverged.iloc[-1] == report.folds for report in reports):
        raise Diverged(
            "every fold ended with a non-finite loss: lower the inner lr, or confine lam with "
            "lam_bounds to where training is stable"
        )
    return reports if setup.replicated else reports[0]


def _untuned_losses(setup: Setup) -> Iterator[Floats]:
    """The losses (R, m) of lam0 after one inner run, and after each warm start from there."""
    for step in count():
        theta = trained(setup, setup.lam0, [step])
        [losses] = setup.val_losses(setup.lam0, theta, step)
        if not np.isfinite(losses).all(1).any():
            raise Diverged(
                "the untuned start lam0, which the audit compares with, gives a non-finite loss: "
                "set it to the value you would use without tuning, or lower the inner lr"
            )
        yield losses
        setup = replace(setup, theta0=engine.detach(theta))


def _cv_scores(setup: Setup, groups: Iterable[Any], splits: list[Split]) -> list[Iterator[Scores]]:
    """CV in every fold of each split. They all share the candidates, which are trained once."""

    def blocks(split: Split, all_losses: Iterable[Floats]) -> Iterator[Block]:
        return (Block(split.tuning_means(losses), losses) for losses in all_losses)

    untuned = next(_untuned_losses(setup))
    losses = (setup.val_losses(lam, trained(setup, lam, group), group[0]) for group, lam in groups)
    copies = tee(losses, len(splits)) if len(splits) > 1 else [losses]  # tee holds dozens of blocks
    pairs = zip(splits, copies, strict=True)
    return [best_so_far(split, blocks(split, own), untuned) for split, own in pairs]


def _ud_scores(setup: Setup, tuner: Tuner, split: Split) -> Iterator[Scores]:
    """UD in every fold. Folds with equally many tuning points run at once, as one stack."""
    tuning_sets = list(split.tuning_sets())
    sizes = np.array([len(points) for points in tuning_sets])
    stacks = [np.flatnonzero(sizes == size) for size in np.unique(sizes)]
    runs = [
        _ud_losses(setup, tuner, [tuning_sets[fold] for fold in stack], alone=len(stacks) == 1)
        for stack in stacks
    ]
    fold_order = np.concatenate(stacks).argsort()
    fold_of_point = np.arange(len(sizes)).repeat(split.sizes)
    warm_starts = _untuned_losses(setup) if tuner.warm_start else None
    start = None
    for parts in zip(*runs, strict=True):
        losses = np.concatenate(parts)[fold_order]  # (folds, R, m)
        tuned = [own[:, points].mean(1) for own, points in zip(losses, tuning_sets, strict=True)]
        held = losses[fold_of_point, :, split.points].T
        if warm_starts is not None:
            start = next(warm_starts)[:, split.points]
        elif start is None:
            start = held  # step 0 is the untuned start
        yield Scores(np.transpose(tuned), held, start)


def _ud_losses(
    setup: Setup, tuner: Tuner, tuning_sets: list[Indices], alone: bool
) -> Iterator[Floats]:
    """UD on each of the tuning sets. At every step, the losses (sets, R, m) of all the points."""
    runs = len(tuning_sets)
    lanes = runs * setup.replicas
    together = replace(
        setup,
        train=setup.train.take(None, lanes),
        val=setup.val.take(np.repeat(tuning_sets, setup.replicas, 0), lanes),
        lam0=engine.repeated(setup.lam0, runs),
        theta0=engine.repeated(setup.theta0, runs),
    )
    states, steps = tuner.states(together)
    steps_left = len(steps)
    try:
        for state in states:
            losses = setup.val_losses(state.lam, state.theta, state.step)
            steps_left -= 1
            yield np.where(state.alive.reshape(runs, -1, 1), losses, np.nan)
    except Diverged:
        if alone:  # otherwise the folds of another stack may live
            raise
    yield from repeat(np.full((runs, setup.replicas, len(setup.val)), np.nan), steps_left)


def _refuse_batch_statistics(setup: Setup) -> None:
    """Score the first half of the points beside the second half, and then beside themselves."""
    m = len(setup.val)
    half = m // 2
    if not half:
        return
    lam = [x[:1] for x in setup.lam0]
    # Beside the start, where θ = 0 may give every point the same loss.
    rng = torch.Generator().manual_seed(0)
    theta = [x[:1] + torch.randn(x[:1].shape, generator=rng).to(x) / 100 for x in setup.theta0]

    def first_half(rows: Indices) -> torch.Tensor:
        return setup.losses(lam, theta, setup.val.take(rows[None], 1), 0)[0, :half]

    try:
        as_given = first_half(np.arange(m))
        doubled = first_half(np.arange(m) % half)
    except (ArithmeticError, ValueError, RuntimeError):  # the loss is not defined there
        return
    tolerance = torch.finfo(as_given.dtype).eps ** 0.5 * (as_given.abs() + as_given.abs().mean())
    if ((as_given - doubled).abs() > tolerance).any():
        raise ValueError(
            "an example's outer loss depends on the rest of its batch, so held-out points would be "
            "scored with tuning points. Put BatchNorm in eval mode or, for a metric of a whole "
            "set, give metric= to audit_trials or audit_tuner"
        )
