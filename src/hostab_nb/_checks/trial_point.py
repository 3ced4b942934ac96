"""A point beside the start, at which autograd is compared with finite differences.

The start itself is often a kink. There is a random line in θ and one in λ: on one common line, an
error in a weak penalty would vanish beside the slope in θ. All of it is in float64, where a step
can be so short that it crosses no kink of a ReLU.
"""

import math
from enum import Enum

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge

from .._basics import CHECKS
from .._engine import Data, Leaves, Setup, Space, Trial
from .float64 import widened

_OFFSET = 1e-2  # from the start to the point, relative to each leaf's size
_STEPS = {"theta": 1e-7, "lam": 1e-6}  # of a finite difference along each line, likewise
_TOLERANCE = 1e-4  # relative to the slope
_ROUNDING = 1e-15  # of a loss that is computed from numbers near 1, however small it is itself
_JITTER = 1e-12  # between two calls at one point, beyond which a loss is random
_MOST_SHRINKS = 12  # by a factor of ten each


class Term(Enum):
    FIRST = "inner_loss's derivative in theta"
    SECOND = "inner_loss's second derivative"
    OUTER = "outer_loss's derivative"


class TrialPoint:
    """Attempt number ``attempt`` at such a point. It raises if the losses are of no use there."""

    def __init__(
        self, setup: Setup, on_train: Trial, on_val: Trial, terms: list[Term], attempt: int
    ) -> None:
        self.setup = setup
        self.rng = torch.Generator().manual_seed(attempt)
        lane = attempt % setup.replicas
        lam, theta, train = on_train.arguments(setup, lane)
        *_, val = on_val.arguments(setup, lane)
        self.train = Data(widened(train.tensors))
        self.val = Data(widened(val.tensors))
        lam = [x.detach().double() for x in lam]
        theta = [x.detach().double() for x in theta]

        # Later attempts move every entry upwards, since the domain of a log or a root lies there.
        upwards = attempt >= 2
        moves_lam = setup.order > 0 or upwards  # a search's λ may be discrete
        lam_scales = _scales(lam, setup.Lam)
        self.lam = self._beside(lam, lam_scales, setup.Lam, upwards) if moves_lam else lam

        # Where inputs are large, a small change of θ would saturate a sigmoid.
        theta_scales = _scales(theta, setup.Theta)
        at_start = self._losses(terms, theta)
        for _ in range(_MOST_SHRINKS):
            self.theta = self._beside(theta, theta_scales, setup.Theta, upwards)
            change = (self._losses(terms, self.theta) - at_start).abs()
            if not (change.nan_to_num(torch.inf) > 1 + at_start.abs()).any():
                break
            theta_scales = [scale / 10 for scale in theta_scales]

        self.along_lam = self._noise(lam, lam_scales)
        self.along_theta = self._noise(theta, theta_scales)
        self.weights = self._noise(theta, theta_scales)  # they make one number of φ's gradient

    def _noise(self, leaves: Leaves, scales: list[float]) -> Leaves:
        draws = [torch.randn(leaf.shape, generator=self.rng).to(leaf) for leaf in leaves]
        return [draw.mul_(scale) for draw, scale in zip(draws, scales, strict=True)]

    def _beside(self, leaves: Leaves, scales: list[float], space: Space, upwards: bool) -> Leaves:
        noise = self._noise(leaves, scales)
        moved = _moved(leaves, [x.abs() for x in noise] if upwards else noise, _OFFSET)
        if space.box is None:
            return moved
        # Reflected at the bounds, to stay inside them.
        inside = [x.clamp(*widened(tuple(space.box[i]))) for i, x in enumerate(moved)]
        return [2 * nearest - x for nearest, x in zip(inside, moved, strict=True)]

    def _losses(self, terms: list[Term], theta: Leaves) -> Tensor:
        """The loss of each example that the ``terms`` are about."""
        theta = [x.detach().requires_grad_() for x in theta]
        found = []
        with torch.enable_grad(), self.setup.sandbox.at(CHECKS, 0):
            if Term.FIRST in terms:
                found.append(self.setup.inner_loss.single(self.lam, theta, self.train))
            if Term.OUTER in terms:
                found.append(self.setup.outer_loss.single(self.lam, theta, self.val))
        return torch.cat(found).detach()

    def _sum(self, terms: list[Term], lam: Leaves, theta: Leaves, create_graph: bool) -> Tensor:
        """The sum of the functions whose slopes are the ``terms``."""
        setup = self.setup
        total = theta[0].new_zeros(())
        if Term.FIRST in terms or Term.SECOND in terms:
            phi = setup.inner_loss.single(lam, theta, self.train).mean()
            if Term.FIRST in terms:
                total = total + phi
            if Term.SECOND in terms:
                total = total + slope_along(phi, theta, self.weights, create_graph)
        if Term.OUTER in terms:
            total = total + setup.outer_loss.single(lam, theta, self.val).mean()
        return total

    def _value(self, terms: list[Term], steps: dict[str, float]) -> float:
        """The sum after a step along the line ``"lam"``, or ``"theta"``, or both."""
        lam_step, theta_step = steps.get("lam", 0.0), steps.get("theta", 0.0)
        lam = _moved(self.lam, self.along_lam, lam_step)
        theta = _moved(self.theta, self.along_theta, theta_step, requires_grad=True)
        with torch.enable_grad(), self.setup.sandbox.at(CHECKS, 0):
            return self._sum(terms, lam, theta, create_graph=False).item()

    def _by_autograd(self, terms: list[Term]) -> tuple[float, dict[str, float]]:
        """The sum, and its slope along each line that the run depends on."""
        lam = _moved(self.lam, self.along_lam, 0, self.setup.order > 0)
        theta = _moved(self.theta, self.along_theta, 0, requires_grad=True)
        with torch.enable_grad(), self.setup.sandbox.at(CHECKS, 0):
            total = self._sum(terms, lam, theta, create_graph=True)
            by_leaf = _slopes(total, lam + theta, self.along_lam + self.along_theta)
        slopes = {"theta": sum(x.item() for x in by_leaf[len(lam) :])}
        if self.setup.order > 0 and terms != [Term.FIRST]:
            slopes["lam"] = sum(x.item() for x in by_leaf[: len(lam)])
        if not math.isfinite(total.item() + sum(slopes.values())):
            raise ArithmeticError("a loss or its derivative is not finite beside the start")
        return total.item(), slopes

    def agrees(self, terms: list[Term]) -> bool:
        """The cheap test: one short step along both lines, for all terms at once."""
        value, slopes = self._by_autograd(terms)
        steps = {line: _STEPS[line] / 10 for line in slopes}
        expected = [steps[line] * slopes[line] for line in slopes]
        error = self._value(terms, steps) - value - sum(expected)
        # By the smaller of the two changes, so that the larger cannot hide an error in it.
        return abs(error) <= _TOLERANCE / 3 * min(map(abs, expected)) + 10 * _ROUNDING * abs(value)

    def is_wrong(self, term: Term) -> bool:
        value, slopes = self._by_autograd([term])
        return any(self._is_wrong_along(line, term, value, slopes[line]) for line in slopes)

    def _is_wrong_along(self, line: str, term: Term, value: float, slope: float) -> bool:
        """Whether differences of two lengths agree with each other, and not with autograd."""
        is_nearly_flat = max(abs(value), abs(slope)) < 1e-5  # as for a confident classifier
        step = 1e-4 if is_nearly_flat else _STEPS[line]

        def difference(h: float) -> float:
            return (self._value([term], {line: h}) - self._value([term], {line: -h})) / (2 * h)

        short, long = difference(step), difference(5 * step)
        jitter = abs(self._value([term], {}) - value)  # a GPU's sums have no fixed order
        if not math.isfinite(short + long):
            raise ArithmeticError("a loss is not finite beside the start")
        if jitter > _JITTER * (1 + abs(value)):
            raise ArithmeticError(
                "a loss gives two values at one point: let it draw from a global generator, "
                "which the run seeds"
            )
        rounding = _ROUNDING * (1 + 100 * abs(value))
        noise = 10 * abs(short - long) + (100 * jitter + rounding) / step
        return abs(long - slope) > noise + _TOLERANCE * abs(long)


