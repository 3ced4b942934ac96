"""What an audit found: its numbers and its picture. The words are in `_wording`."""

import math
import textwrap
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from ._wording import findings, step_name, value_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """The result of an audit. Print it, or end a cell with it, for the findings in words.

    Attributes:
        interval: An approximate 95% interval around :attr:`estimate`, within the range of the
            values where that is known. If the held-out values show no spread, and are not zeros
            and ones, it is that whole range. It covers less with heavy tails.
        guarantee: With 95% probability the kept trial is no worse than this. It is proved, for
            trials that were fixed in advance and for independent examples or groups. It is None
            unless :func:`audit_trials` had a value for each example, in a known range.
        winner: The kept trial: its parameters, its label or its position. None if the audit did
            not see the tuner's choice on all the data.
        rivals: A Series of each trial's share of the resamples that it won, the largest first.
            Trials that won none are left out. None if the audit cannot name the trials.
        enough: The first step whose held-out loss is within one standard error of the best step's,
            the two being compared on the same points. None if the trials have no order.
        table: One row per ``step``. ``val_loss`` is the tuner's own figure, ``heldout_loss`` the
            loss on points that were not tuned on, and ``optimism`` the second minus the first.
            ``change`` is the held-out loss minus that of the untuned start on the same points,
            with its ``change_stderr`` and the ``margin`` that it must pass for a verdict.
            ``diverged`` counts the folds that are left out of the row, and ``heldout_margin`` is
            the 95% margin that :attr:`interval` starts from. Where higher is better, the losses
            are scores, and ``optimism`` is still positive if the tuner is flattered.
        tuner: ``"UD"``, ``"CV"``, ``"the search"`` or ``"your tuner"``.
        m: The number of validation points.
        points: What ``m`` counts, such as the ``"folds"`` of a search.
        folds: The number of folds.
        tuning_size: How many points each fold's run was tuned on, on average.
        optimisms: The last step's optimism in each repeat. The table has their mean.
        higher_is_better: Whether the table holds scores.
        has_start: Whether an untuned start was given. If not, ``change`` is from the first row.
        has_claim: Whether the tuner's own figure is known. If not, ``val_loss`` is the loss on the
            points that were tuned on, which for a refitted model is its training loss.
        failed: How many trials of :func:`audit_trials` were skipped.
    """

    table: pd.DataFrame
    tuner: str
    m: int
    folds: int
    tuning_size: int
    optimisms: tuple[float, ...] = ()
    higher_is_better: bool = False
    has_start: bool = True
    has_claim: bool = True
    failed: int = 0
    points: str = "validation points"
    interval: tuple[float, float] = (math.nan, math.nan)
    enough: int | None = None
    guarantee: float | None = None
    winner: Any = None
    rivals: "pd.Series[float] | None" = None

    def _last(self, column: str) -> float:
        """NaN if a fold diverged, since the survivors would flatter the tuner."""
        values = self.table.to_numpy()[-1]
        last = dict(zip(self.table.columns, values, strict=True))
        return math.nan if last["diverged"] else float(last[column])

    @property
    def estimate(self) -> float:
        """What this way of tuning gives on new data: the last held-out loss.

        It is free of the winner's luck, but not of the luck of the sample.
        """
        return self._last("heldout_loss")

    @property
    def optimism(self) -> float:
        """By how much the tuner's own figure flatters it."""
        return self._last("optimism")

    @property
    def verdict(self) -> Literal["helped", "hurt", "cannot be told"]:
        """What tuning did by the last step. There is none without a start or an estimate."""
        change = self._last("change")
        if not self.has_start or not abs(change) > self._last("margin"):
            return "cannot be told"
        return "helped" if (change > 0) == self.higher_is_better else "hurt"

    @property
    def doubt(self) -> str:
        """Why the estimate is NaN, if it is. Otherwise this is empty."""
        lost = int(self.table.diverged.iloc[-1])
        return f"{lost} of {self.folds} folds diverged, so there is no estimate." if lost else ""

    def plot(self, ax: "Axes | None" = None, *, color: str = "C0") -> "Axes":
        """Draw both losses against the step. The verdict is whether the band clears the start.

        Args:
            ax: Where to draw. The default is a new figure.
            color: The colour of both curves.
        """
        import matplotlib.pyplot as plt

        ax = ax or plt.subplots()[1]
        table = self.table
        step, held = table.step, table.heldout_loss
        loss = value_name(self)
        margin = table.margin if self.has_start else table.heldout_margin
        own_label = f"validation {loss}" if self.has_claim else f"{loss} on the points tuned on"
        marker = "o" if len(table) == 1 else None  # a line through one point is invisible
        own_marker = "o" if table.val_loss.count() == 1 else None
        ax.plot(step, held, color=color, marker=marker, label=f"held-out {loss} ± margin")
        ax.fill_between(step, held - margin, held + margin, color=color, alpha=0.18, linewidth=0)
        ax.plot(step, table.val_loss, "--", color=color, marker=own_marker, label=own_label)
        if marker:
            ax.vlines(step, held - margin, held + margin, color=color)
        if self.has_start:
            ax.plot(step, held - table.change, ":", c="0.3", marker=marker, label="untuned start")
        if self.doubt:
            first = step[table.diverged > 0].iloc[0]
            ax.axvspan(first, step.iloc[-1], color="0.5", alpha=0.15, label="folds diverged")
        ax.set(xlabel=f"{step_name(self)}s", ylabel=loss)
        ax.legend()
        return ax

    def __repr__(self) -> str:
        paragraphs = (f"{each.headline} {each.evidence}" for each in findings(self))
        return "\n\n".join(textwrap.fill(text, 88, break_on_hyphens=False) for text in paragraphs)

    def _repr_markdown_(self) -> str:
        return "\n>\n".join(f"> **{each.headline}** {each.evidence}" for each in findings(self))
