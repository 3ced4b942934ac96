"""The user's functions, written for one copy of the problem, applied to every lane."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from ..problem import Loss, Tree
from .data import Data
from .sandbox import TorchState, numpy_and_python_seeded
from .space import Space
from .tree import Leaves, dot, finite, gradient, norms, squeezed, tracked

Batch: TypeAlias = tuple[Tensor, ...]

# Numerical failures that have no class of their own: a distribution's parameter out of its range,
# a probability that is NaN, and math.log or math.sqrt of a negative number.
_OUT_OF_DOMAIN = re.compile(
    "to satisfy the constraint|input should be between 0 and 1"
    "|math domain error|expected a (positive|nonnegative) input"
)


class Lane(NamedTuple):
    """The arguments of a loss in one lane, with no lane axis."""

    lam: Leaves
    theta: Leaves
    batch: Batch


class OverLanes:
    """Maps ``function(lam, theta, batch)`` over lanes: by ``vmap``, or a loop where that fails."""

    def __init__(self, function: Callable[[Leaves, Leaves, Batch], Tensor]) -> None:
        self._function = function
        self._vmap_works = True
        self._order_checked = -1  # the highest derivative in which vmap was compared with the loop
        # The survey sets these two.
        self.is_random = False
        self.draws_outside_torch = False  # from NumPy's or Python's global generator
        # In a search, a numerical failure costs one candidate and not the run.
        self.skips_failures = False
        self.first_failure: Exception | None = None

    def __call__(self, lam: Leaves, theta: Leaves, batch: Data) -> Tensor:
        if len(lam[0]) == 1:
            return self.single(squeezed(lam), squeezed(theta), batch).unsqueeze(0)
        if not self.draws_outside_torch and self._can_vmap(lam, theta, batch):
            before = TorchState(lam[0].device)
            try:
                return self._vmapped(lam, theta, batch, randomness="different")
            except Exception:  # a data-dependent `if`, say; a true fault recurs in the loop
                a_lane_is_lost = not finite(lam + theta).all()
                self._vmap_works = a_lane_is_lost  # which may be the cause, so try again next time
                before.restore()  # the attempt must not shift the loop's dropout
        return torch.stack([self._in_one_lane(*lane) for lane in _lanes(lam, theta, batch)])

    def single(self, lam: Leaves, theta: Leaves, batch: Data) -> Tensor:
        """The function on one lane, with no lane axis in ``lam``, ``theta`` or the result."""
        tensors = tuple(x[0] for x in batch.tensors) if batch.per_lane else batch.tensors
        return self._in_one_lane(lam, theta, tensors)

    def _in_one_lane(self, lam: Leaves, theta: Leaves, batch: Batch) -> Tensor:
        try:
            if not self.draws_outside_torch:
                return self._function(lam, theta, batch)
            with numpy_and_python_seeded(int(torch.randint(2**32, ()))):
                return self._function(lam, theta, batch)
        except Exception as error:
            # Some losses raise on NaN, as binary_cross_entropy does. That is still divergence.
            has_diverged = not all(x.isfinite().all() for x in lam + theta)
            if not has_diverged:
                if not (self.skips_failures and _is_numerical(error)):
                    raise
                self.first_failure = self.first_failure or error
            lost = torch.stack([x.sum() for x in theta]).sum() * torch.nan  # so is its gradient
            return lost.expand(len(batch[0]))

    def _vmapped(self, lam: Leaves, theta: Leaves, batch: Data, randomness: str) -> Tensor:
        lane_axes = (0, 0, 0 if batch.per_lane else None)
        mapped = torch.vmap(self._function, lane_axes, randomness=randomness)
        losses: Tensor = mapped(lam, theta, batch.tensors)
        return losses

    def _can_vmap(self, lam: Leaves, theta: Leaves, batch: Data) -> bool:
        """vmap changes what some layers do, so it is compared with the loop before it is used."""
        order = 0  # of the highest derivative that may be taken of this call
        if torch.is_grad_enabled():
            order = int(theta[0].requires_grad) + int(lam[0].requires_grad)
        if self._vmap_works and order > self._order_checked:
            self._order_checked = order
            self._vmap_works = self._vmap_agrees(lam, theta, batch, order)
        return self._vmap_works

    def _vmap_agrees(self, lam: Leaves, theta: Leaves, batch: Data, order: int) -> bool:
        """Compare the two on the first two lanes, up to the derivative of that ``order``."""
        lam = [x[:2].detach() for x in lam]
        theta = [x[:2].detach() for x in theta]
        if order >= 1:
            theta = tracked(theta)
        if order == 2:
            lam = tracked(lam)
        if batch.per_lane:
            batch = Data(tuple(x[:2] for x in batch.tensors), per_lane=True)

        start = TorchState(lam[0].device)  # every call is to draw the same
        try:
            mapped = self._vmapped(lam, theta, batch, randomness="same")
            looped = []
            for lane in _lanes(lam, theta, batch):
                start.restore()
                looped.append(self._in_one_lane(*lane))
        except Exception:  # the real call will meet it again
            return True
        finally:
            start.restore()

        try:
            found = _with_derivatives(mapped, lam, theta, order)
            wanted = _with_derivatives(torch.stack(looped), lam, theta, order)
        except Exception:  # only the way back fails, as under a checkpoint
            return False
        return all(_agree(a, b) for a, b in zip(found, wanted, strict=True))


def _is_numerical(error: Exception) -> bool:
    """Whether the numbers of one candidate are at fault, and not the code of the loss."""
    linear_algebra = torch.linalg.LinAlgError, np.linalg.LinAlgError  # type: ignore[attr-defined]
    if isinstance(error, (ArithmeticError, *linear_algebra)):
        return True
    return bool(_OUT_OF_DOMAIN.search(str(error)))


def _with_derivatives(losses: Tensor, lam: Leaves, theta: Leaves, order: int) -> list[Leaves]:
    """The losses, then their gradient in θ, then the gradient of its squared norm."""
    found = [[losses]]
    if order >= 1:
        found.append(gradient(losses, theta, create_graph=order == 2))
    if order == 2:
        found.append(gradient(dot(found[1], found[1]), lam + theta))
    return found


def _agree(found: Leaves, wanted: Leaves) -> bool:
    error = norms([a - b for a, b in zip(found, wanted, strict=True)])
    slack = torch.finfo(found[0].dtype).eps ** 0.5
    return not (error > slack * (norms(wanted) + slack)).any()


def _lanes(lam: Leaves, theta: Leaves, batch: Data) -> list[Lane]:
    lams = zip(*(x.unbind() for x in lam), strict=True)
    thetas = zip(*(x.unbind() for x in theta), strict=True)
    batches = zip(*batch.tensors, strict=True) if batch.per_lane else [batch.tensors] * len(lam[0])
    return [Lane(list(a), list(b), z) for a, b, z in zip(lams, thetas, batches, strict=True)]


def lane_loss(name: str, loss: Loss, Lam: Space, Theta: Space, dtype: torch.dtype) -> OverLanes:
    """``loss`` over lanes, giving shape (lanes, B)."""

    def checked_loss(lam: Leaves, theta: Leaves, batch: Batch) -> Tensor:
        values = loss(Lam.tree(lam), Theta.tree(theta), batch)
        if not isinstance(values, Tensor):
            raise TypeError(f"{name} must return a tensor, not {type(values).__name__}")
        if values.shape != batch[0].shape[:1]:
            raise ValueError(_wrong_shape(name, tuple(values.shape), len(batch[0])))
        return values if values.is_floating_point() else values.to(dtype)

    return OverLanes(checked_loss)


def _wrong_shape(name: str, shape: tuple[int, ...], size: int) -> str:
    if shape == (size, size) and size > 1:
        remedy = "a (B, 1) prediction was broadcast against a (B,) target; use .squeeze(-1)"
    elif not shape:
        remedy = "do not average over the batch; use reduction='none'"
    else:
        remedy = "sum over every axis but the first, which must be the batch's"
    return f"{name} must return one loss per example, shape ({size},), but gave {shape}: {remedy}"


def lane_risk(risk: Callable[[Tree, Tree], Any], Lam: Space, Theta: Space) -> OverLanes:
    """A true-risk function over lanes, giving shape (lanes, 1): a test set of one example."""

    def checked_risk(lam: Leaves, theta: Leaves, batch: Batch) -> Tensor:
        # Copies, so that nothing the function does can change the run.
        lam = [x.clone() for x in lam]
        theta = [x.clone() for x in theta]
        value = risk(Lam.tree(lam), Theta.tree(theta))
        try:
            tensor = torch.as_tensor(value, dtype=torch.float64, device="cpu")
        except TypeError:
            raise TypeError(f"test must return a number, not {type(value).__name__}") from None
        if tensor.numel() != 1:
            raise ValueError(f"test must return one number, but gave shape {tuple(tensor.shape)}")
        return tensor.reshape(1)

    return OverLanes(checked_risk)
