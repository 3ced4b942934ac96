"""UD or CV behind one door, for the code that runs or measures either."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from .._engine import Setup, State, candidates_of
from ..problem import SGD, Adam, require_outer
from ._cv import cv_states
from ._methods import Method, method_of, order_of
from ._ud import ud_states


@dataclass(frozen=True)
class Algorithm:
    """The arguments that choose a tuner, checked."""

    outer: SGD | Adam | None
    candidates: Any
    method: Method | None
    warm_start: bool
    resplit: bool = False

    def __post_init__(self) -> None:
        if (self.outer is None) == (self.candidates is None):
            raise ValueError("give exactly one of outer= (to tune by UD) and candidates= (by CV)")
        if self.outer is not None:
            require_outer(self.outer)
        elif self.method is not None or self.warm_start or self.resplit:
            raise ValueError(
                "resplit, method and warm_start belong to UD: give outer=, or leave them out"
            )

    @property
    def order(self) -> int:
        """The argument of that name of `prepare`."""
        return 0 if self.outer is None else order_of(method_of(self.method))

    def states(self, setup: Setup) -> tuple[Iterator[State], range]:
        """The tuner's states, and the steps that they belong to."""
        if self.outer is None:
            source = candidates_of(setup, self.candidates)
            return cv_states(setup, source), range(1, source.count + 1)
        method = method_of(self.method)
        states = ud_states(
            setup, self.outer, method, warm_start=self.warm_start, resplit=self.resplit
        )
        return states, range(self.outer.steps + 1)
