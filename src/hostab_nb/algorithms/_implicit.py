"""The hypergradient by the implicit function theorem, and the conditions of that theorem."""

from dataclasses import dataclass
from typing import final

import torch
from torch import Tensor

from .._basics import MOST_STEPS, WrongDerivative, whole_number
from .._engine import Leaves, as_rows, draws_minibatches, from_rows, gradient, products
from ._methods import Method, Trained
from ._solve import Solution, conjugate_gradients

_TOLERANCE = 0.01  # for the error of v, and for the distance from θ to the minimum
_NOISE_MARGIN = 50  # times the mean excess loss of SGD: seven standard deviations in one dimension
_SIGN_DRAWS = 16
_NEWTON_STEPS = 4  # near a smooth minimum, the first usually suffices


@final
@dataclass(frozen=True)
class Implicit(Method):
    r"""Differentiate as if the trained θ minimised the inner objective. Memory is flat in K.

    .. math:: \nabla_\lambda \ell - \partial_\lambda\nabla_\theta\varphi^\top v, \qquad
        (\nabla_\theta^2 \varphi + \nu I)\, v = \nabla_\theta \ell

    φ is the mean over the whole training set. Every step checks what the formula needs, and raises
    ``ValueError`` if one of these fails:

    - v is solved to within about 1%, and the curvature on the way is positive;
    - Newton's method from θ finds a zero of the gradient inside any bounds, which it cannot where
      a kink such as a lasso's holds θ;
    - θ is within 1% of that minimum, or as near as the noise of its minibatches allows.

    Args:
        steps: The most conjugate-gradient steps to spend on v. It stops early once v is solved,
            and rounding can make that take more steps than θ has entries.
        exact: ``False`` checks nothing and takes the approximation, as is usual for a network.
    """

    steps: int
    exact: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "steps", whole_number("steps", self.steps, 1, MOST_STEPS))

    @torch.enable_grad()
    def _differentiate(self, step: Trained) -> Leaves:
        lam, theta = step.flat()
        direct, target = gradient(step.ell(lam, theta)[None], [lam, theta])
        here = _Expansion(step, lam, theta)
        solution = conjugate_gradients(here.hessian_times, target, self.steps)
        if self.exact:
            _require_inside(step, theta)
            _require_solved(here, target, solution, self.steps)
            _require_minimum(here, solution, self.steps)
        [indirect] = products([here.slope], [lam], [solution.v])
        return from_rows(direct - indirect, step.lam)


class _Expansion:
    """The inner objective to second order in θ, about one point."""

    def __init__(self, step: Trained, lam: Tensor, theta: Tensor) -> None:
        self.step = step
        self.lam = lam
        self.theta = theta.detach().requires_grad_()
        self.losses = step.training_losses(lam, self.theta)
        [self.slope] = gradient(self.losses, [self.theta], create_graph=True)

    def hessian_times(self, p: Tensor) -> Tensor:
        return products([self.slope], [self.theta], [p])[0]

    def gradient_variance(self) -> Tensor:
        """The mean squared distance of an example's gradient from ``slope``, by random signs."""
        rng = torch.Generator().manual_seed(0)
        n = self.losses.shape[1]
        squares = []
        for _ in range(_SIGN_DRAWS):
            signs = (2.0 * torch.randint(2, (n,), generator=rng) - 1).to(self.losses)
            weights = (signs - signs.mean()).expand_as(self.losses)
            [signed_sum] = products([self.losses], [self.theta], [weights])
            squares.append(signed_sum.square().sum(1) / n)
        return torch.stack(squares).mean(0)


def _refuse_if(failed: Tensor, cause: str) -> None:
    """A comparison with NaN is false, so a replica that has diverged is not refused here."""
    if failed.any():
        raise WrongDerivative(
            f"the implicit derivative would be wrong, since {cause}. Or use the unroll, or take "
            "the approximation with Implicit(steps, exact=False)"
        )


