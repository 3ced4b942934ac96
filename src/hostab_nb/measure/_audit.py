"""Cross-validation of UD or CV itself: tune without a fold, then score that fold."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from itertools import tee
from typing import Any, Literal, overload

import numpy as np
import torch

from .. import _engine as engine
from .._basics import Floats, Indices, warn, whole_number
from .._engine import Diverged, Setup
from ..algorithms import Method, Tuner, trained
from ..problem import SGD, PerReplica, Problem
from ._folds import Folds, Scores, repeated_rows, splits, units_of
from ._report import Audit
from ._summary import reports


@overload
def audit(
    problem: Problem, train: Any, val: PerReplica, *, inner: SGD, outer: SGD | None = ...,
    candidates: int | Sequence[Any] | None = ..., folds: Any = ..., seed: int = ...,
    record_every: int = ..., inner_seed: Literal["fresh", "fixed"] = ..., groups: Any = ...,
    repeats: int = ..., method: Method | None = ..., warm_start: bool = ...,
) -> list[Audit]: ...  # fmt: skip
@overload
def audit(
    problem: Problem, train: Any, val: Any, *, inner: SGD, outer: SGD | None = ...,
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
    outer: SGD | None = None,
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

    Points that are not independent need ``groups`` or a splitter. Rows that repeat, or an outer
    loss that depends on its batch, give a warning and can withhold the verdict.

    Args:
        problem: The bilevel problem.
        train: The training set.
        val: The validation set, or several in a :class:`PerReplica`.
        inner: The optimiser of θ.
        outer: The optimiser of λ, to audit UD.
        candidates: As in :func:`cv`, to audit CV. Give this or ``outer``.
        folds: From 2 to the number of validation points. More folds cost more, and tune on
            a set that is nearer in size to the whole. Or a scikit-learn splitter.
        seed: Fixes the folds and all other randomness.
        record_every: Keep every so-many-th row of the table, and the last.
        inner_seed: As in :func:`ud`.
        groups: A label for each validation point. Points of one group are held out together.
        repeats: How many random splits to average. The report then shows their spread.
        method: As in :func:`ud`.
        warm_start: As in :func:`ud`.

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
    every, sets = whole_number("record_every", record_every, 1), {"train": train, "val": val}
    setup = engine.prepare(problem, sets, inner, seed, None, inner_seed, differentiate=bool(outer))
    if setup.replicated and not setup.val.per_lane:
        raise ValueError("to audit several replicas, give val as a PerReplica too")
    units, lanes = units_of(groups, len(setup.val), engine.members(val)), setup.val.by_lane()
    plans = splits(folds, None if groups is None else units, len(units), seed, repeats, lanes[0])
    doubt = next(filter(None, (repeated_rows(lane, units) for lane in lanes)), "")
    doubt = doubt or _depends_on_batch(setup)

    starts: list[Floats | None] = [None] * len(plans)  # UD's is its step 0
    if outer:
        name, steps = "UD", range(outer.steps + 1)
        paths = [_ud_scores(setup, tuner, plan) for plan in plans]
    else:
        source = engine.candidates_of(setup, candidates)
        [untuned] = setup.val_losses(setup.lam0, trained(setup, setup.lam0, [0]), 0)
        if not np.isfinite(untuned).all(1).any():
            raise Diverged(
                "the untuned start lam0, which the audit compares with, gives a non-finite loss: "
                "set it to the value you would use without tuning, or lower the inner lr"
            )
        blocks = (
            setup.val_losses(lam, trained(setup, lam, group), group[0])
            for group, lam in source.in_groups(setup)
        )
        name, steps = "CV", range(1, source.count + 1)
        copies = tee(blocks, len(plans)) if plans[1:] else [blocks]  # tee holds dozens of blocks
        paths = [plan.search(own) for plan, own in zip(plans, copies, strict=True)]
        starts = [untuned[:, plan.points] for plan in plans]
    precision = torch.finfo(setup.lam0[0].dtype).eps
    found = reports(plans, paths, starts, steps, every, precision, tuner=name, doubt=doubt)
    if all(each.table.diverged.iloc[-1] == each.folds for each in found):
        raise Diverged(
            "every fold ended with a non-finite loss: lower the inner lr, or confine lam with "
            "lam_bounds to where training is stable"
        )
    return found if setup.replicated else found[0]


def _ud_scores(setup: Setup, tuner: Tuner, plan: Folds) -> Iterator[Scores]:
    """UD on every fold. Folds with equally many tuning points run at once, as replicas."""
    sizes, rows = np.array(list(map(len, plan.unused))), list(plan.tuning_sets())
    stacks = [np.flatnonzero(sizes == size) for size in np.unique(sizes)]
    order, of = np.concatenate(stacks).argsort(), np.arange(len(sizes)).repeat(plan.sizes)

    def run(folds: Indices) -> Iterator[Floats]:
        lanes, n = len(folds) * setup.replicas, len(folds)
        together = replace(
            setup,
            train=setup.train.take(None, lanes),
            val=setup.val.take(np.repeat([rows[j] for j in folds], setup.replicas, 0), lanes),
            lam0=engine.repeated(setup.lam0, n),
            theta0=engine.repeated(setup.theta0, n),
        )
        (states, steps), done = tuner.states(together), 0
        with suppress(Diverged) if stacks[1:] else nullcontext():  # the other stacks may live
            for state in states:
                losses, done = setup.val_losses(state.lam, state.theta, state.step), done + 1
                yield np.where(state.alive.reshape(n, -1, 1), losses, np.nan)
        yield from (np.full((n, setup.replicas, len(setup.val)), np.nan) for _ in steps[done:])

    for parts in zip(*map(run, stacks), strict=True):
        losses = np.concatenate(parts)[order]  # (folds, R, m)
        tuned = [own[:, points].mean(1) for own, points in zip(losses, rows, strict=True)]
        yield np.transpose(tuned), losses[of, :, plan.points].T


def _depends_on_batch(setup: Setup) -> str:
    """Score the first half of the points beside the second half, and then beside themselves."""
    m, half, rng = len(setup.val), len(setup.val) // 2, torch.Generator().manual_seed(0)
    # Beside the start, where θ = 0 may give every point the same loss.
    theta = [x[:1] + torch.randn(x[:1].shape, generator=rng).to(x) / 100 for x in setup.theta0]
    sets = [setup.val.take(rows[None], 1) for rows in (np.arange(m), np.arange(m) % half)]
    try:
        a, b = (setup.losses([x[:1] for x in setup.lam0], theta, z, 0)[0, :half] for z in sets)
    except (ArithmeticError, ValueError, RuntimeError):  # the loss is not defined there
        return ""
    if not ((a - b).abs() > torch.finfo(a.dtype).eps ** 0.5 * (a.abs() + a.abs().mean())).any():
        return ""
    reason = "An example's outer loss depends on the rest of its batch, so held-out points are "
    reason += "scored with tuning points. Put BatchNorm in eval mode, or use audit_trials' metric=."
    warn(reason)
    return reason
