"""Λ and Θ: the caller's parameters and bounds, checked and copied into leaves of one dtype."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import Tensor

from .._tables import as_array, in_order
from ..problem import Tree
from .data import as_tensor, unwrap
from .tree import Leaves, flatten, flatten_like, unflatten


class Ends(NamedTuple):
    """The bounds of one leaf, without a lane axis."""

    low: Tensor
    high: Tensor


@dataclass(frozen=True)
class Space:
    """Λ or Θ: the structure in which the user holds a point, its bounds, and what may move."""

    template: Tree
    box: list[Ends] | None
    is_parameter: list[bool]  # for each leaf, whether it is an nn.Parameter
    frozen: set[int]  # leaves that are constants. The survey adds any buffers.

    def tree(self, leaves: Leaves) -> Tree:
        """``leaves`` as a loss is given them."""
        if self.frozen:
            leaves = [x.detach() if i in self.frozen else x for i, x in enumerate(leaves)]
        return unflatten(self.template, leaves)

    def excludes(self, leaves: Leaves) -> bool:
        """Whether some lane lies outside the box, by more than a rounding error."""
        for leaf, (low, high) in zip(leaves, self.box or [], strict=False):
            rounding = 4 * torch.finfo(leaf.dtype).eps
            below = leaf < low - rounding * low.abs()
            above = leaf > high + rounding * high.abs()
            if (below | above).any():
                return True
        return False


def working_type(theta0: Tree, lam0: Tree) -> Tensor:
    """An empty tensor with the problem's dtype and device."""
    leaves = flatten([unwrap(theta0)[0], unwrap(lam0)[0]])
    floats = [x for x in leaves if isinstance(x, Tensor) and x.is_floating_point()]
    if not floats:
        return torch.empty(0, dtype=torch.float64)
    if floats[0].element_size() < 4:
        raise ValueError(
            f"in {floats[0].dtype}, small steps and weight decay are rounded away: convert the "
            "parameters and the data with .to(torch.float32)"
        )
    return floats[0].new_empty(0)


def _in_template_order(name: str, tree: Tree, template: Tree) -> list[Any]:
    """The leaves of ``tree``, with their keys and any pandas labels in the template's order."""
    leaves = []
    for leaf, like in zip(flatten_like(template, tree, name), flatten(template), strict=True):
        if isinstance(leaf, pd.Series | pd.DataFrame):
            if isinstance(like, pd.Series | pd.DataFrame):
                leaf = in_order(name, leaf, like.index, 0)
            if isinstance(like, pd.DataFrame):
                leaf = in_order(name, leaf, like.columns, 1)
            leaf = as_array(name, leaf).copy()
        leaves.append(leaf)
    return leaves


def parameters(
    name: str, value: Any, like: Tensor, template: Tree = None, finite: bool = True
) -> Leaves:
    """The leaves of λ or θ, with a lane axis: of length 1 unless they are per replica."""
    tree, per_replica = unwrap(value)
    given = flatten(tree) if template is None else _in_template_order(name, tree, template)
    leaves = []
    for leaf in given:
        tensor = as_tensor(name, leaf, like, finite).to(like.dtype)
        if isinstance(leaf, Tensor) and not leaf.is_floating_point():
            raise ValueError(
                f"{name} has dtype {leaf.dtype}: convert it with .to({like.dtype}), or for a "
                "module give dict(model.named_parameters()) and not its state_dict()"
            )
        if per_replica and (tensor.ndim == 0 or len(tensor) == 0):
            raise ValueError(f"{name} is PerReplica, so each tensor needs a leading replica axis")
        leaves.append(tensor if per_replica else tensor[None])
    if not any(leaf.numel() for leaf in leaves):
        raise ValueError(f"{name} is empty: it needs at least one number")
    if len({len(leaf) for leaf in leaves}) > 1:
        raise ValueError(f"the tensors of {name} disagree on the number of replicas")
    return leaves


def other_lam(name: str, value: Any, lam0: Leaves, template: Tree, finite: bool = True) -> Leaves:
    """The leaves of a λ that must have the structure and the shapes of ``lam0``."""
    leaves = parameters(name, value, lam0[0], template, finite)
    got = [tuple(leaf.shape[1:]) for leaf in leaves]
    wanted = [tuple(leaf.shape[1:]) for leaf in lam0]
    # A number and a vector of one number stand for each other.
    if [shape or (1,) for shape in got] != [shape or (1,) for shape in wanted]:
        raise ValueError(f"{name} must be shaped like lam0, {wanted}, but is {got}")
    return [leaf.reshape(len(leaf), *shape) for leaf, shape in zip(leaves, wanted, strict=True)]


def space_of(bounds_name: str, bounds: Any, start: Tree, leaves: Leaves) -> Space:
    """Λ or Θ, from the user's bounds and start. ``leaves`` are those of the start."""
    template, _ = unwrap(start)
    given = flatten(template)
    is_parameter = [isinstance(x, torch.nn.Parameter) for x in given]
    frozen = {i for i, x in enumerate(given) if is_parameter[i] and not x.requires_grad}
    if len(frozen) == len(given):  # the model was frozen as a whole, to keep autograd off it
        frozen = set()
    if bounds is None:
        return Space(template, None, is_parameter, frozen)
    lows, highs = (_one_end(bounds_name, end, template, leaves) for end in bounds)
    box = [Ends(low, high) for low, high in zip(lows, highs, strict=True)]
    if not all((low <= high).all() for low, high in box):
        raise ValueError(f"{bounds_name} = (low, high) needs low <= high in every entry")
    return Space(template, box, is_parameter, frozen)


def _one_end(name: str, end: Any, template: Tree, leaves: Leaves) -> list[Tensor]:
    """The lower or the upper bound of each leaf."""
    if not isinstance(end, dict | list | tuple):  # one bound for all leaves
        end = unflatten(template, [end] * len(leaves))
    tensors = []
    for value, leaf in zip(_in_template_order(name, end, template), leaves, strict=True):
        try:
            tensor = torch.as_tensor(value, dtype=leaf.dtype, device=leaf.device)
            tensor = tensor.expand(leaf.shape[1:])
        except (RuntimeError, TypeError, ValueError):
            raise ValueError(f"{name} must hold numbers, or be shaped like its target") from None
        # A copy, since autograd refuses a tensor that was made under inference_mode.
        tensors.append(tensor.detach().clone())
    return tensors
