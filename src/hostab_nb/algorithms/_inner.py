"""The inner level: K steps of SGD, as a differentiable function of λ."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import torch

from .. import _checks as checks
from .. import _engine as engine
from .._basics import INNER_NOISE
from .._engine import Batches, Descent, Leaves, Setup, detach, gradient, squeezed
from ..problem import SGD, Problem, Tree


def inner_loop(
    setup: Setup, descent: Descent, lam: Leaves, theta: Leaves, batches: Batches
) -> Iterator[tuple[int, Leaves]]:
    """θ_k = (1 - ην) θ_{k-1} - η ∇_θ φ(λ, θ_{k-1}), with a graph if λ has one."""
    keep_graph = any(x.requires_grad for x in lam)
    lanes = len(lam[0])
    phi = setup.inner_loss.__call__
    if lanes == 1:  # without the lane axis, whose views cost a small problem a fifth more
        phi, lam, theta = setup.inner_loss.single, squeezed(lam), squeezed(theta)
    for k, rows in batches:
        theta = [x if x.requires_grad else x.detach().requires_grad_() for x in theta]
        losses = phi(lam, theta, setup.train.take(rows, lanes))
        grad = gradient(losses, theta, create_graph=keep_graph, fill=False)
        theta = descent.step(k, theta if keep_graph else detach(theta), grad)
        yield k, theta


def trained(setup: Setup, lam: Leaves, runs: Sequence[int], through: int | None = None) -> Leaves:
    """θ̂(λ), differentiable ``through`` its last so many steps; by default through all.

    ``runs`` are the outer steps or candidates, which decide the minibatches and any dropout.
    ``lam`` has one lane for each replica of each.
    """
    K = setup.inner.steps
    steps_without_graph = 0 if through is None else max(0, K - through)
    theta = engine.repeated(setup.theta0, len(runs))
    descent = Descent(setup.inner, setup.Theta)
    batches = setup.inner_batches(runs)
    with torch.enable_grad(), setup.sandbox.at(INNER_NOISE, setup.draw(runs[0])):
        if steps_without_graph > 0:
            early = islice(batches, steps_without_graph)
            [theta] = _after_steps(setup, descent, detach(lam), theta, early, [steps_without_graph])
        if steps_without_graph < K:
            [theta] = _after_steps(setup, descent, lam, theta, batches, [K])
    return theta


def trained_to_each(
    setup: Setup, lam: Leaves, runs: Sequence[int], Ks: Sequence[int]
) -> list[Leaves]:
    """θ after each of the ascending, positive step counts ``Ks``, from one run."""
    theta0 = engine.repeated(setup.theta0, len(runs))
    descent = Descent(setup.inner, setup.Theta)
    with torch.enable_grad(), setup.sandbox.at(INNER_NOISE, setup.draw(runs[0])):
        return _after_steps(setup, descent, lam, theta0, setup.inner_batches(runs), Ks)


def _after_steps(
    setup: Setup, descent: Descent, lam: Leaves, theta: Leaves, batches: Batches, Ks: Sequence[int]
) -> list[Leaves]:
    """θ after each of the steps ``Ks``: by the loop above, or by a task's faster form of it."""
    if setup.fast_unroll:
        return setup.fast_unroll(lam, theta, batches, Ks)
    steps = inner_loop(setup, descent, lam, theta, batches)
    return [setup.in_lanes(theta_k, len(lam[0])) for k, theta_k in steps if k in Ks]


def unroll(problem: Problem, lam: Tree, train: Any, *, inner: SGD, seed: int = 0) -> Tree:
    """Train θ for one λ: the paper's θ̂(λ), after ``inner.steps`` steps from ``theta0``.

    Args:
        problem: The bilevel problem.
        lam: The hyperparameters, or many of them in a :class:`PerReplica`. If they require
            gradients, the result is differentiable in them, also through a ``theta0`` or a
            ``train`` that is computed from them. That is in reverse mode only.
        train: The training set.
        inner: The inner optimiser.
        seed: Fixes the minibatches and any dropout.

    Returns:
        θ, shaped like ``theta0``. A replica that diverges is NaN.

    Raises:
        Diverged: If θ turns non-finite (in every replica).

    Example:
        >>> pull = lambda lam, theta, batch: (theta - lam + batch[0]) ** 2 / 2
        >>> problem = Problem(pull, pull, theta0=torch.tensor(0.0), lam0=torch.tensor(2.0))
        >>> unroll(problem, problem.lam0, (torch.zeros(1),), inner=SGD(steps=3, lr=0.5))
        tensor(1.7500)
    """
    keep_graph = torch.is_grad_enabled()  # leaving inference mode turns gradients on
    with torch.inference_mode(False), torch.set_grad_enabled(keep_graph):
        setup = engine.prepare(problem, {"train": train}, inner, seed, lam=lam)
        checks.check_problem(setup, at_any_lam=True)
        theta = trained(setup, setup.lam0, [0])
        survivors = engine.Survivors(setup)
        survivors.require_finite({"theta": theta})
        return setup.export(setup.Theta, engine.or_nan(survivors.alive, theta))