def _scales(leaves: Leaves, space: Space) -> list[float]:
    """The typical size of each leaf's entries, and zero for a leaf that is frozen."""
    sizes = [leaf.abs().mean().nan_to_num().item() or 1.0 for leaf in leaves]
    return [0.0 if i in space.frozen else size for i, size in enumerate(sizes)]


def _moved(leaves: Leaves, direction: Leaves, step: float, requires_grad: bool = False) -> Leaves:
    moved = [x.add(v, alpha=step) for x, v in zip(leaves, direction, strict=True)]
    return [x.requires_grad_() for x in moved] if requires_grad else moved


def _slopes(value: Tensor, x: Leaves, direction: Leaves, create_graph: bool = False) -> Leaves:
    """Autograd's slope of ``value`` along each leaf of the direction."""
    slopes = [value.new_zeros(())] * len(x)
    if not value.requires_grad:
        return slopes
    tracked = [i for i, leaf in enumerate(x) if leaf.requires_grad]
    # Given edges and not tensors, autograd leaves `InFloat64` on as it goes back.
    end = get_gradient_edge(value)
    starts = [get_gradient_edge(x[i]) for i in tracked]
    one = torch.ones_like(value)
    grad = torch.autograd.grad([end], starts, [one], create_graph=create_graph, allow_unused=True)
    for i, g in zip(tracked, grad, strict=True):
        if g is None:
            continue
        if g.is_sparse and create_graph:
            raise RuntimeError("its gradient is sparse")
        slopes[i] = (g * direction[i]).sum()
    return slopes


def slope_along(value: Tensor, x: Leaves, direction: Leaves, create_graph: bool) -> Tensor:
    return torch.stack(_slopes(value, x, direction, create_graph)).sum()
