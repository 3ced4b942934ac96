"""Measuring UD and CV: their stability, their constants, and how far they overfit."""

from ._audit import audit
from ._constants import sampled_constants
from ._stability import stability

__all__ = ["audit", "sampled_constants", "stability"]
