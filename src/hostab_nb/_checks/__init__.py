"""What refuses a wrong problem. A check only raises or warns, so no number depends on it."""

from .._engine import Setup
from .examples import refuse_batch_statistics, refuse_lam_by_example

__all__ = ["check_problem"]


def check_problem(setup: Setup, *, resplit: bool = False, holds_out: bool = False) -> None:
    """Every check that a run needs. ``holds_out`` says that some of val must not be seen."""
    if resplit:
        refuse_lam_by_example(setup)
    if holds_out:
        refuse_batch_statistics(setup)
