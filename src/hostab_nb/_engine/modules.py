"""What a loss does to the ``nn.Module`` objects that it calls, and how to undo it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook

from .tree import same_values

Slots: TypeAlias = dict[str, Any]  # a module's parameters, or its buffers, by name


def plain_buffers(module: nn.Module) -> list[Tensor]:
    """The module's own buffers that a loss could write to."""
    own = module.buffers(recurse=False)
    return [x for x in own if x.layout == torch.strided and not x.is_inference()]


@contextmanager
def buffers_restored() -> Iterator[None]:
    """Undo every update of a module's buffer."""
    saved: dict[int, tuple[Tensor, Tensor]] = {}  # by memory address: the buffer, and its values

    def save(module: nn.Module, args: Any) -> None:
        for x in plain_buffers(module):
            saved.setdefault(x.data_ptr(), (x, x.detach().clone()))

    try:
        with register_module_forward_pre_hook(save):
            yield
    finally:
        for buffer, values in saved.values():
            if not same_values(buffer, values):
                buffer.data.copy_(values)


@contextmanager
def buffers_frozen(leaf_numbers: dict[int, int], frozen: set[int]) -> Iterator[None]:
    """Add to ``frozen`` those leaves of θ that turn up as buffers. They are given by their id."""

    def freeze(module: nn.Module, args: Any) -> None:
        for layer in module.modules():
            for name, x in list(layer.named_buffers(recurse=False)):
                if id(x) in leaf_numbers:
                    frozen.add(leaf_numbers[id(x)])
                    setattr(layer, name, x.detach())

    with register_module_forward_pre_hook(freeze):
        yield


@dataclass(frozen=True)
class SharedLayer:
    """The parameters or the buffers of a layer that occurs twice in its model.

    When functional_call returns, it puts such a layer's own tensors back, and then overwrites them
    with θ. That would leave the user's model changed. No public name of torch reaches the
    originals in time, so this uses two private ones, and a test pins their behaviour.
    """

    slots: Slots
    originals: Slots

    def restore(self) -> None:
        self.slots.update(self.originals)


class _Recording(Slots):
    """Remembers the first tensor that is put in each slot."""

    def __init__(self, slots: Slots) -> None:
        super().__init__(slots)
        self.first: Slots = {}

    def __setitem__(self, key: str, value: Any) -> None:
        self.first.setdefault(key, value)
        super().__setitem__(key, value)


@contextmanager
def shared_layers_noted(found: list[SharedLayer]) -> Iterator[None]:
    """Add to ``found`` each layer that occurs twice, and restore it."""
    replaced: list[tuple[nn.Module, str, Slots]] = []

    def start_recording(module: nn.Module, args: Any) -> None:
        seen = set()
        for _, layer in module.named_modules(remove_duplicate=False):
            if id(layer) in seen and not isinstance(layer._parameters, _Recording):
                for kind in ("_parameters", "_buffers"):
                    slots = vars(layer)[kind]
                    replaced.append((layer, kind, slots))
                    vars(layer)[kind] = _Recording(slots)
            seen.add(id(layer))

    try:
        with register_module_forward_pre_hook(start_recording):
            yield
    finally:
        for layer, kind, slots in replaced:
            shared = SharedLayer(slots, originals=vars(layer)[kind].first)
            shared.restore()
            vars(layer)[kind] = slots
            found.append(shared)
