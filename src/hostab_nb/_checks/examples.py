"""Whether examples can be moved between sets, or held out, one by one."""

import numpy as np
import torch

from .._basics import CHECKS, Indices
from .._engine import Leaves, Setup, as_rows, gradient, pooled, tracked

_EXAMPLES_TRIED = 8


def _beside(leaves: Leaves) -> Leaves:
    """The first lane, moved a little: at θ = 0 every example may have the same loss."""
    rng = torch.Generator().manual_seed(0)
    return [x[:1] + torch.randn(x[:1].shape, generator=rng).to(x) / 100 for x in leaves]


def refuse_lam_by_example(setup: Setup) -> None:
    """Refuse to split afresh if examples have entries of λ to themselves."""
    pooled(setup)  # its refusal is the plainer one
    n = len(setup.train)
    lam = tracked([x[:1] for x in setup.lam0])
    batch = setup.train.take(np.arange(n)[None], lanes=1)

    def entries_used(examples: torch.Tensor) -> torch.Tensor:
        with torch.enable_grad(), setup.sandbox.at(CHECKS, 0):
            losses = setup.inner_loss(lam, _beside(setup.theta0), batch)
            return as_rows(gradient(losses[:, examples], lam)) != 0

    for i in range(min(n, _EXAMPLES_TRIED)):
        is_it = torch.arange(n) == i
        if n == 1 or not (entries_used(is_it) & ~entries_used(~is_it)).any():
            return
    raise ValueError(
        "resplit=True moves examples between train and val, but lam has an entry for each "
        "example, which would then be tuned on that very example: keep the split fixed"
    )


def refuse_batch_statistics(setup: Setup) -> None:
    """Score the first half of the points beside the second half, and then beside themselves."""
    m = len(setup.val)
    half = m // 2
    if not half:
        return
    lam = [x[:1] for x in setup.lam0]
    theta = _beside(setup.theta0)

    def first_half(rows: Indices) -> torch.Tensor:
        return setup.losses(lam, theta, setup.val.take(rows[None], 1), 0)[0, :half]

    try:
        as_given = first_half(np.arange(m))
        doubled = first_half(np.arange(m) % half)
    except (ArithmeticError, ValueError, RuntimeError):  # the loss is not defined there
        return
    tolerance = torch.finfo(as_given.dtype).eps ** 0.5 * (as_given.abs() + as_given.abs().mean())
    if ((as_given - doubled).abs() > tolerance).any():
        raise ValueError(
            "an example's outer loss depends on the rest of its batch, so held-out points would be "
            "scored with tuning points. Put BatchNorm in eval mode or, for a metric of a whole "
            "set, give metric= to audit_trials or audit_tuner"
        )
