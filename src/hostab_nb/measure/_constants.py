"""The constants of f(λ, z) = ℓ(λ, θ̂(λ), z), as far as a sample of λ and z can show them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import _checks as checks
from .. import _engine as engine
from .._basics import OUTER_NOISE, Indices
from .._engine import Diverged, Leaves, Setup, norms
from ..algorithms import trained
from ..problem import SGD, Problem

_POWER_STEPS = 8  # any number gives a lower bound; more only tighten it
_NUMBERS_AT_ONCE = 2**22  # a rough limit on the graph of one group of (λ, z) pairs


@dataclass(frozen=True, repr=False)
class SampledConstants:
    """Lower bounds on the constants ``L``, ``gamma`` and ``s`` of Theorems 2 and 6."""

    L: float
    gamma: float
    s: float

    def __repr__(self) -> str:
        return f"L ≥ {self.L:.4g}, gamma ≥ {self.gamma:.4g}, s ≥ {self.s:.4g} (sampled)"


@torch.inference_mode(False)
def sampled_constants(
    problem: Problem,
    train: Any,
    probes: Any,
    *,
    inner: SGD,
    candidates: int | Sequence[Any] = 32,
    seed: int = 0,
) -> SampledConstants:
    """Lower bounds on the Lipschitz constant, smoothness and range of f(λ, z) = ℓ(λ, θ̂(λ), z).

    The theorems need suprema over every λ, z and training set, and a sample can miss a peak by
    any factor. So a bound computed from these numbers is no certificate.

    Args:
        problem: The bilevel problem.
        train: The training set.
        probes: The points z, in the form of a data set. Each is paired with each λ.
        inner: The optimiser of θ.
        candidates: The values of λ, as in :func:`cv`: how many to draw, or a list of them.
        seed: Fixes the candidates and the inner randomness.

    Returns:
        A record of ``L``, the largest gradient norm in λ; ``gamma``, the largest stretch of the
        Hessian in λ that power iteration finds; and ``s``, the largest loss minus the least.

    Raises:
        Diverged: If f or a derivative is not finite at some sampled point.

    Example:
        >>> import hostab_nb as hs
        >>> ex = hs.examples.polynomial(r=1.0)
        >>> sampled_constants(ex.problem, ex.train, ex.val, inner=SGD(1, 1.0), candidates=[-1, 0])
        L ≥ 0.7, gamma ≥ 0.5, s ≥ 0.4644 (sampled)
    """
    sets = {"train": train, "probes": probes}
    setup = engine.prepare(problem, sets, inner, seed, order=2)
    if setup.replicated:
        raise ValueError("sampled_constants takes no PerReplica: call it once for each")
    setup = replace(setup, fast_unroll=None)  # it has first derivatives only
    source = engine.candidates_of(setup, candidates)
    checks.check_problem(setup, at_any_lam=True)

    # Each pair of a λ and a z is a lane.
    pairs = source.count * len(setup.val)
    at_once = max(1, _NUMBERS_AT_ONCE // (setup.lane_size * (inner.steps + 1)))
    found = []
    for first in range(0, pairs, at_once):
        which_lam, z = np.divmod(np.arange(first, min(first + at_once, pairs)), len(setup.val))
        drawn = [source.draw(t + 1) for t in range(which_lam[0], which_lam[-1] + 1)]
        lam = [torch.cat(leaf)[which_lam - which_lam[0]] for leaf in zip(*drawn, strict=True)]
        found.append(_loss_slope_curvature(setup, engine.tracked(lam), z))
    values = torch.cat(found, 1)
    lost = int((~values.isfinite().all(0)).sum())
    if lost:
        raise Diverged(
            f"f or a derivative is not finite at {lost} of {pairs} sampled points: lower the "
            "inner lr, or draw lam from where training is stable"
        )
    loss, slope, curvature = values
    loss_range = float(loss.max() - loss.min())
    return SampledConstants(L=float(slope.max()), gamma=float(curvature.max()), s=loss_range)


def _loss_slope_curvature(setup: Setup, lam: Leaves, z: Indices) -> Tensor:
    """f, the norm of its gradient, and a lower bound on that of its Hessian, in each lane."""
    theta = trained(setup, lam, [0] * len(z))
    with torch.enable_grad(), setup.sandbox.at(OUTER_NOISE, 0):
        losses = setup.outer_loss(lam, theta, setup.val.take(z[:, None], len(z)))
        grad = engine.gradient(losses, lam, create_graph=True)
        v = [torch.randn_like(leaf) for leaf in lam]
    dimension = sum(leaf[0].numel() for leaf in lam)
    for _ in range(_POWER_STEPS if dimension > 1 else 1):
        length = norms(v)
        unit = engine.scaled(1 / length.where(length > 0, 1), v)
        v = engine.products(grad, lam, unit)
    return torch.stack([engine.in_double(losses[:, 0]), norms(grad), norms(v)])
