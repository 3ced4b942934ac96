"""Lanes that turn non-finite: going on without them, and saying where when none is left."""

from typing import Any

from .setup import Setup
from .tree import Leaves, finite, select

# What a step computes, in that order, and what to do if it is the first that is not finite.
_REMEDIES = {
    "theta": "lower the inner lr, or smooth any sqrt, log or norm in inner_loss",
    "outer_loss": "check it at the trained theta, or lower the inner lr",
    "the hypergradient": "lower the inner lr, or smooth any sqrt, log or norm",
    "lam": "lower the outer lr",
}


class Diverged(ArithmeticError):
    """A run turned non-finite. The message names the outer step, and the first value that did.

    Attributes:
        run: The run up to its last finite step, or ``None`` where there is no run to speak of.
    """

    def __init__(self, message: str, run: Any = None) -> None:
        super().__init__(message)
        self.run = run


class Survivors:
    """The replicas that are still finite. It raises `Diverged` when the last is lost."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.alive = finite(setup.lam0)

    @property
    def lost(self) -> int:
        return int((~self.alive).sum())

    def require_finite(self, values: dict[str, Leaves], t: int | None = None) -> None:
        """Drop the replicas in which a value of outer step ``t`` is not finite, or raise.

        The keys of ``values`` are those of `_REMEDIES`.
        """
        lane = self.alive.argmax()  # one that was alive until now
        self.alive = self.alive & finite([x for leaves in values.values() for x in leaves])
        if self.alive.any():
            return
        name = next(name for name, leaves in values.items() if not finite(leaves)[lane])
        where = "" if t is None else f" at outer step {t}"
        cause = f"{name} is not finite{where}: {_REMEDIES[name]}"
        if t:
            cause += ". If lam has run away, lower the outer lr, or confine lam with lam_bounds"
        if len(self.alive) > 1:
            cause = f"all {len(self.alive)} replicas were lost; in the last, {cause}"
        raise Diverged(cause)

    def parked(self, lam: Leaves) -> Leaves:
        """``lam``, with the lost replicas at the start, where the losses are defined."""
        return lam if self.alive.all() else select(self.alive, lam, self.setup.lam0)


def no_candidate(setup: Setup, count: int) -> Exception:
    """Why a search ended with nothing. An error that every candidate met may be a plain fault."""
    error = setup.inner_loss.first_failure or setup.outer_loss.first_failure
    return error or Diverged(
        f"all {count} candidates gave a non-finite theta or validation loss: lower the inner lr, "
        "or draw lam from where training is stable"
    )
