"""Calling a loss in float64, whatever type it was written for."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_NARROW = {torch.float32, torch.float16, torch.bfloat16}
_NARROWING_CASTS = {Tensor.float, Tensor.half, Tensor.bfloat16}


def widened(x: Any) -> Any:
    """A tensor, a dtype, or a list of them, with float64 for each narrower float type."""
    if isinstance(x, Tensor):
        return x.double() if x.dtype in _NARROW else x
    if type(x) in (list, tuple):
        return type(x)(map(widened, x))
    return torch.float64 if isinstance(x, torch.dtype) and x in _NARROW else x


class InFloat64(TorchFunctionMode):
    """Computes in float64, also with the tensors that a loss holds or makes for itself."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func in _NARROWING_CASTS:
            func = Tensor.double
        if kwargs:
            kwargs = {name: widened(value) for name, value in kwargs.items()}
        return widened(func(*map(widened, args), **kwargs or {}))
