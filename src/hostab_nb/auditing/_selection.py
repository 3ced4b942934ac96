"""The choice of the best trial, made again in each fold."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from .._basics import Floats, Mask, new_records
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


def records_of(losses: Floats, least: Floats | float = np.inf) -> tuple[Mask, Floats]:
    """Which trials, along the first axis, beat ``least`` and all before them, and the records."""
    finite = np.where(np.isfinite(losses), losses, np.inf)
    before = np.concatenate([np.broadcast_to(least, finite[:1].shape), finite[:-1]])
    return new_records(losses, np.minimum.accumulate(before))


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
        better, records = records_of(block.tuned, least)
        tied = share_ties & ~better & (block.tuned == records)
        for t, changed in enumerate((better | tied).any(axis=(1, 2)).tolist()):
            if changed:
                losses = block.losses[t].take(split.points, 1)
                held = np.where(better[t].repeat(split.sizes, 1), losses, scores.held)
                winner_count = np.where(better[t], 1, winner_count + tied[t])
                if tied[t].any():  # a running mean over the tied winners
                    weights = tied[t] / np.maximum(winner_count, 1)
                    held += weights.repeat(split.sizes, 1) * (losses - held)
                scores = Scores(records[t], held, start)
            yield scores
        least = records[-1]


def rounded(means: Floats) -> Floats:
    """To twelve digits, so that the order of a sum does not break a tie."""
    mantissa, exponent = np.frexp(means)
    return np.asarray(np.ldexp(np.round(mantissa * 2**40), exponent - 40))


def shares_won(tuned: Floats, share_ties: bool) -> Floats:
    """Each trial's share of the folds that chose it. ``tuned`` has the shape (trials, folds)."""
    better, records = records_of(tuned)
    won = (tuned == records[-1]) & (better | share_ties)
    return np.asarray((won / won.sum(0)).mean(1))
