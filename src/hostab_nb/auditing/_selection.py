"""The choice of the best trial, made again in each fold."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from .._basics import Floats
from ._folds import Split


@dataclass(frozen=True, eq=False)
class Scores:
    """A tuner at one step, in every fold of a split, for R replicas. Lower is better."""

    tuned: Floats  # (R, folds): each fold's loss on its tuning points; not finite if it diverged
    held: Floats  # (R, n): the loss of each of `Split.points`, under the fold that holds it out
    start: Floats  # (R, n): the same for the untuned start


@dataclass(frozen=True, eq=False)
class Block:
    """Some consecutive trials, for R replicas. Lower is better."""

    tuned: Floats  # (trials, R, folds): what each fold chooses by
    losses: Floats  # (trials, R, m)


def best_so_far(
    split: Split, blocks: Iterable[Block], untuned: Floats, share_ties: bool = False
) -> Iterator[Scores]:
    """After each trial, the scores of each fold's best so far. ``untuned`` has the shape (R, m).

    The first trial wins a tie, as it does in a search. But rows may have been sorted since, by
    scores that include the held-out ones: then ``share_ties`` averages over all that are tied.
    The same object comes again while no fold changes its mind.
    """
    start = untuned[:, split.points]
    least = np.full((len(untuned), len(split.held)), np.inf)
    winner_count = np.zeros(least.shape)
    scores = Scores(least, np.full(start.shape, np.nan), start)
    for block in blocks:
        tuned = np.where(np.isfinite(block.tuned), block.tuned, np.nan)
        records = np.fmin.accumulate(np.concatenate([least[None], tuned]))
        better = tuned < records[:-1]
        tied = (tuned == records[:-1]) & share_ties
        for t, changed in enumerate((better | tied).any(axis=(1, 2)).tolist()):
            if changed:
                losses = block.losses[t].take(split.points, 1)
                held = np.where(better[t].repeat(split.sizes, 1), losses, scores.held)
                winner_count = np.where(better[t], 1, winner_count + tied[t])
                if tied[t].any():  # a running mean over the tied winners
                    weights = tied[t] / np.maximum(winner_count, 1)
                    held += weights.repeat(split.sizes, 1) * (losses - held)
                scores = Scores(records[t + 1], held, start)
            yield scores
        least = records[-1]


def rounded(means: Floats) -> Floats:
    """To twelve digits, so that the order of a sum does not break a tie."""
    mantissa, exponent = np.frexp(means)
    return np.asarray(np.ldexp(np.round(mantissa * 2**40), exponent - 40))


def shares_won(tuned: Floats, share_ties: bool) -> Floats:
    """Each trial's share of the folds that chose it. ``tuned`` has the shape (trials, folds)."""
    won = tuned == np.nanmin(tuned, axis=0)
    if not share_ties:
        won &= won.cumsum(0) == 1
    return np.asarray((won / won.sum(0)).mean(1))
