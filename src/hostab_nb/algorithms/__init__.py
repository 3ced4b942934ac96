"""The paper, to read in this order: `_inner`, `_ud`, `_cv`, and then the other `_methods`.

``__all__`` is public. The other names are for the rest of this package.
"""

from .._engine import Diverged
from ..problem import SGD, Adam, PerReplica, Problem
from ._algorithm import Algorithm as Algorithm
from ._cv import cv
from ._hypergradient import hypergradient
from ._implicit import Implicit
from ._inner import trained as trained
from ._inner import trained_to_each as trained_to_each
from ._inner import unroll
from ._methods import Method, Truncated
from ._methods import method_of as method_of
from ._run import Run
from ._run import record as record
from ._ud import ud
from ._ud import ud_states as ud_states

__all__ = [
    "SGD", "Adam", "Diverged", "Implicit", "Method", "PerReplica", "Problem", "Run", "Truncated",
    "cv", "hypergradient", "ud", "unroll",
]  # fmt: skip
