"""Where the user's functions run: seeded by (seed, stream, step), and leaving no trace."""

import random
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from .modules import SharedLayer

_GLOBALS = threading.RLock()  # held by whichever thread has borrowed a global setting


@dataclass(frozen=True)
class Sandbox:
    """``with sandbox.at(stream, t):`` surrounds every call of a loss."""

    device: torch.device
    seed: int
    differentiate: bool  # whether anything is differentiated in λ
    shared_layers: list[SharedLayer] = field(default_factory=list)  # the survey finds them

    @contextmanager
    def at(self, stream: int, t: int) -> Iterator[None]:
        """Seed torch for one stream and step, and choose its plain kernels.

        Fused and compiled ones lack second derivatives, and under ``vmap`` even first ones.
        """
        with seeded(self.device, self.seed, stream, t), ExitStack() as stack:
            attention = torch.backends.mha
            stack.callback(attention.set_fastpath_enabled, attention.get_fastpath_enabled())
            attention.set_fastpath_enabled(False)
            stack.enter_context(sdpa_kernel(SDPBackend.MATH))
            if self.differentiate and self.device.type == "cuda":  # for cuDNN's RNNs
                stack.enter_context(torch.backends.cudnn.flags(enabled=False))
            if self.differentiate and "torch._dynamo" in sys.modules:
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            for layer in self.shared_layers:
                stack.callback(layer.restore)
            yield


def torch_seed(seed: int, *key: int) -> int:
    """A seed for torch, for one stream and step."""
    return int(np.random.SeedSequence(seed, spawn_key=key).generate_state(1)[0])


def _torch_generators(device: torch.device) -> list[torch.Generator]:
    """The global generators that a loss on ``device`` draws from, as dropout does."""
    if device.type == "cuda":
        return [torch.default_generator, torch.cuda.default_generators[device.index or 0]]
    return [torch.default_generator]


class TorchState:
    """The state of torch's global generators at one moment."""

    def __init__(self, device: torch.device) -> None:
        self.saved = [(each, each.get_state()) for each in _torch_generators(device)]

    def has_changed(self) -> bool:
        return any(not each.get_state().equal(state) for each, state in self.saved)

    def restore(self) -> None:
        for each, state in self.saved:
            each.set_state(state)


@contextmanager
def seeded(device: torch.device, seed: int, *key: int) -> Iterator[None]:
    """Seed torch's global generators, and put them back afterwards."""
    with _GLOBALS:
        before = TorchState(device)
        try:
            for each in _torch_generators(device):
                each.manual_seed(torch_seed(seed, *key))
            yield
        finally:
            before.restore()


def numpy_and_python_states() -> tuple[Any, Any]:
    """The states of NumPy's global generator, which scipy.stats uses, and of Python's."""
    return np.random.get_state(legacy=False), random.getstate()


@contextmanager
def numpy_and_python_seeded(seed: int) -> Iterator[None]:
    """`seeded` for those two generators. It is slow, so a loss gets it only if it needs it."""
    numpy_state, python_state = numpy_and_python_states()
    try:
        np.random.seed(seed)
        random.seed(seed)
        yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)
