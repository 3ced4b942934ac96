"""One hypergradient, for an outer loop of the caller's own."""

from typing import Any

import torch

from .. import _checks as checks
from .. import _engine as engine
from ..problem import SGD, Problem, Tree
from ._methods import Method, Trained, method_of, order_of


@torch.inference_mode(False)
def hypergradient(
    problem: Problem,
    lam: Tree,
    train: Any,
    val: Any,
    *,
    inner: SGD,
    seed: int = 0,
    method: Method | None = None,
) -> Tree:
    """The gradient in λ of the mean validation loss, through all K inner steps.

    Args:
        problem: The bilevel problem.
        lam: Where to differentiate, or many such points in a :class:`PerReplica`.
        train: The training set.
        val: The validation set.
        inner: The inner optimiser.
        seed: Fixes the minibatches and any dropout.
        method: A :class:`Method`, such as :class:`Truncated`, in place of the full unroll.

    Returns:
        The gradient, shaped like ``lam``. A replica that diverges is NaN.

    Raises:
        Diverged: If the gradient is not finite (in every replica).

    Example:
        >>> problem = Problem(
        ...     inner_loss=lambda lam, theta, batch: (theta - lam + batch[0]) ** 2 / 2,
        ...     outer_loss=lambda lam, theta, batch: (theta - batch[0]) ** 2 / 2,
        ...     theta0=torch.tensor(0.0),
        ...     lam0=torch.tensor(2.0),
        ... )
        >>> train, val = (torch.zeros(1),), (torch.ones(1),)
        >>> float(hypergradient(problem, problem.lam0, train, val, inner=SGD(3, lr=0.5))) * 32
        21.0
    """
    method = method_of(method)
    sets = {"train": train, "val": val}
    setup = engine.prepare(problem, sets, inner, seed, lam=lam, order=order_of(method))
    checks.check_problem(setup, at_any_lam=True)
    point = engine.tracked(setup.lam0)
    theta = method._train(setup, point, t=0)
    losses = setup.ell(point, theta, rows=None, t=0)
    grad = method._differentiate(Trained(setup, 0, point, theta, rows=None, losses=losses))
    survivors = engine.Survivors(setup)
    survivors.require_finite({"theta": theta, "outer_loss": [losses], "the hypergradient": grad})
    return setup.export(setup.Lam, engine.or_nan(survivors.alive, grad))
