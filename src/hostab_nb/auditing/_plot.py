"""The picture of an audit's table."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from ._intervals import Range

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Names:
    value: str  # "loss" or "score"
    own: str  # the tuner's own figure
    step: str
    has_start: bool


def draw_steps(
    ax: "Axes", table: pd.DataFrame, names: Names, value_range: Range, color: str
) -> None:
    step, held = table.step, table.heldout_loss
    margin = table.margin if names.has_start else table.heldout_margin
    band = "margin for a verdict" if names.has_start else "95% margin"
    low, high = (held - margin).clip(*value_range), (held + margin).clip(*value_range)
    own_marker = "o" if table.val_loss.count() == 1 else None  # or one point would be invisible
    ax.plot(step, held, color=color, label=f"held-out {names.value}")
    ax.fill_between(step, low, high, color=color, alpha=0.18, linewidth=0, label=band)
    ax.plot(step, table.val_loss, "--", color=color, marker=own_marker, label=names.own)
    if names.has_start:
        ax.plot(step, held - table.change, ":", color="0.3", label="untuned start")
    if table.diverged.iloc[-1]:
        first = step[table.diverged > 0].iloc[0]
        ax.axvspan(first, step.iloc[-1], color="0.5", alpha=0.15, label="folds diverged")
    ax.set(xlabel=f"{names.step}s", ylabel=names.value)
    ax.legend()


def draw_last_step(
    ax: "Axes", table: pd.DataFrame, names: Names, interval: Range, color: str
) -> None:
    last = table.iloc[-1]
    labels = [names.own, f"held-out {names.value}"]
    ax.plot([0], [last.val_loss], "o", color=color, fillstyle="none", label=f"_{labels[0]}")
    ax.plot([1], [last.heldout_loss], "o", color=color, label=f"_{labels[1]}")
    ax.plot([1, 1], interval, "_-", color=color, label="95% interval")
    if names.has_start:
        labels.append("untuned start")
        ax.plot([2], [last.heldout_loss - last.change], "s", color="0.3", label="_untuned start")
    ax.set_xticks(range(len(labels)), labels)
    ax.set(xlim=(-0.5, len(labels) - 0.5), ylabel=names.value)
    ax.legend(title="folds diverged" if last.diverged else None)
