"""Users hold λ and θ as tensors, lists or dicts; the algorithms hold them as flat lists.

Inside the package every leaf has a leading *lane* axis. A lane is one independent copy of the
computation: a replica, or one CV candidate of one replica.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import torch
from torch import Tensor

from .._basics import Floats, Mask
from ..problem import Tree

Leaves: TypeAlias = list[Tensor]


def flatten(tree: Tree) -> list[Any]:
    """The leaves of ``tree``, in order."""
    if isinstance(tree, Mapping):
        tree = list(tree.values())
    if isinstance(tree, list | tuple):
        return [leaf for branch in tree for leaf in flatten(branch)]
    return [tree]


def flatten_like(template: Tree, tree: Tree, name: str) -> list[Any]:
    """The leaves of ``tree`` in the order of ``template``, whose structure it must have."""
    if isinstance(template, Mapping):
        if not isinstance(tree, Mapping) or set(tree) != set(template):
            raise ValueError(f"{name} must be a dict with the keys {list(template)}")
        pairs = [(template[key], tree[key]) for key in template]
    elif isinstance(template, list | tuple):
        if not isinstance(tree, list | tuple) or len(tree) != len(template):
            raise ValueError(f"{name} must be a list of {len(template)} tensors")
        pairs = list(zip(template, tree, strict=True))
    else:
        return [tree]
    return [leaf for pair in pairs for leaf in flatten_like(*pair, name)]


def unflatten(template: Tree, leaves: Iterable[Tensor]) -> Tree:
    """``leaves`` in the structure of ``template``."""
    return _fill(template, iter(leaves))


def _fill(template: Tree, leaves: Iterator[Tensor]) -> Tree:
    if isinstance(template, Tensor):
        return next(leaves)
    if isinstance(template, Mapping):
        return {key: _fill(branch, leaves) for key, branch in template.items()}
    if isinstance(template, list | tuple):
        branches = [_fill(branch, leaves) for branch in template]
        return getattr(template, "_make", type(template))(branches)  # _make: a named tuple
    return next(leaves)


def detach(leaves: Leaves) -> Leaves:
    """The same values with no graph."""
    return [leaf.detach() for leaf in leaves]


def tracked(leaves: Leaves) -> Leaves:
    """The same values as fresh inputs of a graph."""
    return [leaf.detach().requires_grad_() for leaf in leaves]


def gradient_reaches(results: list[Any], sources: list[Any]) -> list[bool]:
    """For each of ``sources``, whether autograd knows that one of ``results`` depends on it."""

    def node(x: Any) -> Any:
        live = isinstance(x, Tensor) and x.requires_grad
        return torch.autograd.graph.get_gradient_edge(x).node if live else None

    seen, waiting = set(), [node(x) for x in results]
    while waiting:
        each = waiting.pop()
        if each is not None and each not in seen:
            seen.add(each)
            waiting += [earlier for earlier, _ in each.next_functions]
    return [node(x) in seen for x in sources]


def squeezed(leaves: Leaves) -> Leaves:
    """The leaves of a single lane, without their lane axis."""
    return [leaf.squeeze(0) for leaf in leaves]


def repeated(leaves: Leaves, times: int) -> Leaves:
    """All the lanes, ``times`` over."""
    return leaves if times == 1 else [torch.cat([leaf] * times) for leaf in leaves]


def dot(a: Leaves, b: Leaves) -> Tensor:
    """The inner product in each lane."""
    by_leaf = [(x * y).reshape(len(x), -1).sum(1) for x, y in zip(a, b, strict=True)]
    return torch.stack(by_leaf).sum(0)


def as_rows(leaves: Leaves) -> Tensor:
    """One row for each lane, with all of its numbers."""
    lanes = len(leaves[0])
    return torch.cat([leaf.reshape(lanes, -1) for leaf in leaves], 1)


def from_rows(rows: Tensor, like: Leaves) -> Leaves:
    """The way back from `as_rows`."""
    parts = rows.split_with_sizes([leaf[0].numel() for leaf in like], 1)
    return [part.reshape(leaf.shape) for part, leaf in zip(parts, like, strict=True)]


def _by_lane(values: Tensor, leaf: Tensor) -> Tensor:
    """One value for each lane, shaped to broadcast against ``leaf``."""
    return values.reshape(-1, *[1] * (leaf.ndim - 1))


def scaled(factors: Tensor, leaves: Leaves) -> Leaves:
    """Each lane times its factor."""
    factors = factors.to(leaves[0].dtype).to(leaves[0].device)
    return [_by_lane(factors, leaf) * leaf for leaf in leaves]


def in_double(x: Tensor) -> Tensor:
    """Values in float64, and so on the CPU: not every device has that type."""
    return x.detach().cpu().double()


def as_floats(x: Tensor) -> Floats:
    """The same for NumPy."""
    return in_double(x).numpy()


def norms(leaves: Leaves) -> Tensor:
    """The Euclidean norm of each lane, in float64."""
    wide = [in_double(leaf) for leaf in leaves]
    return dot(wide, wide).sqrt()


def finite(leaves: Leaves) -> Mask:
    """Whether each lane is free of NaN and inf."""
    # 0 * x is NaN exactly where x is not finite, and a sum is far cheaper than isfinite().all().
    zeros = as_rows(detach(leaves)).mul_(0)
    return (zeros.sum(1) == 0).cpu().numpy()


def same_values(a: Tensor, b: Tensor) -> bool:
    """Whether every entry is equal, or NaN in both."""
    return a.equal(b) or a.allclose(b, rtol=0, atol=0, equal_nan=True)


def select(lanes: Mask, chosen: Leaves, others: Leaves) -> Leaves:
    """``chosen`` in the lanes that are marked, ``others`` in the rest."""
    marked = torch.as_tensor(lanes, device=chosen[0].device)
    return [torch.where(_by_lane(marked, a), a, b) for a, b in zip(chosen, others, strict=True)]


def or_nan(lanes: Mask, leaves: Leaves) -> Leaves:
    """``leaves`` in the lanes that are marked, NaN in the rest."""
    return select(lanes, leaves, [torch.full_like(leaf, torch.nan) for leaf in leaves])


def gradient(losses: Tensor, x: Leaves, create_graph: bool = False, fill: bool = True) -> Leaves:
    """Each lane's gradient of its mean loss. Lanes share nothing, so one sum serves them all.

    A leaf that the losses do not use gets zeros, or None if not ``fill``.
    """
    if not losses.requires_grad:
        return [torch.zeros_like(leaf) for leaf in x]
    weights = torch.full_like(losses, 1 / losses.shape[-1])
    grad = torch.autograd.grad(
        losses, x, weights, create_graph=create_graph, allow_unused=True, materialize_grads=fill
    )
    return list(grad)


def products(grad: Leaves, x: Leaves, v: Leaves) -> Leaves:
    """The gradient in ``x`` of ⟨grad, v⟩: a second derivative times ``v``. It keeps the graph."""
    varying = [(g, w) for g, w in zip(grad, v, strict=True) if g.requires_grad]
    if not varying:  # the function is linear
        return [torch.zeros_like(leaf) for leaf in x]
    outputs, weights = zip(*varying, strict=True)
    return list(torch.autograd.grad(outputs, x, weights, retain_graph=True, materialize_grads=True))
