"""What makes the algorithms safe and fast. Other folders use only the names below.

Before a run, `prepare` turns the arguments into a `Setup`, by way of `data`, `space`, `probe` and
`derivatives`. A reader of the algorithms can take that on trust. During a run they use:

    tree        λ and θ as lists of tensors, with one lane for each replica or candidate
    setup       the minibatches and the losses; `lanes` and `sandbox` call the user's functions
    descent     a step of an optimiser
    divergence  what happens when a lane turns non-finite
    history     the table of a run
"""

from .candidates import Candidates, candidates_of
from .data import Data, Rows, dataset, draws_minibatches, members, unwrap
from .descent import Descent
from .divergence import Diverged, InnerStep, Survivors, finite_or_nan, no_candidate
from .history import History, State
from .prepare import prepare
from .resplit import pooled, split_afresh, trained_on_both
from .sandbox import torch_seed
from .setup import Batches, FastUnroll, Setup
from .tree import (
    Leaves,
    as_floats,
    as_rows,
    detach,
    flatten,
    from_rows,
    gradient,
    in_double,
    norms,
    products,
    repeated,
    scaled,
    select,
    squeezed,
    tracked,
    unflatten,
)

__all__ = [
    "Batches", "Candidates", "Data", "Descent", "Diverged", "FastUnroll", "History", "InnerStep",
    "Leaves", "Rows", "Setup", "State", "Survivors", "as_rows", "candidates_of", "dataset",
    "detach", "draws_minibatches", "finite_or_nan", "flatten", "from_rows", "gradient",
    "in_double", "members", "no_candidate", "norms", "pooled", "prepare", "products", "repeated",
    "scaled", "select", "split_afresh", "squeezed", "torch_seed", "tracked", "unflatten", "unwrap",
    "as_floats", "trained_on_both",
]  # fmt: skip
