"""What refuses a wrong problem. A check only raises or warns, so no number depends on it.

side_effects  a loss that changes its arguments, or a module's buffers
dependence    a loss that ignores λ or θ, or through which no gradient can pass
derivatives   autograd against finite differences, at a `trial_point`
examples      a loss under which examples cannot be moved or held out
"""

from .._engine import Setup, trials
from .dependence import require_dependence
from .derivatives import require_derivatives
from .examples import refuse_batch_statistics, refuse_lam_by_example
from .side_effects import refuse_side_effects

__all__ = ["check_problem"]


def check_problem(
    setup: Setup, *, at_any_lam: bool = False, resplit: bool = False, holds_out: bool = False
) -> None:
    """Every check that a run needs.

    Args:
        at_any_lam: The caller differentiates at a λ, but takes no outer step from it.
        resplit: Examples will move between train and val.
        holds_out: Some of val must not be seen.
    """
    starts_at_lam0 = setup.order > 0 and not at_any_lam
    if starts_at_lam0 and setup.Lam.excludes(setup.lam0):
        raise ValueError("lam0 lies outside lam_bounds: start inside them, or widen them")
    if setup.Theta.excludes(setup.theta0):
        raise ValueError("theta0 lies outside theta_bounds: start inside them, or widen them")
    calls = trials(setup)
    for trial in calls.values():
        refuse_side_effects(setup, trial)
    # The test set must have no say in the run.
    require_dependence(setup, calls["train"], calls.get("val"))
    require_derivatives(setup, calls["train"], calls.get("val"))
    if resplit:
        refuse_lam_by_example(setup)
    if holds_out:
        refuse_batch_statistics(setup)
