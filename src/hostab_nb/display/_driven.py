"""The recorded runs of UD and CV, in an explorer whose curves come from data."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from hostab_nb.display._curves import curves
from hostab_nb.display._explorer import embed
from hostab_nb.display._picture import offer, picture
from hostab_nb.display._style import CV, UD
from hostab_nb.experiments import TASKS, recorded

_COLOURS = {"UD": UD, "CV": CV}
# In the order of the readout, which has a column for each algorithm.
_LINES = [
    {"label": f"{name} {loss}", "colour": colour, "dashed": loss == "validation"}
    for loss in ("test", "validation")
    for name, colour in _COLOURS.items()
]
_GAPS = [(0, 2, "UD gap"), (1, 3, "CV gap")]  # the two lines of each, and its name
_X_AXIS = {"name": "t", "label": "outer steps or candidates", "log": True, "integer": True}
_NOTES = {
    "fl": "Feature learning tunes the first layer of a classifier of Omniglot characters.",
    "dr": "Data reweighting tunes a weight for each MNIST digit in a training set with bad labels.",
}
_CODE = """hs.experiments.recorded().query("figure in ['g1-ud', 'g1-cv']")"""


def explore(caption: str, *, task: str = "fl", K: int = 256, name: str = "ud-and-cv") -> None:
    """Let the reader pick a task and K, and drag through the recorded runs of UD and CV.

    Each curve is a mean over the recorded seeds. The reader can save the view that is on the
    screen, and its numbers. Without JavaScript the opening view is shown as a picture.

    Args:
        caption: What is drawn and what to try, in Markdown with ``$math$``.
        task: The task that the page opens with, ``"fl"`` or ``"dr"``.
        K: The inner steps that it opens with.
        name: How the names of the opening view's files begin.
    """
    losses = _mean_losses()
    if (task, K) not in losses:
        raise ValueError(f"no recorded runs have (task, K) = {task, K}: choose from {list(losses)}")
    spec = {
        "x": _X_AXIS,
        "y": {"label": "loss"},
        "curves": _LINES,
        "gaps": _GAPS,
        "unfolds": True,
        "choices": ["task", "K"],
        "views": [_view(*key, rows) for key, rows in losses.items()],
        "start": [TASKS[task].title, K],
        "notes": {TASKS[key].title: note for key, note in _NOTES.items()},
        "code": _CODE,
    }
    embed(spec, ["runs.js"], _still(task, K, losses[task, K], name), caption)


def _mean_losses() -> dict[tuple[str, int], pd.DataFrame]:
    """For each task and K, a column for each line and a row for each step."""
    results = recorded()
    keys = ["task", "K", "step"]
    means = {name: curves(f"g1-{name.lower()}", results).set_index(keys) for name in _COLOURS}
    columns = {
        f"{name} {word}": means[name][measure]
        for word, measure in [("test", "test_loss"), ("validation", "val_loss")]
        for name in _COLOURS
    }
    losses = pd.concat(columns, axis=1).dropna().round(3)
    losses = losses.sort_index(ascending=[False, True, True])  # FL, then DR
    groups: Any = losses.groupby(["task", "K"], sort=False)
    return {(task, K): rows.droplevel(["task", "K"]) for (task, K), rows in groups}


def _view(task: str, K: int, losses: pd.DataFrame) -> dict[str, object]:
    place = np.log(losses.index.to_series()).round(1)  # on a log axis most late steps share a pixel
    kept = losses[~place.duplicated(keep="last")]
    return {
        "pick": [TASKS[task].title, K],
        "xs": kept.index.tolist(),
        "curves": kept.T.to_numpy().tolist(),
    }


def _still(task: str, K: int, losses: pd.DataFrame, name: str) -> str:
    """One view as a picture with its files, for a browser without JavaScript."""
    title = f"{TASKS[task].title.capitalize()}, K = {K}"
    fig = Figure(figsize=(6, 3.4), layout="constrained")
    ax = fig.add_subplot(xscale="log", xlabel=f"{_X_AXIS['label']} $t$", ylabel="loss", title=title)
    for line in _LINES:
        dashes = "--" if line["dashed"] else "-"
        ax.plot(losses[line["label"]], dashes, color=line["colour"], label=line["label"])
    ax.legend()
    alt = f"{title}: the validation and test losses of UD and of CV against the step."
    files = offer(f"{name}-{task}-K{K}", fig, losses.reset_index(), _CODE)
    return f'<figure class="hs-figure">{picture(fig, alt)}</figure>{files}'
