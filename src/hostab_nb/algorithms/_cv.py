"""Random search, which the paper calls cross-validation (CV)."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal

import numpy as np
import torch

from .. import _checks as checks
from .. import _engine as engine
from .._basics import new_records
from .._engine import Candidates, History, Setup, State, select
from ..problem import SGD, Problem
from ._inner import trained
from ._run import Run, record


def cv_states(setup: Setup, candidates: Candidates) -> Iterator[State]:
    """CV. It yields the best (λ, θ̂(λ)) of the first t candidates, for t = 1, ..., T."""
    lam, theta = setup.lam0, setup.theta0
    least = np.full(setup.replicas, np.inf)
    lost = 0
    for group, lams in candidates.in_groups(setup):  # several λ at once, for speed
        thetas = trained(setup, lams, group)  # θ̂(λ): K inner steps from θ_0
        losses = setup.val_losses(lams, thetas, group[0], mean=True)  # R̂(λ); NaN if it diverged
        for i, t in enumerate(group):
            better, least = new_records(losses[i], least)
            if better.any():
                lanes = slice(i * setup.replicas, (i + 1) * setup.replicas)
                lam = select(better, [x[lanes] for x in lams], lam)
                theta = select(better, [x[lanes] for x in thetas], theta)
            lost += int((~np.isfinite(losses[i])).sum())
            alive = np.isfinite(least)
            yield State(t, lam, theta, alive, diverged=lost, val=setup.val, val_loss=least)
    if not np.isfinite(least).any():
        raise engine.no_candidate(setup, candidates.count)


@torch.inference_mode(False)
def cv(
    problem: Problem,
    train: Any,
    val: Any,
    *,
    inner: SGD,
    candidates: int | Iterable[Any],
    test: Any = None,
    seed: int = 0,
    record_every: int = 1,
    replicas: int | None = None,
    inner_seed: Literal["fresh", "fixed"] = "fresh",
) -> Run:
    """Tune λ by random search on a hold-out set, which the paper calls cross-validation (CV).

    Each of T candidates is trained for K inner steps, and the one with the least loss on the whole
    validation set is kept. A candidate is skipped and counted if it fails numerically: it turns
    non-finite, a matrix cannot be factorised, or a function is called outside its domain. Any other
    error of a loss reaches the caller.

    Args:
        problem: The bilevel problem. Candidates come from its ``sample_lam``, or else uniformly
            from its ``lam_bounds``.
        train: The training set: a tuple of tensors, arrays or pandas objects.
        val: The validation set, in the same forms.
        inner: The optimiser of θ.
        candidates: How many to draw, up to 10,000,000. Or up to 1,000,000 of your own: a list, a
            table with one in each row, or a dict of lists, whose every combination is tried.
            They must lie within any ``lam_bounds``.
        test: A test set, or the true risk as a function ``(lam, theta)``. It is only measured.
        seed: Fixes all randomness, dropout included.
        record_every: Keep every so-many-th row of the history, and the last.
        replicas: Run this many independent copies at once. See also :class:`PerReplica`.
        inner_seed: ``"fresh"`` redraws the inner minibatches for each candidate. ``"fixed"``
            keeps one draw, so that θ̂ is one function of λ.

    Returns:
        The run, with the very θ that was scored. Row t of its history, for t = 1, ..., T, is the
        best of the first t candidates, or NaN while none is finite. The first wins a tie.

    Raises:
        Diverged: If every candidate turns non-finite.
        KeyboardInterrupt: After Ctrl-C. Its ``run`` is the run so far.

    Example:
        >>> problem = Problem(
        ...     inner_loss=lambda lam, theta, batch: (theta - lam + batch[0]) ** 2 / 2,
        ...     outer_loss=lambda lam, theta, batch: (theta - batch[0]) ** 2 / 2,
        ...     theta0=torch.tensor(0.0),
        ...     lam0=torch.tensor(0.0),
        ... )
        >>> train, val = (torch.zeros(1),), (torch.ones(1),)
        >>> cv(problem, train, val, inner=SGD(3, lr=0.5), candidates=[0.0, 1.0, 2.0]).lam
        tensor(1.)
    """
    sets = {"train": train, "val": val, "test": test}
    setup = engine.prepare(problem, sets, inner, seed, replicas, inner_seed)
    source = engine.candidates_of(setup, candidates)
    history = History(setup, source.count, record_every)
    checks.check_problem(setup)
    return record(cv_states(setup, source), history, count=source.count, label="CV")
