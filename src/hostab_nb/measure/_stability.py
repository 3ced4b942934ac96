"""Twin runs: the same tuner, with the same randomness, on two neighbouring validation sets."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import pandas as pd
import torch

from .. import _checks as checks
from .._basics import progress, whole_number
from .._engine import Data, Setup, State, dataset, in_double, norms, prepare
from ..algorithms import Algorithm, Method
from ..problem import SGD, Adam, Problem


@torch.inference_mode(False)
def stability(
    problem: Problem,
    train: Any,
    val: Any,
    neighbour: Any,
    probes: Any,
    *,
    inner: SGD,
    outer: SGD | Adam | None = None,
    candidates: int | Sequence[Any] | None = None,
    replicas: int = 100,
    seed: int = 0,
    record_every: int = 1,
    inner_seed: Literal["fresh", "fixed"] = "fresh",
    method: Method | None = None,
    warm_start: bool = False,
) -> pd.DataFrame:
    r"""Estimate a lower bound on the stability β of UD or CV, by twin runs.

    .. math:: \max_{z \in \text{probes}} \big|\,\mathbb E_A[\ell(A(S), z) - \ell(A(S'), z)]\,\big|

    β is the supremum of this over all data and all probes, so one pair of sets can only show that
    β is large. The expectation is a mean over replicas, and the largest of several noisy means
    leans upwards: read it beside its standard error.

    Args:
        problem: The bilevel problem.
        train: The training set.
        val: The validation set S.
        neighbour: S': the same points in the same order, with at most one replaced.
        probes: The points z at which the twins are compared, in the form of a data set.
        inner: The optimiser of θ.
        outer: The optimiser of λ, to measure UD.
        candidates: As in :func:`cv`, to measure CV. Give this or ``outer``.
        replicas: How many pairs of twins. One is exact if the tuner draws nothing at random.
        seed: Fixes all randomness. Each twin is the run that ``ud`` or ``cv`` gives for it.
        record_every: Keep every so-many-th row, and the last.
        inner_seed: As in :func:`ud`.
        method: As in :func:`ud`.
        warm_start: As in :func:`ud`.

    Returns:
        For each ``step``, the ``stability`` above, its ``stderr`` (NaN for one pair), the
        index of the ``probe`` that attains it, the mean ``distance`` ‖λ - λ'‖ between twins, and
        how many pairs have ``diverged`` and are left out.

    Raises:
        Diverged: If every replica diverges on one of the two sets.

    Example:
        >>> import hostab_nb as hs
        >>> ex = hs.examples.cosine(eta=1.0)
        >>> val, neighbour = [1.0, 0.0], [-1.0, 0.0]
        >>> sets = [(torch.tensor(z).double(),) for z in (val, neighbour, [1.0])]
        >>> twins = stability(
        ...     ex.problem, ex.train, *sets, inner=SGD(1, lr=1.0), outer=SGD(1, lr=0.01), replicas=1
        ... )
        >>> twins.stability.round(6).tolist()  # Theorem 6 gives 2 α L² / m = 0.01
        [0.0, 0.01]
    """
    algorithm = Algorithm(outer, candidates, method, warm_start)
    every = whole_number("record_every", record_every, 1)
    sets = {"train": train, "val": val}
    setup = prepare(problem, sets, inner, seed, replicas, inner_seed, order=algorithm.order)
    twin = replace(setup, val=_like_val("neighbour", neighbour, setup, train))
    _require_neighbours(setup.val, twin.val)
    probe_set = _like_val("probes", probes, setup, train)

    states, steps = algorithm.states(setup)
    twin_states, _ = algorithm.states(twin)
    checks.check_problem(setup)
    rows = []
    for state, twin_state in progress(zip(states, twin_states, strict=True), len(steps), "twins"):
        if state.step % every == 0 or state.step == steps[-1]:
            rows.append(_compare(setup, state, twin_state, probe_set))
    return pd.DataFrame(rows)


def _compare(setup: Setup, a: State, b: State, probes: Data) -> dict[str, float]:
    """One row of the result."""
    alive = torch.from_numpy(a.alive & b.alive)
    pairs = int(alive.sum())
    loss_a = in_double(setup.losses(a.lam, a.theta, probes, a.step))
    loss_b = in_double(setup.losses(b.lam, b.theta, probes, b.step))
    change = (loss_a - loss_b)[alive]  # by pair and probe
    mean_change = change.mean(0).abs()
    probe = int(mean_change.argmax())
    distances = norms([x - y for x, y in zip(a.lam, b.lam, strict=True)])
    return {
        "step": a.step,
        "stability": float(mean_change[probe]),
        "stderr": float(change[:, probe].std()) / math.sqrt(pairs) if pairs > 1 else math.nan,
        "probe": probe,
        "distance": float(distances[alive].mean()),
        "diverged": setup.replicas - pairs,
    }


def _like_val(name: str, value: Any, setup: Setup, train: Any) -> Data:
    """A checked data set whose examples have the shapes of the validation set's."""
    data = dataset(name, value, setup.lam0[0], train).detached()
    got = [tuple(x.shape) for x in data.example()]
    wanted = [tuple(x.shape) for x in setup.val.example()]
    if got != wanted:
        raise ValueError(f"an example of {name} must be shaped as in val, {wanted}, but is {got}")
    if data.per_lane and len(data.tensors[0]) != setup.replicas:
        raise ValueError(f"{name} has {len(data.tensors[0])} replicas: give it {setup.replicas}")
    return data


def _require_neighbours(val: Data, neighbour: Data) -> None:
    remedy = "copy val and replace one point, keeping the order"
    if len(val) != len(neighbour):
        raise ValueError(f"neighbour has {len(neighbour)} points and val {len(val)}: {remedy}")
    differs = torch.zeros(1, len(val), dtype=torch.bool)  # by replica and point
    for x, y in zip(val.tensors, neighbour.tensors, strict=True):
        x = x if val.per_lane else x[None]
        y = y if neighbour.per_lane else y[None]
        unequal = (x != y).cpu()
        differs = differs | unequal.reshape(len(unequal), len(val), -1).any(2)
    changed = int(differs.sum(1).max())
    if changed > 1:
        raise ValueError(f"neighbour differs from val in {changed} points, not one: {remedy}")
