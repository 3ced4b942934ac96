"""The one door into a run: the caller's arguments are read into a `Setup`."""

from dataclasses import replace
from typing import Any

import torch
from torch.autograd import forward_ad

from .._basics import MOST_LISTED, whole_number
from ..problem import SGD, PerReplica, Problem, Tree, require_inner
from .data import Data, dataset, unwrap
from .lanes import lane_loss, lane_risk
from .sandbox import Sandbox
from .setup import Setup, fast_unroll_for
from .space import other_lam, parameters, space_of, working_type
from .survey import survey
from .tree import Leaves, detach, flatten, gradient_reaches


def prepare(
    problem: Problem,
    sets: dict[str, Any],
    inner: SGD,
    seed: int,
    replicas: int | None = None,
    inner_seed: str = "fresh",
    *,
    lam: Tree = None,
    order: int = 0,
) -> Setup:
    """Copy the arguments into lanes, and learn how the losses must be called.

    Args:
        sets: The training set, then any validation set and any ``test``, by their names.
        lam: Stands in for the problem's ``lam0``.
        order: How the run differentiates in λ. 0 is not at all, as in a search; 1 is in the outer
            loss alone; 2 is also through training, which takes second derivatives.
    """
    _require_supported(problem, inner, inner_seed)

    like = working_type(problem.theta0, problem.lam0)
    theta0 = parameters("theta0", problem.theta0, like)
    lam0 = detach(parameters("lam0", problem.lam0, like))
    Lam = space_of("lam_bounds", problem.lam_bounds, problem.lam0, lam0)
    Theta = space_of("theta_bounds", problem.theta_bounds, problem.theta0, theta0)
    lam_name, given_lam = "lam0", problem.lam0
    if lam is not None:
        lam_name, given_lam = "lam", lam
        lam0 = other_lam("lam", lam, lam0, Lam.template)

    test = sets.get("test")
    if test is None or callable(test):
        sets = {name: each for name, each in sets.items() if name != "test"}
    data = {name: dataset(name, each, like, sets["train"]) for name, each in sets.items()}

    # Only `unroll`, which has no validation set, hands a graph back to the caller.
    only_trains = len(sets) == 1
    returns_graph = only_trains and any(x.requires_grad for x in lam0)
    if returns_graph:
        order = 2
    made_from_lam = _made_from(given_lam, problem, theta0, data) if order else set()
    keeps_graph = made_from_lam & {"train", "theta0"} if returns_graph else set()
    if "theta0" not in keeps_graph:
        theta0 = detach(theta0)
    data = {name: each if name in keeps_graph else each.detached() for name, each in data.items()}

    counts = {name: len(each.tensors[0]) for name, each in data.items() if each.per_lane}
    if isinstance(problem.theta0, PerReplica):
        counts["theta0"] = len(theta0[0])
    if isinstance(given_lam, PerReplica):
        counts[lam_name] = len(lam0[0])
    lanes = _agreed_replicas(counts, replicas)

    train, *held_out = data.values()
    setup = Setup(
        problem=problem,
        inner_loss=lane_loss("inner_loss", problem.inner_loss, Lam, Theta, like.dtype),
        train=train,
        Theta=Theta,
        theta0=[x.expand(lanes, *x.shape[1:]) for x in theta0],
        inner=inner,
        outer_loss=lane_loss("outer_loss", problem.outer_loss, Lam, Theta, like.dtype),
        val=train if only_trains else held_out[0],
        Lam=Lam,
        lam0=[x.expand(lanes, *x.shape[1:]) for x in lam0],
        test=lane_risk(test, Lam, Theta) if callable(test) else data.get("test"),
        sandbox=Sandbox(like.device, whole_number("seed", seed, 0), differentiate=order > 0),
        replicated=bool(counts) or replicas is not None,
        fixed_draw=inner_seed == "fixed",
        order=order,
        cut_off_from_lam=sorted(made_from_lam - keeps_graph),
        fast_unroll=None,
    )
    survey(setup)
    is_search = not only_trains and order == 0
    setup.inner_loss.skips_failures = is_search
    setup.outer_loss.skips_failures = is_search
    return replace(setup, fast_unroll=fast_unroll_for(setup))


def _require_supported(problem: Problem, inner: SGD, inner_seed: str) -> None:
    if not isinstance(problem, Problem):
        raise TypeError(f"problem must be a Problem, not {type(problem).__name__}")
    require_inner(inner)
    if inner_seed not in ("fresh", "fixed"):
        raise ValueError(f"inner_seed must be 'fresh' or 'fixed', not {inner_seed!r}")
    anything = torch.empty(0)
    primal, _ = forward_ad.unpack_dual(anything)  # type: ignore[no-untyped-call]
    in_forward_mode = primal is not anything  # but a view of it
    if in_forward_mode:  # the copies would drop the tangents, and so give zero
        raise ValueError(
            "forward-mode differentiation (jvp, jacfwd, dual tensors) cannot pass through a run: "
            "use reverse mode, as in torch.autograd.grad or torch.autograd.functional.jvp"
        )


def _made_from(lam: Tree, problem: Problem, theta0: Leaves, data: dict[str, Data]) -> set[str]:
    """The arguments that the caller has computed from λ. As λ moves on, they would not."""
    arguments = {name: list(each.tensors) for name, each in data.items()}
    arguments["theta0"] = theta0
    arguments["theta_bounds"] = flatten(problem.theta_bounds)
    sources = flatten(unwrap(lam)[0])
    return {name for name, x in arguments.items() if any(gradient_reaches(x, sources))}


def _agreed_replicas(counts: dict[str, int], replicas: int | None) -> int:
    """``counts`` has the number of replicas of each argument that is a `PerReplica`."""
    if replicas is not None:
        counts = counts | {"replicas": whole_number("replicas", replicas, 1, MOST_LISTED)}
    if len(set(counts.values())) > 1:
        raise ValueError(f"the arguments disagree on the number of replicas: {counts}")
    return max(counts.values(), default=1)
