"""UD or CV in every fold of a split, scored on the points that the fold holds out."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count, repeat, tee
from typing import NamedTuple

import numpy as np

from .. import _engine as engine
from .._basics import Floats, Indices
from .._engine import Candidates, Diverged, Setup
from ..algorithms import Algorithm, trained
from ..auditing import Block, Scores, Split, best_so_far


class FoldLosses(NamedTuple):
    """Some folds at one step, with R replicas and m validation points."""

    tuned: Floats  # (folds, R): the tuner's own validation loss
    result: Floats  # (folds, R, m): the loss of every point
    start: Floats  # (folds, R, m): the same for the untuned start


def scores_of_search(
    setup: Setup, candidates: Candidates, splits: list[Split]
) -> list[Iterator[Scores]]:
    """CV in every fold of each split. They all share the candidates, which are trained once."""

    def blocks(split: Split, all_losses: Iterable[Floats]) -> Iterator[Block]:
        return (Block(split.tuning_means(losses), losses) for losses in all_losses)

    [untuned] = next(_untuned_losses(setup, scored_on=setup))
    losses = (
        setup.val_losses(lam, trained(setup, lam, group), group[0])
        for group, lam in candidates.in_groups(setup)
    )
    copies = tee(losses, len(splits)) if len(splits) > 1 else [losses]  # tee holds dozens of blocks
    pairs = zip(splits, copies, strict=True)
    return [best_so_far(split, blocks(split, own), untuned) for split, own in pairs]


def scores_of_runs(
    setup: Setup, algorithm: Algorithm, split: Split, refit: bool
) -> Iterator[Scores]:
    """A run of its own in every fold. Folds with equally many tuning points run as one stack."""
    tuning_sets = list(split.tuning_sets())
    sizes = np.array([len(points) for points in tuning_sets])
    stacks = [np.flatnonzero(sizes == size) for size in np.unique(sizes)]
    runs = [
        _stack(
            setup, algorithm, [tuning_sets[fold] for fold in stack], refit, alone=len(stacks) == 1
        )
        for stack in stacks
    ]
    fold_order = np.concatenate(stacks).argsort()
    fold_of_point = np.arange(len(sizes)).repeat(split.sizes)
    for parts in zip(*runs, strict=True):
        losses = FoldLosses(*(np.concatenate(x)[fold_order] for x in zip(*parts, strict=True)))
        held = losses.result[fold_of_point, :, split.points]
        start = losses.start[fold_of_point, :, split.points]
        yield Scores(losses.tuned.T, held.T, start.T)


def _stack(
    setup: Setup, algorithm: Algorithm, tuning_sets: list[Indices], refit: bool, alone: bool
) -> Iterator[FoldLosses]:
    """The tuner on each of the tuning sets at once, step by step."""
    folds = len(tuning_sets)
    lanes = folds * setup.replicas
    together = replace(
        setup,
        train=setup.train.take(None, lanes),
        val=setup.val.take(np.repeat(tuning_sets, setup.replicas, 0), lanes),
        lam0=engine.repeated(setup.lam0, folds),
        theta0=engine.repeated(setup.theta0, folds),
    )
    if refit:
        on_both = engine.trained_on_both(together)
        starts = _untuned_losses(on_both, setup)
    else:
        starts = _untuned_losses(together, setup, algorithm.warm_start, algorithm.resplit)
    points = np.array(tuning_sets)[:, None]

    if algorithm.outer is None:
        algorithm = replace(algorithm, candidates=algorithm.candidates.repeated(folds))
    states, steps = algorithm.states(together)
    steps_left = len(steps)
    refitted_for = None
    try:
        for state, start in zip(states, starts, strict=False):
            if not refit:
                theta = state.theta
            elif state.lam is not refitted_for:  # CV's best so far seldom changes
                theta = trained(on_both, state.lam, [0])
                refitted_for = state.lam
            result = setup.val_losses(state.lam, theta, state.step)
            if refit or algorithm.resplit:
                means = together.mean_losses(state.lam, state.theta, state.val, state.step)
                tuned = means.reshape(folds, -1)
            else:
                tuned = np.take_along_axis(result, points, 2).mean(2)
            alive = state.alive.reshape(folds, -1)
            tuned = np.where(alive, tuned, np.nan)
            result = np.where(alive[..., None], result, np.nan)
            steps_left -= 1
            yield FoldLosses(tuned, result, start)
    except Diverged:
        if alone:  # otherwise the folds of another stack may live
            raise
    for _, start in zip(range(steps_left), starts, strict=False):
        lost = np.full_like(start, np.nan)
        yield FoldLosses(lost[..., 0], lost, start)


def _untuned_losses(
    setup: Setup, scored_on: Setup, warm_start: bool = False, resplit: bool = False
) -> Iterator[Floats]:
    """At each step, the losses of lam0 with a θ that is trained as the tuned one is."""
    pool = engine.pooled(setup) if resplit else None
    for step in count():
        if pool is not None:
            setup = engine.split_afresh(setup, pool, step)
        theta = trained(setup, setup.lam0, [step])
        losses = scored_on.val_losses(setup.lam0, theta, step)
        if not np.isfinite(losses).all(2).any():
            raise Diverged(
                "the untuned start lam0, which the audit compares with, gives a non-finite loss: "
                "set it to the value you would use without tuning, or lower the inner lr"
            )
        yield from [losses] if warm_start else repeat(losses)
        setup = replace(setup, theta0=engine.detach(theta))
