"""The figures of appendix G, drawn from a table of results."""

import math
import textwrap
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from hostab_nb.display._curves import (
    MEASURES,
    apart,
    curves,
    differing,
    final_values,
    label,
    over_seeds,
    runs_of,
    seeds_lost,
    window,
)
from hostab_nb.display._curves import survived as survived
from hostab_nb.display._driven import explore
from hostab_nb.display._picture import FigureWithSlide
from hostab_nb.display._style import BOUND, CYCLE, LOOKS, UD, k_colours
from hostab_nb.experiments import TASKS

__all__ = ["curves", "draw", "explore"]

_EARLY = {(name, algorithm) for name, kind in TASKS.items() for algorithm in kind.early}
_MOST_CURVES = 30
_LONG_LABEL = 10  # letters. On a page, panels with a longer one are stacked.
_PAGE_WIDTH = 6  # inches, at least
_Size = tuple[float, float]  # the inches that a layout needs


class _Line(NamedTuple):
    rows: pd.DataFrame
    label: str
    colour: str
    dashes: str


def draw(figure: str, results: pd.DataFrame, *, slide: bool = False) -> Figure:
    """Draw one figure of the experiments, with a labelled curve for each choice of settings.

    Lines are means over seeds, and bands their range; past 20 seeds, 95% intervals of the mean.
    A triangle marks the least test loss, whose panel may cut off the first tenth of the run. If K
    varies, a last panel has the final gap against K: for UD the mean over the last twentieth of
    the run. ``g3`` also magnifies the rise of the test loss, in means over twentieths.

    Args:
        figure: ``g1-ud``, ``g1-cv``, ``g2``, ``g3``, ``g4``, ``decay``, or a name of your own.
        results: A table from ``hs.experiments``: ``load``, ``recorded`` or ``run``. Rows of other
            figures are ignored. Seeds that diverged are left out, and counted under the figure.
        slide: Lay it out for a 16:9 slide, and not for a page.
    """
    runs = runs_of(figure, results)
    lost = seeds_lost(figure, results)
    if slide:
        return _draw_slide(figure, runs, lost)
    fig = FigureWithSlide(layout="constrained")
    fig.draw_slide = partial(_draw_slide, figure, runs, lost)
    task_count = runs["task"].nunique()
    side_by_side = task_count == 2
    down, across = (1, 2) if side_by_side else (task_count, 1)
    width, height = _draw_tasks(fig, figure, runs, (down, across), 1 if side_by_side else 2)
    note_height = _note_lost(fig, lost, letters=70)
    fig.set_size_inches(max(across * width, _PAGE_WIDTH), down * height + note_height)
    return fig


def _note_lost(fig: Figure, lost: list[str], letters: int) -> float:
    """Say under the figure what its curves leave out. Return the inches that this takes."""
    if not lost:
        return 0.0
    note = f"Diverged and left out, which flatters the curves: {'; '.join(lost)}."
    lines = textwrap.wrap(note, letters)
    fig.supxlabel("\n".join(lines), size=10, parse_math=False)
    return 0.2 * len(lines)


def _draw_slide(figure: str, runs: pd.DataFrame, lost: list[str]) -> Figure:
    """A row of panels for each task, or up to two rows if there is only one."""
    task_count = runs["task"].nunique()
    fig = Figure(layout="constrained")
    columns = 4 if task_count > 1 else 3
    width, height = _draw_tasks(fig, figure, runs, (task_count, 1), columns)
    note_height = _note_lost(fig, lost, letters=95)
    width = max(width, 16 / 9 * (task_count * height + note_height), 8)
    fig.set_size_inches(width, 9 / 16 * width)
    return fig


def _draw_tasks(
    fig: Figure, figure: str, runs: pd.DataFrame, grid: tuple[int, int], columns: int
) -> _Size:
    """Give each task a part of ``fig``, with up to ``columns`` panels across. Size the largest."""
    colours = k_colours(runs["K"])  # the same in every task
    tables = [over_seeds(runs), final_values(runs)]
    table, ends = (each.assign(K_colour=each["K"].map(colours)) for each in tables)
    tasks = sorted(table["task"].unique(), reverse=True)  # FL, then DR
    sizes = []
    for part, task in zip(fig.subfigures(*grid, squeeze=False).flat, tasks, strict=True):
        of_task = table[table["task"] == task]
        ends_of_task = ends[ends["task"] == task]
        if figure == "g2":
            sizes.append(_by_size(part, ends_of_task))
        else:
            sizes.append(_by_step(part, of_task, ends_of_task, columns, magnify=figure == "g3"))
        title = _title(of_task, with_rate=columns > 1)
        part.suptitle(title, fontsize="medium", parse_math=False)
    width, height = np.max(sizes, axis=0)
    return width, height


