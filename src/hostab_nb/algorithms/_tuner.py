"""UD or CV behind one door, for the code that runs or measures either."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from .._engine import Setup, State, candidates_of
from ..problem import SGD, require_sgd
from ._cv import cv_states
from ._hypergradient import Method, method_of
from ._ud import ud_states


@dataclass(frozen=True)
class Tuner:
    """The arguments that choose a tuner, checked."""

    outer: SGD | None
    candidates: Any
    method: Method | None
    warm_start: bool

    def __post_init__(self) -> None:
        if (self.outer is None) == (self.candidates is None):
            raise ValueError("give exactly one of outer= (to tune by UD) and candidates= (by CV)")
        if self.outer is not None:
            require_sgd("outer", self.outer)
        elif self.method is not None or self.warm_start:
            raise ValueError("method and warm_start belong to UD: give outer=, or leave them out")

    def states(self, setup: Setup) -> tuple[Iterator[State], range]:
        """The tuner's states, and the steps that they belong to."""
        if self.outer is not None:
            how = self.outer, method_of(self.method), self.warm_start
            return ud_states(setup, *how, setup.lam0), range(self.outer.steps + 1)
        source = candidates_of(setup, self.candidates)
        return cv_states(setup, source), range(1, source.count + 1)
