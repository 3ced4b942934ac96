"""Where CV's candidates come from: a list, the problem's sampler, or the uniform law on a box."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass
from functools import partial
from itertools import islice, product
from typing import Any

import pandas as pd
import torch

from .._basics import CANDIDATES, MOST_LISTED, MOST_STEPS, whole_number
from .._tables import in_order
from ..problem import PerReplica, Tree
from .sandbox import numpy_and_python_seeded, seeded, torch_seed
from .setup import Setup
from .space import Ends, other_lam
from .tree import Leaves, detach, flatten_like, repeated

_NUMBERS_AT_ONCE = 2**22  # how much of λ, θ and data the candidates of one group may hold
_LARGEST_GROUP = 256


@dataclass(frozen=True)
class Candidates:
    """``count`` candidates. ``draw(t)`` is number t, counted from 1, with one lane per replica."""

    count: int
    draw: Callable[[int], Leaves]

    def repeated(self, times: int) -> "Candidates":
        """The same candidates, for a setup that holds its replicas ``times`` over."""
        return Candidates(self.count, lambda t: repeated(self.draw(t), times))

    def in_groups(self, setup: Setup, done: int = 0) -> Iterator[tuple[range, Leaves]]:
        """Candidates to train at once: their numbers and their λ. ``done`` ended such a group."""
        size = _group_size(setup)
        for first in range(done + 1, self.count + 1, size):
            group = range(first, min(first + size, self.count + 1))
            yield group, _joined([self.draw(t) for t in group])


def _group_size(setup: Setup) -> int:
    if setup.inner_loss.is_random or setup.outer_loss.is_random:
        return 1  # a candidate's dropout must not depend on its neighbours
    in_val = len(setup.val) * sum(x.numel() for x in setup.val.example())
    per_candidate = (setup.lane_size + in_val) * setup.replicas
    return min(_LARGEST_GROUP, max(1, _NUMBERS_AT_ONCE // per_candidate))


def _joined(lams: list[Leaves]) -> Leaves:
    """The lanes of several λ, one after the other."""
    return [torch.cat(leaf) for leaf in zip(*lams, strict=True)]


def candidates_of(setup: Setup, candidates: Any) -> Candidates:
    """Read the argument ``candidates``."""
    if isinstance(candidates, Candidates):
        return candidates
    if isinstance(candidates, Iterable) and not _is_one_value(candidates):
        listed = _listed(candidates, setup.Lam.template)
        lams = [_listed_lam(setup, f"candidates[{i}]", lam) for i, lam in enumerate(listed)]
        return Candidates(len(lams), lambda t: lams[t - 1])
    count = whole_number("candidates", candidates, 1, MOST_STEPS)
    if setup.problem.sample_lam is not None:
        return Candidates(count, partial(_sampled, setup, setup.problem.sample_lam))
    box = setup.Lam.box
    if box is None or not all(end.isfinite().all() for ends in box for end in ends):
        raise ValueError(
            "cv has no way to draw candidates: give the problem finite lam_bounds or a "
            "sample_lam, or pass a list as candidates"
        )
    return Candidates(count, partial(_uniform, setup, box))


def _is_one_value(value: object) -> bool:
    return isinstance(value, str) or getattr(value, "ndim", 1) == 0


def _listed(candidates: Any, template: Tree) -> list[Any]:
    """The values of λ in a list, in the rows of a table, or in a dict of lists."""
    if isinstance(candidates, pd.DataFrame):
        if isinstance(template, pd.Series):
            candidates = in_order("candidates", candidates, template.index, 1)
        by_name = isinstance(template, Mapping)
        candidates = candidates.to_dict("records") if by_name else candidates.to_numpy()
    elif isinstance(candidates, Mapping):
        candidates = _every_combination(candidates)
    if not isinstance(candidates, Sized):
        candidates = list(islice(candidates, MOST_LISTED + 1))
    if whole_number("the number of candidates", len(candidates), 0, MOST_LISTED) == 0:
        raise ValueError("candidates is empty: give at least one")
    return list(candidates)


def _every_combination(grid: Mapping[Any, Any]) -> list[dict[Any, Any]]:
    if any(not isinstance(x, Sized) or _is_one_value(x) for x in grid.values()):
        raise TypeError("a dict of candidates needs a list of values for each key of lam0")
    whole_number("candidates", math.prod(map(len, grid.values())), 0, MOST_LISTED)
    return [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]


def _listed_lam(setup: Setup, name: str, lam: Tree) -> Leaves:
    leaves = detach(other_lam(name, lam, setup.lam0, setup.Lam.template, finite=False))
    lanes = len(leaves[0])
    if isinstance(lam, PerReplica) and lanes != setup.replicas:
        raise ValueError(f"{name} has {lanes} replicas: give the search replicas={lanes} too")
    if setup.Lam.excludes(leaves):
        raise ValueError(f"{name} lies outside lam_bounds: leave it out, or widen them")
    return [x.expand_as(like) for x, like in zip(leaves, setup.lam0, strict=True)]


def _generator(setup: Setup, t: int) -> torch.Generator:
    # On the CPU whatever the device, so that every device sees the same candidates.
    return torch.Generator().manual_seed(torch_seed(setup.seed, CANDIDATES, t))


def _uniform(setup: Setup, box: list[Ends], t: int) -> Leaves:
    rng = _generator(setup, t)
    shares = [torch.rand(x.shape, generator=rng, dtype=x.dtype).to(x) for x in setup.lam0]
    return [torch.lerp(*ends, share) for ends, share in zip(box, shares, strict=True)]


def _sampled(setup: Setup, sample: Callable[[torch.Generator], Tree], t: int) -> Leaves:
    name = "the result of sample_lam"

    def one_draw(rng: torch.Generator) -> list[Any]:
        leaves = flatten_like(setup.Lam.template, sample(rng), name)
        return [x.to(setup.device) if isinstance(x, torch.Tensor) else x for x in leaves]

    def checked(leaves: Any) -> Leaves:
        return detach(other_lam(name, leaves, setup.lam0, template=setup.lam0, finite=False))

    # A sampler that ignores its argument, as a module's initialiser does, is seeded too.
    with (
        seeded(setup.device, setup.seed, CANDIDATES, t, 0),
        numpy_and_python_seeded(torch_seed(setup.seed, CANDIDATES, t, 1)),
    ):
        if setup.replicas > 1:
            leaves = _all_at_once(partial(one_draw, _generator(setup, t)), setup.lam0[0])
            if leaves:
                return checked(PerReplica(leaves))
        rng = _generator(setup, t)
        return _joined([checked(one_draw(rng)) for _ in range(setup.replicas)])


def _all_at_once(draw: Callable[[], list[Any]], lanes: torch.Tensor) -> Leaves | None:
    """One draw for each lane by ``vmap``, if that can be done."""
    try:
        leaves: Leaves = torch.vmap(lambda _: draw(), randomness="different")(lanes)
    except Exception:  # a true fault recurs in the loop
        return None
    # vmap repeats, with stride 0, whatever was not drawn by torch.
    return leaves if all(leaf.stride(0) for leaf in leaves) else None