def _title(table: pd.DataFrame, with_rate: bool) -> str:
    """As in "UD on data reweighting, η = 0.1, 5 seeds"."""
    task = table["task"].iloc[0]
    who = " and ".join(name.upper() for name in LOOKS if name in set(table["algorithm"]))
    parts = [f"{who} on {TASKS[task].title if task in TASKS else task}"]
    if with_rate and "inner_lr" in table and table["inner_lr"].nunique(dropna=False) == 1:
        parts.append(f"η = {table['inner_lr'].iloc[0]:g}")
    fewest, most = table["seeds"].min(), table["seeds"].max()
    count = f"{most:,}" if fewest == most else f"{fewest:,} to {most:,}"
    parts.append("1 seed" if most == 1 else f"{count} seeds")
    return ", ".join(parts)


def _lines(table: pd.DataFrame, along: str) -> list[_Line]:
    """Each curve with its look. K and the algorithms keep their colours."""
    varied = [name for name in differing(table) if name != along]
    split = apart(table, along)
    if len(split) > _MOST_CURVES:
        raise ValueError(
            f"over {_MOST_CURVES} curves differ in {varied}: select rows, or drop a column"
        )
    palette = [BOUND, *CYCLE, UD]
    if len(split) > len(palette):
        palette = sns.color_palette("husl", len(split)).as_hex()
    coloured_by = [name for name in varied if name != "algorithm"]
    lines = []
    for rows, colour in zip(split, palette, strict=False):
        first = rows.iloc[0]
        look = LOOKS[first["algorithm"]]
        if not coloured_by:
            colour = look.colour
        elif coloured_by == ["K"]:
            colour = first["K_colour"]
        dashes = look.dashes if "algorithm" in varied else "-"
        lines.append(_Line(rows, label(first, varied, table), colour, dashes))
    return lines


def _panel(
    ax: Axes, table: pd.DataFrame, x: str, y: str, along: str, marker: str = ""
) -> list[_Line]:
    """Draw each curve with its band."""
    lines = sorted(_lines(table, along), key=lambda line: line.rows[y].iloc[-1])
    for rows, name, colour, dashes in lines:
        name = name or "mean"
        ax.plot(rows[x], rows[y], dashes + marker, color=colour, lw=1.3, ms=4, label=name)
        band = rows[f"{y}_low"], rows[f"{y}_high"]
        ax.fill_between(rows[x], *band, fc=colour, alpha=0.13, label=f"_{name}, over seeds")
        if y == "test_loss":  # what lies above the dotted level is the rise
            turn = rows.nsmallest(1, y)
            least = f"_{name}, at its least"
            ax.scatter(turn[x], turn[y], 55, colour, marker="^", ec="white", zorder=3, label=least)
            ax.hlines(turn[y], turn[x], rows[x].max(), colour, ":", lw=1, label=least)
    if y == "test_loss" and ax.get_xscale() == "linear":  # the first fall would dwarf the rise
        late = table[table[x] >= table[x].max() / 10]
        ax.set_ylim(top=min(1.05 * late[f"{y}_high"].max(), ax.get_ylim()[1]))
    ax.set_ylabel(MEASURES[y])
    return lines


def _label_ends(ax: Axes, lines: list[_Line], y: str, spacing: float = 0.12) -> None:
    """Put each label to the right, as near its curve's end as the others allow."""
    lines = sorted(lines, key=lambda line: line.rows[y].iloc[-1])
    bottom, top = 0.03, 0.97  # these, the spacing and the heights are shares of the axes
    ends = np.interp([line.rows[y].iloc[-1] for line in lines], ax.get_ylim(), (bottom, top))
    room_below = np.arange(len(lines)) * min(spacing, 1 / len(lines))
    pushed_up = np.maximum.accumulate(ends - room_below)
    heights = np.minimum(pushed_up, top - room_below[-1]) + room_below
    for line, height in zip(lines, heights, strict=True):
        look = {"color": line.colour, "size": 10, "va": "center", "parse_math": False}
        ax.text(1.02, height, line.label, look, transform=ax.transAxes)


