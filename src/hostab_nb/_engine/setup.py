"""Everything a run needs, laid out in lanes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from .._basics import INNER_BATCHES, OUTER_BATCHES, OUTER_NOISE, SCORE_NOISE, Floats
from ..problem import SGD, Optimiser, Problem, Tree
from .data import Data, Rows, minibatches
from .lanes import OverLanes
from .sandbox import Sandbox
from .space import Space
from .tree import Leaves, as_floats, finite, unflatten

Batches: TypeAlias = Iterable[tuple[int, Rows]]  # each step's number k, and its rows
# (λ, θ, the steps to take, the steps wanted) -> θ after each of those
FastUnroll: TypeAlias = Callable[[Leaves, Leaves, Batches, Sequence[int]], list[Leaves]]

_SCORED_AT_ONCE = 2**20  # lanes times examples


@dataclass(frozen=True, eq=False)
class Setup:
    """A problem with its data, as `prepare` has read it. The starts have one lane a replica."""

    problem: Problem

    # The inner level trains θ.
    inner_loss: OverLanes
    train: Data
    Theta: Space
    theta0: Leaves
    inner: SGD

    # The outer level chooses λ.
    outer_loss: OverLanes
    val: Data
    Lam: Space
    lam0: Leaves

    test: Data | OverLanes | None  # a test set, or the true risk
    sandbox: Sandbox
    replicated: bool  # whether results keep their lane axis
    fixed_draw: bool  # whether every inner run gets the same minibatches and dropout
    order: int  # of the derivatives in λ, as in `prepare`
    cut_off_from_lam: list[str]  # arguments that were computed from λ, and are now constants
    fast_unroll: FastUnroll | None  # an image task's own form of the inner loop

    @property
    def device(self) -> torch.device:
        return self.sandbox.device

    @property
    def seed(self) -> int:
        return self.sandbox.seed

    @property
    def replicas(self) -> int:
        return len(self.lam0[0])

    @property
    def batch_size(self) -> int:
        """Of a full inner step."""
        return min(self.inner.batch_size or len(self.train), len(self.train))

    @property
    def lane_size(self) -> int:
        """How many numbers one lane holds in one inner step."""
        in_batch = self.batch_size * sum(x.numel() for x in self.train.example())
        return in_batch + sum(x[0].numel() for x in self.lam0 + self.theta0)

    def draw(self, t: int) -> int:
        """Which inner randomness outer step or candidate ``t`` gets."""
        return 0 if self.fixed_draw else t

    def inner_batches(self, runs: Sequence[int]) -> Batches:
        """The K inner steps of some outer steps or candidates, with a row of indices a lane."""
        keys = [(INNER_BATCHES, self.draw(t)) for t in runs]
        n = len(self.train)
        streams = [minibatches(self.inner, n, self.replicas, self.seed, key) for key in keys]
        for k in range(1, self.inner.steps + 1):
            by_run = [next(stream) for stream in streams]
            drawn = [rows for rows in by_run if rows is not None]
            yield k, np.concatenate(drawn) if len(drawn) > 1 else by_run[0]

    def outer_batches(self, outer: Optimiser, done: int) -> Iterator[Rows]:
        """The batch of each λ from number ``done`` on. The last λ is scored on its batch too."""
        stream = minibatches(outer, len(self.val), self.replicas, self.seed, (OUTER_BATCHES,), done)
        return islice(stream, outer.steps + 1 - done)

    def in_lanes(self, theta: Leaves, lanes: int) -> Leaves:
        """θ with its lane axis, which the inner loop drops if there is one lane."""
        pairs = zip(theta, self.theta0, strict=True)
        return [x.reshape(lanes, *like.shape[1:]) for x, like in pairs]

    def ell(self, lam: Leaves, theta: Leaves, rows: Rows, t: int) -> Tensor:
        """The outer loss on a validation batch, to differentiate in outer step ``t``."""
        with torch.enable_grad(), self.sandbox.at(OUTER_NOISE, t):
            return self.outer_loss(lam, theta, self.val.take(rows, len(lam[0])))

    def losses(self, lam: Leaves, theta: Leaves, data: Data, t: int) -> Tensor:
        """The outer loss of every lane on every example of ``data``, at outer step ``t``."""
        with torch.no_grad(), self.sandbox.at(SCORE_NOISE, t):
            return self.outer_loss(lam, theta, data.take(None, len(lam[0])))

    def mean_losses(self, lam: Leaves, theta: Leaves, data: Data, t: int) -> Floats:
        """The mean of those in each lane. Few lanes are scored at a time, to bound the memory."""
        lanes = len(lam[0])
        data = data.take(None, lanes)
        at_once = max(1, _SCORED_AT_ONCE // len(data))
        means = []
        with torch.no_grad(), self.sandbox.at(SCORE_NOISE, t):
            for first in range(0, lanes, at_once):
                some = slice(first, first + at_once)
                point = [x[some] for x in lam], [x[some] for x in theta]
                means.append(self.outer_loss(*point, data.of_lanes(some)).mean(1))
        return as_floats(torch.cat(means))

    def val_losses(self, lam: Leaves, theta: Leaves, t: int, mean: bool = False) -> Floats:
        """The losses on the validation set, by candidate, replica and example; NaN in a lost lane.

        With ``mean``, the axis of examples is averaged away.
        """
        if mean:
            values = self.mean_losses(lam, theta, self.val, t)
        else:
            values = as_floats(self.losses(lam, theta, self.val, t)).copy()
        values[~finite(lam + theta)] = np.nan
        return values.reshape(-1, self.replicas, *values.shape[1:])

    def export(self, space: Space, leaves: Leaves) -> Tree:
        """``leaves`` as the caller's own tensors, in the caller's structure."""
        if not self.replicated:
            leaves = [x[0] for x in leaves]
        return unflatten(space.template, [x.clone() for x in leaves])


def fast_unroll_for(setup: Setup) -> FastUnroll | None:
    """The unroll that the inner loss brings for this training set, if it has one that applies."""
    loss = setup.problem.inner_loss
    make = vars(type(loss)).get("_fast_unroll")  # not inherited: a subclass is another loss
    is_constrained = setup.Theta.box or setup.Theta.frozen or setup.Lam.frozen
    needs_more_derivatives = any(x.requires_grad for x in [*setup.theta0, *setup.train.tensors])
    if not make or is_constrained or needs_more_derivatives:
        return None
    if setup.train.per_lane or setup.inner.momentum:
        return None
    unroll: FastUnroll = make(loss, setup.train, setup.inner)
    return unroll
