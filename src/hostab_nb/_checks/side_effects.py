"""A loss must change nothing that outlives its call."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.overrides import TorchFunctionMode

from .._engine import Data, Leaves, Setup, Trial, plain_buffers, same_values


class _Watch:
    """Tells whether a tensor has been written to."""

    def __init__(self, name: str, tensor: Tensor) -> None:
        self.name = name
        self.tensor = tensor
        self.values = tensor.detach().clone()
        self.factor = torch.ones((), device=tensor.device, requires_grad=True)
        with torch.enable_grad():
            self.product = (self.factor * tensor.detach()).sum().real

    def has_changed(self) -> bool:
        # Autograd notices a write that stores the same values, but not every kernel tells it.
        try:
            torch.autograd.grad(self.product, self.factor)
        except RuntimeError:
            return True
        return not same_values(self.tensor, self.values)


class _DataAsDetach(TorchFunctionMode):
    """Lets autograd notice a write through ``.data``, which is made to escape it."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        data: Any = Tensor.data
        if func == data.__get__:
            return args[0].detach()
        if func == data.__set__:
            torch.autograd.graph.increment_version(args[0])
        return func(*args, **(kwargs or {}))


def refuse_side_effects(setup: Setup, trial: Trial) -> None:
    """Refuse a loss that writes to its arguments, or to a module's buffers."""
    lam, theta, batch = trial.arguments(setup)
    arguments = {"lam": lam, "theta": theta, "its batch": list(batch.tensors)}
    watches = [_Watch(name, x) for name, tensors in arguments.items() for x in tensors]
    updated = _buffers_updated(setup, trial, lam, theta, batch)
    if updated:  # harmless if they were copies, made for the one call
        again = _buffers_updated(setup, trial, lam, theta, batch)
        modules = sorted({updated[address].name for address in updated.keys() & again.keys()})
        if modules:
            raise ValueError(
                f"{trial.name} updates the buffers of {', '.join(modules)}, so one inner run would "
                "leak into the next. Call model.eval(), or build BatchNorm with "
                "track_running_stats=False, or use LayerNorm or GroupNorm."
            )
    for watch in watches:
        if watch.has_changed():
            raise ValueError(
                f"{trial.name} changes {watch.name} in place, which would carry over to the next "
                "call: clone it first, or drop inplace=True. To clip theta, give theta_bounds"
            )


def _buffers_updated(
    setup: Setup, trial: Trial, lam: Leaves, theta: Leaves, batch: Data
) -> dict[int, _Watch]:
    """Call the loss, and return the buffers that it wrote to, by their memory address."""
    watches: dict[int, _Watch] = {}  # holding a buffer keeps its address from being reused

    def watch(module: nn.Module, args: Any) -> None:
        for x in plain_buffers(module):
            if x.data_ptr() not in watches:
                watches[x.data_ptr()] = _Watch(type(module).__name__, x)

    with trial.harmless(setup):
        with register_module_forward_pre_hook(watch), _DataAsDetach():
            trial.loss.single(lam, theta, batch)
        return {address: each for address, each in watches.items() if each.has_changed()}
