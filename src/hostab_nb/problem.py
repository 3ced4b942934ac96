"""What the user states: a bilevel problem, its optimisers, and values for each replica."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import torch
from torch import Tensor

from ._basics import MOST_STEPS, rate, whole_number

Tree: TypeAlias = Any  # a tensor, or lists and dicts of them
Loss: TypeAlias = Callable[[Tree, Tree, tuple[Tensor, ...]], Tensor]


@dataclass(frozen=True, eq=False)
class PerReplica:
    """Marks a value whose tensors have a leading axis with one entry per replica.

    It can wrap a data set, ``theta0``, ``lam0``, or the ``lam`` of :func:`hypergradient` and
    :func:`unroll`. The number of replicas is read from that axis.

    Args:
        value: The usual argument, with the extra axis in front of each tensor.
    """

    value: Any


@dataclass(frozen=True, eq=False)
class Problem:
    """A bilevel problem: train θ on the inner loss, and choose λ by the outer loss.

    Data is a tuple of tensors with a common first axis, and a batch is that tuple, indexed. Arrays,
    sparse matrices and pandas objects are converted, and their rows go by position. For one weight
    per example, put ``torch.arange(n)`` in the tuple. For an ``nn.Module``, pass
    ``dict(model.named_parameters())`` as ``theta0`` and use ``torch.func.functional_call``. Frozen
    parameters stay as they are, unless all are frozen.

    Args:
        inner_loss: ``(lam, theta, batch)`` to one training loss per example, of shape ``(B,)``.
        outer_loss: The same for validation and test examples.
        theta0: Where every inner run starts: a tensor, or a list or dict of tensors.
        lam0: Where UD starts, in the same forms. CV takes only its shape.
        lam_bounds: ``(low, high)``, each a number or shaped like λ. UD projects onto this box,
            and CV samples it uniformly.
        theta_bounds: ``(low, high)``. Every inner step is projected onto this box.
        sample_lam: ``torch.Generator`` to λ: CV's candidates, if they are not uniform.
        exact: A derivative that is not that of the loss, or cannot be checked, is an error. If
            that is meant, as with a stop-gradient or a straight-through estimator, ``False``
            makes it a :class:`DerivativeWarning`, and the run follows autograd.

    Example:
        >>> ridge = Problem(
        ...     inner_loss=lambda lam, w, b: (b[0] @ w - b[1]) ** 2 + lam.exp() * (w @ w),
        ...     outer_loss=lambda lam, w, b: (b[0] @ w - b[1]) ** 2,
        ...     theta0=torch.zeros(3),
        ...     lam0=torch.tensor(0.0),
        ...     lam_bounds=(-6, 1),
        ... )
    """

    inner_loss: Loss
    outer_loss: Loss
    theta0: Tree
    lam0: Tree
    lam_bounds: tuple[Any, Any] | None = None
    theta_bounds: tuple[Any, Any] | None = None
    sample_lam: Callable[[torch.Generator], Tree] | None = None
    exact: bool = True

    def __post_init__(self) -> None:
        for name in ("inner_loss", "outer_loss"):
            if not callable(getattr(self, name)):
                raise TypeError(f"{name} must be a function (lam, theta, batch) -> losses")
        for name in ("theta0", "lam0"):
            if isinstance(getattr(self, name), torch.nn.Module | Iterator):
                raise TypeError(f"{name} must hold tensors, as dict(model.named_parameters()) does")
        if self.sample_lam is not None and not callable(self.sample_lam):
            raise TypeError("sample_lam must be a function (torch.Generator) -> lam")
        _check_bounds("lam_bounds", self.lam_bounds)
        _check_bounds("theta_bounds", self.theta_bounds)


def _check_bounds(name: str, bounds: Any) -> None:
    if bounds is None:
        return
    if not isinstance(bounds, tuple | list) or len(bounds) != 2:
        raise TypeError(f"{name} must be a pair (low, high), not {bounds!r}")
    if any(end is None or isinstance(end, str) for end in bounds):
        raise TypeError(f"{name} must hold numbers or tensors; use math.inf for an open side")
    # Ends shaped like the parameters are compared once those are known.
    if all(isinstance(end, int | float) for end in bounds) and not bounds[0] <= bounds[1]:
        raise ValueError(f"{name} = (low, high) needs low <= high, but is {tuple(bounds)}")


@dataclass(frozen=True)
class Optimiser:
    """The settings that :class:`SGD` and :class:`Adam` share."""

    steps: int
    lr: float | Callable[[int], float]
    weight_decay: float = 0.0
    batch_size: int | None = None
    sampling: Literal["shuffle", "iid"] = "shuffle"

    def __post_init__(self) -> None:
        self._store("steps", whole_number("steps", self.steps, 0, MOST_STEPS))
        self._store("weight_decay", _constant("weight_decay", self.weight_decay))
        if self.batch_size is not None:
            self._store("batch_size", whole_number("batch_size", self.batch_size, 1))
        if self.sampling not in ("shuffle", "iid"):
            raise ValueError(f"sampling must be 'shuffle' or 'iid', not {self.sampling!r}")
        if callable(self.lr):  # a schedule that goes wrong late must not cost a whole run
            for t in range(1, self.steps + 1):
                _constant(f"lr({t})", self.lr(t))
        else:
            self._store("lr", _constant("lr", self.lr))

    def _store(self, name: str, value: object) -> None:
        """Keep a setting as a plain number, though the record is frozen."""
        object.__setattr__(self, name, value)

    def rate(self, t: int) -> float:
        """The rate of step ``t``, counted from 1."""
        return float(self.lr(t)) if callable(self.lr) else self.lr


@dataclass(frozen=True)
class SGD(Optimiser):
    """Gradient descent on one level: ``x <- (1 - lr * weight_decay) * x - lr * gradient``.

    The gradient is that of the batch's mean loss. With momentum, the formula is that of
    ``torch.optim.SGD``. But a part of λ that a step does not use has a gradient of zero, so decay
    and momentum still move it, where ``torch.optim`` would skip it.

    Args:
        steps: K on the inner level, T on the outer. At most 10,000,000.
        lr: The rate, η or α: a number, or a function of the step, which counts from 1.
        weight_decay: ν on the inner level, μ on the outer.
        batch_size: Examples per step. ``None``, or more than there are, takes them all.
        sampling: ``"shuffle"`` goes through the data in epochs, with a short last batch.
            ``"iid"`` draws with replacement, as Theorem 2 assumes.
        momentum: The share of the last step that is repeated, below 1. Each inner run starts at
            rest, also after a warm start.

    Example:
        >>> SGD(steps=100, lr=lambda t: 0.5 / t, batch_size=1, sampling="iid").rate(4)
        0.125
    """

    momentum: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._store("momentum", _share("momentum", self.momentum))


@dataclass(frozen=True)
class Adam(Optimiser):
    """The formula of ``torch.optim.Adam``, for the outer level.

    As in :class:`SGD`, a part of λ that a step does not use has a gradient of zero, and is not
    skipped.

    Args:
        steps: The number T of outer steps. At most 10,000,000.
        lr: The rate: a number, or a function of the step, which counts from 1.
        weight_decay: μ. As in torch's Adam, and not AdamW, ``μ λ`` is added to the gradient.
        batch_size: As in :class:`SGD`.
        sampling: As in :class:`SGD`.
        betas: How slowly the running means of the gradient and of its square forget.
        eps: Added to the root of the second mean, before dividing by it.

    Example:
        >>> Adam(steps=100, lr=0.01).betas
        (0.9, 0.999)
    """

    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.betas, tuple | list) or len(self.betas) != 2:
            raise TypeError(f"betas must be a pair, such as (0.9, 0.999), not {self.betas!r}")
        self._store("betas", tuple(_share("betas", beta) for beta in self.betas))
        self._store("eps", _constant("eps", self.eps))


def _constant(name: str, value: Any) -> float:
    """A setting of an optimiser, as a float."""
    if getattr(value, "requires_grad", False):
        raise ValueError(
            f"{name} requires a gradient, but an optimiser's rates get no derivative. To tune a "
            "rate, make it part of lam and scale inner_loss by it. For a constant, give .item()"
        )
    return rate(name, value)


def _share(name: str, value: Any) -> float:
    share = _constant(name, value)
    if share >= 1:
        raise ValueError(f"{name} must be below 1, but is {value!r}")
    return share


def require_inner(inner: object) -> None:
    """Refuse an argument ``inner`` that is not an :class:`SGD`."""
    if not isinstance(inner, SGD):
        raise TypeError(
            f"inner must be an SGD of this package, not {_described(inner)}: give "
            "hs.SGD(steps, lr), with momentum= if you like"
        )


def require_outer(outer: object) -> None:
    """Refuse an argument ``outer`` that is not an :class:`SGD` or an :class:`Adam`."""
    if not isinstance(outer, SGD | Adam):
        raise TypeError(
            f"outer must be an SGD or an Adam of this package, not {_described(outer)}: give "
            "hs.SGD(steps, lr) or hs.Adam(steps, lr)"
        )


def _described(value: object) -> str:
    if isinstance(value, torch.optim.Optimizer):
        return "a torch.optim object, whose steps have no derivative"
    if isinstance(value, Adam):
        return "Adam, which is for the outer level"
    return type(value).__name__
