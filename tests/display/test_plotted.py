"""The files under a figure hold what it plots, and a label in them stays text."""

import io
from urllib.request import urlopen

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from hostab_nb import display

from .test_output import rendered


def saved(output):
    address = rendered(output).find("a", string="data (CSV)")["href"]
    return urlopen(address).read().decode()


def numbers(outputs, fig):
    display.show(fig, "A caption.", alt="A picture.")
    return pd.read_csv(io.StringIO(saved(outputs[-1])))


NAN = np.nan
DRAWINGS = {
    "line": (lambda ax: ax.loglog([1, 10], [3, 1e-9]), {"x": [1, 10], "y": [3, 1e-9]}),
    "level": (lambda ax: ax.axhline(2), {"x": [NAN], "y": [2]}),
    "span": (lambda ax: ax.axvspan(2, 5), {"x": [2, 5], "y": [NAN, NAN]}),
    "points": (lambda ax: ax.scatter([1], [2], c=[7]), {"x": [1], "y": [2], "value": [7]}),
    "bars": (lambda ax: ax.bar([1, 2], [5, 6]), {"x": [1, 2], "y": [5, 6]}),
    "lying bars": (lambda ax: ax.barh([1, 2], [5, 6]), {"x": [5, 6], "y": [1, 2]}),
    "histogram": (lambda ax: ax.hist([0, 0, 4], 2), {"x": [1, 3], "y": [2, 1]}),
    "error bars": (
        lambda ax: ax.errorbar([1], [5], [2], capsize=2),
        {"x": [1, 1], "y": [5, NAN], "y_low": [NAN, 3], "y_high": [NAN, 7]},
    ),
    "band": (
        lambda ax: ax.fill_between([1, 2], [0, 1], [4, 9]),
        {"x": [1, 2], "y_low": [0, 1], "y_high": [4, 9]},
    ),
    "image": (
        lambda ax: ax.imshow([[1, 2], [3, 4]], extent=(0, 4, 0, 8)),
        {"x": [1, 3, 1, 3], "y": [6, 6, 2, 2], "value": [1, 2, 3, 4]},
    ),
    "mesh": (
        lambda ax: ax.figure.colorbar(ax.pcolormesh([0, 2, 4], [0, 2], [[7, 8]])),
        {"x": [1, 3], "y": [1, 1], "value": [7, 8]},
    ),
    "contour": (
        lambda ax: ax.contour([0, 4], [0, 0.5], [[0, 4], [0, 4]], [1]),
        {"x": [1, 1], "y": [0.5, 0], "value": [1, 1]},
    ),
    "inset": (lambda ax: ax.inset_axes((0, 0, 1, 1)).plot([1], [2]), {"x": [1], "y": [2]}),
}


@pytest.mark.parametrize(("drawing", "wanted"), DRAWINGS.values(), ids=DRAWINGS)
def test_a_shown_figure_offers_its_numbers(outputs, drawing, wanted):
    fig = Figure()
    drawing(fig.add_subplot())
    found = numbers(outputs, fig).drop(columns=["panel", "series"])
    pd.testing.assert_frame_equal(found, pd.DataFrame(wanted), check_dtype=False, atol=0)


def test_panels_and_series_are_named_and_the_pdf_is_offered(outputs):
    fig = Figure()
    top, bottom = fig.subplots(2)
    top.set(xlabel="K", ylabel="gap")
    top.plot([1], "--", color="red", label="bound")
    bottom.plot([1], "o", color="blue")
    found = numbers(outputs, fig)
    assert found.panel.tolist() == ["1: gap against K", "2"]
    assert found.series.tolist() == ["bound (#ff0000 broken line)", "unnamed 1 (#0000ff points)"]
    pdf = rendered(outputs[-1]).find("a", string="figure (PDF)")
    assert pdf["download"] == "a-picture.pdf" and urlopen(pdf["href"]).read().startswith(b"%PDF")


def test_a_table_of_ones_own_replaces_what_was_offered(outputs):
    fig = Figure()
    display.show(fig, "A caption.", alt="A picture.")
    display.take_aways("mine", fig, pd.DataFrame({"K": [4]}), "code")
    assert len(outputs) == 2 and saved(outputs[1]).split() == ["K", "4"]


@pytest.mark.parametrize("kind", [object, "string", "category"])
@pytest.mark.parametrize("text", ["=cmd|' /C calc'!A0", "@SUM(1)", "+1+1", "-1+1", "\t=1", "\r=1"])
def test_a_label_is_no_formula_in_a_spreadsheet(outputs, text, kind):
    data = pd.DataFrame({text: pd.Series([text, f"a\r{text}"], dtype=kind), "gap": [-1.5, 2]})
    display.take_aways("mine", Figure(), data, "code")
    found = pd.read_csv(io.StringIO(saved(outputs[0]), newline=""))
    assert found.to_dict("list") == {f"'{text}": [f"'{text}", f"a\r{text}"], "gap": [-1.5, 2]}
