"""The plumbing of the algorithms. Other folders use only the names below.

Before a run, `prepare` reads the arguments into a `Setup`, by way of `data`, `space` and `survey`.
It refuses only what it cannot read: a wrong problem is for `_checks`. During a run they use:

    tree        λ and θ as lists of tensors, with one lane for each replica or candidate
    setup       the minibatches and the losses; `lanes` and `sandbox` call the user's functions
    descent     a step of an optimiser
    divergence  what happens when a lane turns non-finite
    history     the table of a run
"""

from .candidates import Candidates, candidates_of
from .data import Data, Rows, dataset, draws_minibatches, members, unwrap
from .descent import Descent
from .divergence import Diverged, Survivors, no_candidate
from .history import History, State
from .modules import plain_buffers
from .prepare import prepare
from .resplit import pooled, split_afresh, trained_on_both
from .sandbox import torch_seed
from .setup import Batches, FastUnroll, Setup
from .space import Space
from .survey import Trial, trials
from .tree import (
    Leaves,
    as_rows,
    detach,
    flatten,
    from_rows,
    gradient,
    gradient_reaches,
    in_double,
    norms,
    or_nan,
    products,
    repeated,
    same_values,
    scaled,
    select,
    squeezed,
    tracked,
    unflatten,
)

__all__ = [
    "Batches", "Candidates", "Data", "Descent", "Diverged", "FastUnroll", "History", "Leaves",
    "Rows", "Setup", "Space", "State", "Survivors", "Trial", "as_rows",
    "candidates_of", "dataset", "detach", "draws_minibatches", "flatten", "from_rows", "gradient",
    "gradient_reaches", "in_double", "members", "no_candidate", "norms", "or_nan", "plain_buffers",
    "pooled", "prepare", "products", "repeated", "same_values", "scaled", "select", "split_afresh",
    "squeezed", "torch_seed", "tracked", "trained_on_both", "trials", "unflatten", "unwrap",
]  # fmt: skip