def _require_inside(step: Trained, theta: Tensor) -> None:
    space = step.setup.Theta
    if space.box is None:
        return
    for i, leaf in enumerate(from_rows(theta, step.theta)):
        low, high = space.box[i]
        if i not in space.frozen:
            _refuse_if((leaf <= low) | (leaf >= high), "theta is at its theta_bounds: widen them")


def _require_curved(solution: Solution) -> None:
    _refuse_if(
        solution.least_curvature <= 0,
        "the inner loss has zero or negative curvature at theta, which is then no strict minimum: "
        "train longer, or add weight decay",
    )


def _require_solved(here: _Expansion, target: Tensor, solution: Solution, steps: int) -> None:
    _require_curved(solution)
    residual = (target - here.hessian_times(solution.v)).norm(dim=1)
    share = residual / target.norm(dim=1)
    error = residual / solution.least_curvature  # of v, by the curvatures that were met
    unfinished = (share > _TOLERANCE / 10) | (error > _TOLERANCE * solution.v.norm(dim=1))
    _refuse_if(
        unfinished,
        f"its linear solve has not converged in {steps} steps (a relative residual of "
        f"{share.nan_to_num().max():.1g}): allow more steps, or work in float64",
    )


def _require_minimum(here: _Expansion, solution: Solution, steps: int) -> None:
    """Find the minimum by Newton's method, and require that θ is near it."""
    theta, slope = here.theta.detach(), here.slope.detach()
    allowed = _TOLERANCE * _size(theta, as_rows(here.step.setup.theta0))
    rounding = 100 * torch.finfo(theta.dtype).eps
    negligible = torch.maximum(
        _TOLERANCE * slope.norm(dim=1), rounding * solution.greatest_curvature * theta.norm(dim=1)
    )
    # A smaller residual could not move the minimum by more than a tenth of what is allowed.
    enough = allowed / 10 * solution.least_curvature.nan_to_num(posinf=0)

    minimum = here
    for _ in range(_NEWTON_STEPS):
        newton = conjugate_gradients(
            minimum.hessian_times, minimum.slope.detach(), steps, enough.minimum(negligible / 2)
        )
        _require_curved(newton)
        point = minimum.theta.detach() - newton.v
        _require_inside(here.step, point)
        minimum = _Expansion(here.step, here.lam, point)
        has_slope = minimum.slope.norm(dim=1) > negligible
        if not has_slope.any():
            break
    offset = theta - point
    is_far = offset.norm(dim=1) > allowed
    if not (is_far | has_slope).any():
        return

    # The variance is that at the minimum. Far from it, it would be large enough to excuse anything.
    variance = minimum.gradient_variance()
    is_resolved = slope.norm(dim=1) > rounding * variance.sqrt()  # or the slope is all rounding
    excess_loss = (slope * offset).sum(1) / 2
    is_noise = excess_loss <= _NOISE_MARGIN * _excess_per_variance(here.step) * variance
    _refuse_if(
        has_slope & is_resolved,
        "Newton's method finds no zero of the gradient near theta: a kink, as of abs or relu, "
        "holds theta, or training has not converged to a minimum. Smooth the loss, or train longer",
    )
    _refuse_if(
        is_far & is_resolved & ~is_noise,
        "training has not converged to a minimum: train longer, or change the inner lr",
    )


def _size(theta: Tensor, theta0: Tensor) -> Tensor:
    """The norm of θ or, if that is larger, how far training has moved it."""
    return torch.maximum(theta.norm(dim=1), (theta - theta0).norm(dim=1))


def _excess_per_variance(step: Trained) -> float:
    """How far above the minimum SGD's loss settles, for each unit of the gradients' variance."""
    inner = step.setup.inner
    if not inner.steps or not draws_minibatches(inner, len(step.setup.train)):
        return 0.0
    late_rate = max(inner.rate(inner.steps // 2 + 1), inner.rate(inner.steps))
    return late_rate / (4 * step.setup.batch_size * (1 - inner.momentum))
