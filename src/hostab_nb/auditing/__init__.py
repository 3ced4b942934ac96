"""Audits of other people's tuners, and the report. Nothing here imports torch.

Each audit reads its input once, into a frozen record: `Trials` or `Tuner`. `_folds` splits the
points, the audit gives each fold's `Scores`, and `summarise` makes an `Audit` of them.
"""

from ._audit_trials import audit_trials
from ._audit_tuner import audit_tuner
from ._folds import Split, splits_without_leaks, units_of
from ._report import Audit
from ._selection import Block, Scores, best_so_far
from ._summary import summarise

__all__ = [
    "Audit", "Block", "Scores", "Split", "audit_trials", "audit_tuner", "best_so_far",
    "splits_without_leaks", "summarise", "units_of",
]  # fmt: skip
