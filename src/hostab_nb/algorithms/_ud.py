"""Unrolled differentiation: gradient descent on λ, through the inner training run."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal

import torch

from .. import _checks as checks
from .. import _engine as engine
from .._engine import Descent, History, Setup, State, Survivors, detach, tracked
from ..problem import SGD, Adam, Problem, require_outer
from ._methods import Method, Trained, method_of, order_of
from ._run import Run, record


def ud_states(
    setup: Setup,
    outer: SGD | Adam,
    method: Method,
    *,
    warm_start: bool = False,
    resplit: bool = False,
    done: int = 0,
) -> Iterator[State]:
    """UD. It yields (λ_t, θ̂(λ_t)) up to t = T. A stored run resumes after ``done`` steps."""
    pool = engine.pooled(setup) if resplit else None
    descent = Descent(outer, setup.Lam)
    survivors = Survivors(setup)  # the replicas that have not diverged
    T = outer.steps
    lam = setup.lam0
    grad = None  # the hypergradient that led to this λ

    for t, rows in enumerate(setup.outer_batches(outer, done), start=done):
        if pool is not None:
            setup = engine.split_afresh(setup, pool, t)
        if t < T:  # the last λ is only scored
            lam = tracked(lam)
        theta = method._train(setup, lam, t)  # θ̂(λ): K inner steps from θ_0
        losses = setup.ell(lam, theta, rows, t)  # ℓ(λ, θ̂(λ), z) on a validation batch
        survivors.require_finite({"theta": theta, "outer_loss": [losses]}, t)
        yield State(
            step=t,
            lam=detach(lam),
            theta=detach(theta),
            alive=survivors.alive,
            diverged=survivors.lost,
            val=setup.val,
            hypergradient=grad,
        )
        if t == T:
            return
        grad = method._differentiate(Trained(setup, t, lam, theta, rows, losses))
        lam = descent.step(t + 1, detach(lam), grad)  # (1 - αμ) λ - α grad
        survivors.require_finite({"the hypergradient": grad, "lam": lam}, t)
        lam = survivors.parked(lam)
        if warm_start:
            setup = replace(setup, theta0=detach(theta))
        del theta, losses  # or this step's graph would last through the next


@torch.inference_mode(False)
def ud(
    problem: Problem,
    train: Any,
    val: Any,
    *,
    inner: SGD,
    outer: SGD | Adam,
    test: Any = None,
    seed: int = 0,
    record_every: int = 1,
    replicas: int | None = None,
    inner_seed: Literal["fresh", "fixed"] = "fresh",
    method: Method | None = None,
    warm_start: bool = False,
    resplit: bool = False,
    keep_path: bool = False,
) -> Run:
    """Tune λ by unrolled differentiation (UD).

    Each of T outer steps trains θ from ``theta0`` for K inner steps, and moves λ down the gradient
    of a validation batch's loss, differentiating through all K steps.

    Args:
        problem: The bilevel problem.
        train: The training set: a tuple of tensors, arrays or pandas objects.
        val: The validation set, in the same forms.
        inner: The optimiser of θ.
        outer: The optimiser of λ.
        test: A test set, or the true risk as a function ``(lam, theta)``. It is only measured.
        seed: Fixes all randomness, dropout included.
        record_every: Keep every so-many-th row of the history, and the last.
        replicas: Run this many independent copies at once. See also :class:`PerReplica`.
        inner_seed: ``"fresh"`` redraws the inner minibatches at each outer step. ``"fixed"``
            keeps one draw, so that θ̂ is one function of λ.
        method: A :class:`Method`, such as :class:`Truncated`, in place of the full unroll.
        warm_start: Start each inner run at the θ that the last one ended with, as a constant.
        resplit: Pool ``train`` and ``val``, and split them afresh at each outer step, into sets
            of the same sizes. They must come from one distribution, and λ must not belong to
            particular examples. A row's ``val_loss`` is then on that step's split: θ was not
            trained on those points, but λ was tuned on them, so it is no held-out score.
        keep_path: Keep the λ of each row as the run's ``path``, for :func:`cv` to choose from.

    Returns:
        The run. Row t of its history, for t = 0, ..., T, scores λ_t with the θ trained for it.

    Raises:
        Diverged: If the run turns non-finite (in every replica). Its ``run`` is the run so far.
        ValueError: If a derivative is wrong. Where :class:`Implicit` finds that out during the
            run, the error has the same attribute.
        KeyboardInterrupt: After Ctrl-C, with the same attribute.

    Example:
        >>> problem = Problem(
        ...     inner_loss=lambda lam, theta, batch: (theta - lam + batch[0]) ** 2 / 2,
        ...     outer_loss=lambda lam, theta, batch: (theta - batch[0]) ** 2 / 2,
        ...     theta0=torch.tensor(0.0),
        ...     lam0=torch.tensor(2.0),
        ... )
        >>> train, val = (torch.zeros(1),), (torch.ones(1),)
        >>> run = ud(problem, train, val, inner=SGD(3, lr=0.5), outer=SGD(20, lr=1.0))
        >>> round(float(run.theta), 4)
        1.0
    """
    require_outer(outer)
    method = method_of(method)
    sets = {"train": train, "val": val, "test": test}
    setup = engine.prepare(problem, sets, inner, seed, replicas, inner_seed, order=order_of(method))
    history = History(setup, outer.steps, record_every, with_grad_norm=True, with_path=keep_path)
    checks.check_problem(setup, resplit=resplit)
    states = ud_states(setup, outer, method, warm_start=warm_start, resplit=resplit)
    return record(states, history, count=outer.steps + 1, label="UD")
