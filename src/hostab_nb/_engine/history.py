"""The states of a tuner, scored into a table."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from .._basics import SCORE_NOISE, Floats, Mask, whole_number
from ..problem import PerReplica, Tree
from .data import Data
from .lanes import OverLanes
from .setup import Setup
from .space import Space
from .tree import Leaves, as_floats, detach, finite, norms, or_nan

_MOST_ROWS = 10**9


@dataclass(frozen=True)
class State:
    """A tuner after ``step`` outer steps or candidates, with one lane per replica."""

    step: int
    lam: Leaves
    theta: Leaves
    alive: Mask  # per replica: whether lam and theta mean anything
    diverged: int
    val: Data  # the validation set, which can change from step to step
    val_loss: Floats | None = None  # CV has scored that set itself
    hypergradient: Leaves | None = None  # the one that UD followed to get here


class History:
    """One row for each ``every``-th state and the last, in arrays that are allocated up front."""

    def __init__(
        self,
        setup: Setup,
        last_step: int,
        every: int,
        with_grad_norm: bool = False,
        with_path: bool = False,
    ) -> None:
        self.setup = setup
        self.every = whole_number("record_every", every, 1)
        rows = last_step // self.every + 2
        if rows * setup.replicas > _MOST_ROWS:
            raise ValueError(f"the history would pass {_MOST_ROWS:,} rows: raise record_every")
        self.val_loss = np.empty((rows, setup.replicas))
        self.test_loss = None if setup.test is None else np.empty_like(self.val_loss)
        self.grad_norm = np.empty_like(self.val_loss) if with_grad_norm else None
        self.path: list[Tree] | None = [] if with_path else None
        self.steps: list[int] = []

        self._start = State(0, setup.lam0, setup.theta0, finite(setup.lam0), 0, setup.val)
        self.last = self._start
        self._last_scored: Leaves | None = None

    def note(self, state: State) -> None:
        self.last = state
        if state.step % self.every == 0:
            self._add_row(state)

    def _add_row(self, state: State) -> None:
        row = len(self.steps)
        self.val_loss[row] = np.where(state.alive, self._val_loss(state), np.nan)
        if self.test_loss is not None:
            if state.theta is self._last_scored:  # CV found nothing better
                self.test_loss[row] = self.test_loss[row - 1]
            else:
                self.test_loss[row] = np.where(state.alive, self._test_loss(state), np.nan)
        if self.grad_norm is not None:
            grad = state.hypergradient
            self.grad_norm[row] = np.nan if grad is None else norms(grad).numpy()
        if self.path is not None:
            lam = self._exported(self.setup.Lam, state.lam, state.alive)
            self.path[row:] = [PerReplica(lam) if self.setup.replicated else lam]
        self.steps.append(state.step)  # only now, so that Ctrl-C leaves no half of a row
        self._last_scored = state.theta

    def _val_loss(self, state: State) -> Floats:
        if state.val_loss is not None:
            return state.val_loss
        return self.setup.mean_losses(state.lam, state.theta, state.val, state.step)

    def _test_loss(self, state: State) -> Floats:
        """With the noise of step 0, so that CV's winner scores the same in every row."""
        test = self.setup.test
        if isinstance(test, OverLanes):
            one_example = Data((self.setup.lam0[0][:1],))
            with torch.no_grad(), self.setup.sandbox.at(SCORE_NOISE, 0):
                return as_floats(test(state.lam, state.theta, one_example)[:, 0])
        assert test is not None
        return self.setup.mean_losses(state.lam, state.theta, test, 0)

    def _exported(self, space: Space, leaves: Leaves, alive: Mask) -> Tree:
        return self.setup.export(space, or_nan(alive, detach(leaves)))

    def finish(self) -> tuple[Tree, Tree, pd.DataFrame]:
        """The last λ and θ, and the table, whose last row scores them."""
        state = self.last
        if state is not self._start and self.steps[-1:] != [state.step]:
            self._add_row(state)
        rows = len(self.steps)
        kept = np.flatnonzero(state.alive)

        def column(values: Floats) -> Floats:
            return values[:rows, kept].T.ravel()

        table = pd.DataFrame({"step": np.tile(np.array(self.steps, np.int64), len(kept))})
        if self.setup.replicated:
            table.insert(0, "replica", np.repeat(kept, rows))
        table["val_loss"] = column(self.val_loss)
        if self.test_loss is not None:
            table["test_loss"] = column(self.test_loss)
            table["gap"] = table["test_loss"] - table["val_loss"]
        if self.grad_norm is not None:
            table["grad_norm"] = column(self.grad_norm)
        lam = self._exported(self.setup.Lam, state.lam, state.alive)
        theta = self._exported(self.setup.Theta, state.theta, state.alive)
        return lam, theta, table
