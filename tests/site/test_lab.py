"""What `display` does in JupyterLab, on a notebook of a few cells."""

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from . import sliders
from .miniature import KERNEL
from .test_reader import lab  # noqa: F401

pytestmark = pytest.mark.reader

FOLDED = {"tags": ["fold"], "jp-MarkdownHeadingCollapsed": True}
FIGURES = """
import pandas as pd
import sympy as sp
from matplotlib.figure import Figure

fig = Figure(figsize=(2, 1))
display.show(fig, "A caption.", alt="Nothing.")
display.take_aways("mine", fig, pd.DataFrame({"K": [1]}), "code")
T, m = sp.symbols("T m")
display.explorer(
    [display.Curve("T/m", T / m)], display.Axis(T, 1, 9), [display.Slider(m, 1, 9, 2)],
    y_range=(0.1, 10), y_label="gap", caption="Another.",
)
"""


def test_shift_enter_passes_folds_and_figures_offer_their_files(browser, lab, tmp_path):  # noqa: F811
    cells = [
        new_code_cell("from hostab_nb import display\ndisplay.style()"),
        new_markdown_cell("## Solution", metadata=FOLDED),
        new_markdown_cell("The answer."),
        new_markdown_cell("## Proof", metadata=FOLDED),
        new_code_cell("print('needed', 6 * 7)"),
        new_markdown_cell("## Figures"),
        new_code_cell(FIGURES),
    ]
    nbformat.write(new_notebook(cells=cells, metadata={"kernelspec": KERNEL}), tmp_path / "a.ipynb")
    page = browser.new_page(viewport={"width": 1300, "height": 900})
    page.set_default_timeout(120_000)
    page.goto(lab.replace("/?", "/lab/tree/a.ipynb?"))
    page.get_by_text("| Idle").wait_for()
    page.locator(".jp-Cell .cm-content").first.click()
    page.keyboard.press("Shift+Enter")
    page.locator("style.hs-lab").wait_for(state="attached")
    for next_cell in ("Proof", "needed", "Figures", "import pandas"):
        page.keyboard.press("Shift+Enter")
        page.locator(".jp-Cell.jp-mod-active:focus-within", has_text=next_cell).wait_for()
    page.keyboard.press("Shift+Enter")
    page.get_by_text("needed 42").wait_for()
    assert not page.get_by_text("The answer.").last.is_visible()

    assert sliders.download(page.locator(".hs-explorer"), "data (CSV)")[0] == "a-gap-m-2.csv"
    with page.expect_download() as started:
        page.get_by_role("link", name="data (CSV)").click()  # there is only one
    assert started.value.suggested_filename == "mine.csv"
