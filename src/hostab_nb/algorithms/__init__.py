"""The paper, readable top to bottom: the inner loop, the hypergradients, UD and CV.

``__all__`` is public. The other names are for the rest of this package.
"""

import sys

from .. import problem
from .._engine import Diverged
from ..problem import SGD, PerReplica, Problem
from ._cv import cv
from ._hypergradient import Method as Method
from ._hypergradient import Truncated, hypergradient
from ._hypergradient import method_of as method_of
from ._implicit import Implicit
from ._inner import trained as trained
from ._inner import trained_to_each as trained_to_each
from ._inner import unroll
from ._run import Run
from ._run import record as record
from ._tuner import Tuner as Tuner
from ._ud import ud
from ._ud import ud_states as ud_states

# Released pickles of an SGD or a Problem name these modules.
sys.modules[f"{__name__}._sgd"] = sys.modules[f"{__name__}._problem"] = problem

__all__ = [
    "SGD", "Diverged", "Implicit", "PerReplica", "Problem", "Run", "Truncated", "cv",
    "hypergradient", "ud", "unroll",
]  # fmt: skip
