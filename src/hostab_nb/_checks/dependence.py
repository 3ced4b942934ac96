"""The losses must depend on λ and θ, by paths that autograd can follow."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch.overrides import TorchFunctionMode

from .._basics import Mask, warn
from .._engine import Setup, Trial, flatten, gradient_reaches
from .derivatives import wrong_derivative

_FOR_MODULES = "For an nn.Module, call torch.func.functional_call(model, theta, x), not model(x)."
_FOR_DERIVATIVES = "remove any comparison, .detach(), .item() or NumPy call, or tune with cv"


@dataclass(frozen=True)
class Findings:
    """What one call of a loss showed."""

    name: str
    reads_lam: Mask  # for each leaf
    reads_theta: bool
    gradient_in_lam: Mask  # for each leaf
    gradient_in_theta: bool
    starts_used: list[str]  # the caller's own lam0 or theta0, past the loss's arguments


class _Reads(TorchFunctionMode):
    """Notes the id of everything that is handed to torch, also where it gets no gradient."""

    def __init__(self) -> None:
        super().__init__()
        self.ids: set[int] = set()

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        self.ids.update(map(id, flatten([args, kwargs])))
        return func(*args, **(kwargs or {}))


def _findings(setup: Setup, trial: Trial) -> Findings:
    lam, theta, batch = trial.arguments(setup)
    reads = _Reads()
    with trial.harmless(setup), reads:
        losses = trial.loss.single(lam, theta, batch)

    def reached(sources: Any) -> Mask:
        return np.array(gradient_reaches([losses], flatten(sources)))

    starts_used = []
    if trial.tracks_lam and reached(setup.Lam.template).any():
        starts_used.append("lam")
    if trial.tracks_theta and reached(setup.Theta.template).any():
        starts_used.append("theta")
    gradient_in_lam = reached(lam)
    gradient_in_theta = bool(reached(theta).any())
    return Findings(
        name=trial.name,
        reads_lam=gradient_in_lam | [id(x) in reads.ids for x in lam],
        reads_theta=gradient_in_theta or any(id(x) in reads.ids for x in theta),
        gradient_in_lam=gradient_in_lam,
        gradient_in_theta=gradient_in_theta,
        starts_used=starts_used,
    )


def require_dependence(setup: Setup, on_train: Trial, on_val: Trial | None) -> None:
    """Refuse losses that would give the same answer whatever the tuner did."""
    for name in setup.cut_off_from_lam:
        wrong_derivative(
            setup.problem,
            f"{name} depends on lam, but gets no derivative: compute it from lam inside the "
            "losses, or detach it",
        )
    inner = _findings(setup, on_train)
    outer = _findings(setup, on_val) if on_val else None
    if outer and not (inner.reads_lam | outer.reads_lam).any():
        raise ValueError("neither loss uses lam, so there is nothing to tune: use it in one")
    if setup.inner.steps and not inner.gradient_in_theta:
        raise ValueError(
            f"inner_loss is not differentiable in theta, so it trains nothing. {_FOR_MODULES}"
        )
    if outer and not (outer.reads_theta or outer.reads_lam.any()):
        raise ValueError(
            f"outer_loss uses neither theta nor lam, so it is constant. {_FOR_MODULES}"
        )
    _require_arguments_used(setup, inner)
    if outer and setup.order:
        _require_arguments_used(setup, outer)
        _require_hypergradient(setup, inner, outer)


def _require_arguments_used(setup: Setup, found: Findings) -> None:
    for argument in found.starts_used:
        wrong_derivative(
            setup.problem,
            f"{found.name} uses the tensors of {argument}0 themselves, which stay as they are: use "
            f"its argument {argument} (for a module, by functional_call) or, if a constant is "
            "meant, .detach() them",
        )


def _require_hypergradient(setup: Setup, inner: Findings, outer: Findings) -> None:
    """Refuse losses through which no gradient reaches λ, or a part of it that they read."""
    has_gradient = inner.gradient_in_lam | outer.gradient_in_lam
    if not has_gradient.any():
        raise ValueError(f"neither loss is differentiable in lam: {_FOR_DERIVATIVES}")
    if not (outer.gradient_in_theta or outer.gradient_in_lam.any()):
        raise ValueError(f"outer_loss is not differentiable in theta or lam: {_FOR_DERIVATIVES}")
    if setup.order == 1 and not outer.gradient_in_lam.any():
        raise ValueError(
            "Truncated(0) sees lam only where outer_loss uses it directly. This one does not, so "
            "lam would never move: use Truncated(1) or more"
        )
    template = setup.Lam.template
    has_names = isinstance(template, dict) and len(template) == len(setup.lam0)
    for i in range(len(setup.lam0)):
        if has_gradient[i] or i in setup.Lam.frozen:
            continue
        part = f"lam[{list(template)[i]!r}]" if has_names else f"tensor {i} of lam"
        if inner.reads_lam[i] or outer.reads_lam[i]:
            cause = f"neither loss has a derivative in {part}: {_FOR_DERIVATIVES}"
            wrong_derivative(setup.problem, cause)
        else:
            warn(f"neither loss uses {part} on its first batch")
