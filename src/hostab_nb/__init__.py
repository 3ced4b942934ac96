"""Unrolled differentiation, random search, and the bounds on how far each can overfit."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import bounds, display, examples, experiments
    from ._basics import DerivativeWarning
    from .algorithms import (
        Diverged,
        Implicit,
        Method,
        Run,
        Truncated,
        cv,
        hypergradient,
        ud,
        unroll,
    )
    from .auditing import Audit, audit_trials, audit_tuner
    from .measure import audit, sampled_constants, stability
    from .problem import SGD, Adam, PerReplica, Problem

__all__ = [
    "SGD", "Adam", "Audit", "DerivativeWarning", "Diverged", "Implicit", "Method", "PerReplica",
    "Problem", "Run", "Truncated", "audit", "audit_trials", "audit_tuner", "bounds", "cv",
    "display", "examples", "experiments", "hypergradient", "sampled_constants", "stability", "ud",
    "unroll",
]  # fmt: skip
_MODULES = ["bounds", "display", "examples", "experiments"]
_IN_AUDITING = ["Audit", "audit_trials", "audit_tuner"]
_IN_MEASURE = ["audit", "sampled_constants", "stability"]


def __getattr__(name: str) -> Any:
    # Names load on first use, so that the formulas and the audits do not wait for torch.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name in _MODULES:
        return import_module(f".{name}", __name__)
    if name == "DerivativeWarning":
        home = "._basics"
    elif name in _IN_AUDITING:
        home = ".auditing"
    elif name in _IN_MEASURE:
        home = ".measure"
    else:
        home = ".algorithms"
    return getattr(import_module(home, __name__), name)


def __dir__() -> list[str]:
    return list(__all__)