def _by_step(
    part: SubFigure, table: pd.DataFrame, ends: pd.DataFrame, columns: int, magnify: bool
) -> _Size:
    """The losses and the gap along each run, in at most ``columns`` columns."""
    panels = (
        ["val_loss", "test_loss", "rise", "gap"] if magnify else ["val_loss", "test_loss", "gap"]
    )
    count = len(panels) + int(table["K"].nunique() > 1)
    label_lengths = [len(line.label) for line in _lines(table, "step")]
    if max(label_lengths) > _LONG_LABEL and columns == 2:
        columns = 1
    down = math.ceil(count / columns)
    across = math.ceil(count / down)
    axes = [part.add_subplot(down, across, place) for place in range(1, count)]
    axes.append(part.add_subplot(down, across, (count, down * across)))  # it fills its row

    log = set(zip(table["task"], table["algorithm"], strict=True)) <= _EARLY
    shown = table[table["step"] > 0] if log else table
    units = [look.unit for name, look in LOOKS.items() if name in set(table["algorithm"])]
    for ax, y in zip(axes, panels, strict=False):
        ax.set(xscale="log" if log else "linear", xlabel=f"{' or '.join(units)} $t$", xmargin=0.03)
        lines = _rise(ax, shown) if y == "rise" else _panel(ax, shown, "step", y, "step")
        is_tall = columns == 3 and down == 1  # the only row of a slide
        _label_ends(ax, lines, y, 0.045 if is_tall else 0.12)
    if count > len(panels):
        _final_gap(axes[-1], ends)
    panel_width = 2.2 + 0.08 * max(label_lengths)
    panel_height = max(2.0, 0.8 + 0.17 * len(label_lengths))
    return across * panel_width, 0.3 + down * panel_height


def _rise(ax: Axes, table: pd.DataFrame) -> list[_Line]:
    """The test loss of each window less the least one, on an axis that fits what follows that."""
    lines = []
    highest = 0.0
    for line in _lines(table, "step"):
        steps = line.rows["step"]
        means = line.rows.groupby(window(steps, steps.max()))[["step", "test_loss"]].mean()
        rise = means["test_loss"] - means["test_loss"].min()
        highest = max(highest, rise.iloc[int(rise.argmin()) :].max())
        ax.plot(
            means["step"], rise, line.dashes, color=line.colour, lw=1.3, label=line.label or "mean"
        )
        lines.append(line._replace(rows=means.assign(rise=rise)))
    if highest:
        ax.set_ylim(-0.1 * highest, 2 * highest)
    ax.set_ylabel("test loss − its least")
    return lines


def _final_gap(ax: Axes, ends: pd.DataFrame) -> None:
    """Each curve's final gap against its K: the mean over validation sets, if all have one."""
    y = "mean_gap" if "mean_gap" in ends and ends["mean_gap"].notna().all() else "gap"
    ends = pd.concat(line.rows.assign(colour=line.colour) for line in _lines(ends, "step"))
    for line in _lines(ends, "K"):
        ax.plot(
            line.rows["K"], line.rows[y], line.dashes, color="0.6", lw=1, label=line.label or "mean"
        )
    band = ends[f"{y}_low"], ends[f"{y}_high"]
    ax.vlines(ends["K"], *band, list(ends["colour"]), label="_over seeds")
    ax.scatter(ends["K"], ends[y], 30, ends["colour"], zorder=3, label="_mean at each K")
    ax.set(xscale="log", xlabel="inner steps $K$", ylabel=f"final {MEASURES[y]}")
    Ks = ends["K"].unique()
    ax.set_xticks(Ks, map(str, Ks), size=9, rotation=90 if len(Ks) > 4 else 0)
    ax.minorticks_off()
    if y == "mean_gap":  # it has little noise, so without 0 any wobble would fill the panel
        ax.axhline(0, color="0.6", lw=0.8, label="_zero")


def _by_size(part: SubFigure, ends: pd.DataFrame) -> _Size:
    """The final gap against 1/√m: on one validation set, and as a mean over many."""
    ends = ends.assign(x=ends["m"] ** -0.5).sort_values("x")
    titles = {"gap": "one validation set a seed", "mean_gap": "mean over validation sets"}
    for ax, (y, title) in zip(part.subplots(1, 2, sharey=True), titles.items(), strict=True):
        lines = _panel(ax, ends, "x", y, "m", marker="o")
        _label_ends(ax, lines, y)
        ax.set(xlabel=r"$1/\sqrt{m}$", xlim=(0, None), title=title, ylabel=None)
    part.supylabel("gap", size="medium")
    return 6, 3.2
