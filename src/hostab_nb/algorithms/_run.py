"""What a run returns, and the loop that makes it from a tuner's states."""

from collections.abc import Iterable
from dataclasses import dataclass

import pandas as pd

from .._basics import WrongDerivative, keep_work, progress
from .._engine import Diverged, History, State
from ..problem import Tree


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """The result of :func:`ud` or :func:`cv`. It holds no autograd graph.

    Printed, it says so if the validation loss ended higher than it began.

    Attributes:
        lam: The last λ of UD, or the best of CV. With replicas, each tensor has a leading axis.
        theta: The θ that was trained for it.
        history: The columns ``step`` and ``val_loss``; with ``test`` also ``test_loss`` and
            ``gap`` (test minus validation); with replicas also ``replica``. UD adds ``grad_norm``,
            the norm of the hypergradient that led to the row, which is NaN at step 0. The last row
            scores ``(lam, theta)``.
        diverged: How many replicas of UD, or candidates of CV, turned non-finite. A lost
            replica is NaN in ``lam`` and ``theta``, and has no rows in ``history``.
        path: With ``keep_path=True``, a list of the λ of each recorded step, and else ``None``.
            With replicas, each is a :class:`PerReplica`.
    """

    lam: Tree
    theta: Tree
    history: pd.DataFrame
    diverged: int = 0
    path: list[Tree] | None = None

    def __repr__(self) -> str:
        fields = f"Run(lam={self.lam!r}, theta={self.theta!r}, diverged={self.diverged})"
        return "\n".join([fields, *_signs_of_trouble(self.history)])


def _signs_of_trouble(history: pd.DataFrame) -> list[str]:
    """Some sentences about a run that ended worse than it began, or about the worst replica."""
    replica = history.get("replica", pd.Series(0, history.index))
    val_loss = history["val_loss"].groupby(replica)
    rise = val_loss.last() - val_loss.first()
    if not (rise > 0).any():
        return []
    worst = history[replica == rise.idxmax()].set_index("step")
    began, ended = worst["val_loss"].iloc[[0, -1]]
    change = f"validation loss went from {began:.4g} to {ended:.4g}"
    if "replica" in history:
        count = f"{(rise > 0).sum()} of {len(rise)} replicas"
        lines = [f"{count} ended worse than they began. The worst one's {change}."]
    else:
        lines = [f"This run ended worse than it began: its {change}."]
    if "grad_norm" in worst:
        norms = worst["grad_norm"]
        lines.append(
            f"The hypergradient's norm had a median of {norms.median():.3g} and a peak of "
            f"{norms.max():.3g}, at step {norms.idxmax()}."
        )
        lines.append(
            "A huge or erratic norm points to chaotic training: lower the inner lr, or use "
            "Truncated. Otherwise lower the outer lr."
        )
    return lines


def record(states: Iterable[State], history: History, count: int, label: str) -> Run:
    """Run a tuner through its ``count`` states. ``label`` is for the progress bar, if any."""

    def so_far(diverged: int) -> Run:
        lam, theta, table = history.finish()
        return Run(lam, theta, table, diverged, history.path)

    try:
        for state in progress(states, count, label):
            history.note(state)
    except Diverged as error:
        # UD has lost every replica, and CV has counted its candidates.
        error.run = so_far(max(history.last.diverged, history.setup.replicas))
        raise
    except (KeyboardInterrupt, WrongDerivative) as error:
        keep_work(error, so_far(history.last.diverged))
        raise
    return so_far(history.last.diverged)
