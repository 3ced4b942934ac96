"""Figures, ratios, records and tables, read back by the libraries that the book reads them with."""

import base64
import io
import math
import subprocess
import sys
from urllib.request import urlopen

import matplotlib.pyplot as plt
import nbformat
import numpy as np
import pandas as pd
import pytest
import sympy as sp
import torch
from bs4 import BeautifulSoup
from markdown_it import MarkdownIt
from matplotlib.colors import to_rgb
from myst_nb.core.variables import format_plain_text
from myst_nb.ext.glue import extract_glue_data_cell
from PIL import Image

from hostab_nb import display


def rendered(output):
    page = MarkdownIt().enable("table").render(output["data"]["text/markdown"])
    return BeautifulSoup(page, "html.parser")


def cells(output):
    rows = rendered(output).find_all("tr")
    return [[cell.text for cell in row.find_all(["th", "td"])] for row in rows]


def quoted(outputs, key, spec):
    glued = dict(extract_glue_data_cell(nbformat.from_dict({"outputs": outputs})))
    return format_plain_text(glued[key]["data"]["text/plain"], spec)


def test_the_command_line_can_use_it_without_jupyter_or_torch():
    script = (
        "import sys; sys.modules.update(IPython=None, myst_nb=None, torch=None);"
        "from hostab_nb import display; display.style(); display.say('fine')"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "fine"


def test_the_figures_need_no_import_of_their_own():
    script = "import hostab_nb as hs; print(hs.display.figures.draw.__name__)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "draw"


def test_a_figure_keeps_its_picture_caption_and_alt_text_and_is_closed(outputs):
    fig = plt.figure(figsize=(2, 1))
    display.show(fig, "It is **small**.", alt='A "blank"\n\n<canvas>.')
    figure = rendered(outputs[0]).figure
    picture = Image.open(io.BytesIO(base64.b64decode(figure.img["src"].split(",")[1])))
    assert picture.width == 2 * picture.height
    assert figure.img["alt"] == 'A "blank" <canvas>.'
    assert figure.figcaption.strong.text == "small"
    assert not plt.fignum_exists(fig.number)


@pytest.mark.parametrize(
    ("value", "spec", "text"),
    [
        (np.float32(0.25), ".3f", "0.250"),
        (torch.tensor(0.25), ".0%", "25%"),
        (sp.Rational(1, 4), "", "0.25"),
        (np.int64(38733), ",", "38,733"),
        (np.str_("it's 1"), "", "it's 1"),
    ],
)
def test_a_record_can_be_quoted_and_shows_nothing(outputs, value, spec, text):
    display.record("key", value)
    assert not any(kind.startswith("text/") for kind in outputs[0]["data"])
    assert quoted(outputs, "key", spec) == text


def test_a_ratio_is_shown_and_recorded(outputs):
    display.ratio("lemma_3", 3e-9, 4e-9, within=(0.7, 0.75))
    assert "3×10⁻⁹ / 4×10⁻⁹ = 0.75, checked to lie in [0.7, 0.75]" in rendered(outputs[0]).text
    assert quoted(outputs, "lemma_3", ".2f") == "0.75"


@pytest.mark.parametrize(
    "label",
    [
        "<img src=x onerror=alert(1)>",
        "*a* `b` [c](d) __e__",
        "$5 or $6",
        "# of steps",
        "1. try",
        "> 3 folds",
        "- x",
        "two\n\nlines",
    ],
)
def test_a_label_stays_text_in_a_ratio(outputs, label):
    display.ratio("k", 1, 2, within=(0, 1), label=label)
    page = rendered(outputs[0])
    assert page.text.startswith(f"{' '.join(label.split())}: measured")
    assert {tag.name for tag in page.find_all()} <= {"p", "strong", "span"}


@pytest.mark.parametrize("measured", [0.79, 1.01, math.nan, math.inf])
def test_a_ratio_fails_on_either_side_and_records_nothing(outputs, measured):
    with pytest.raises(AssertionError, match="lemma_3.*outside"):
        display.ratio("lemma_3", measured, 1, within=(0.8, 1))
    assert outputs == []


@pytest.mark.parametrize(
    "check",
    [
        lambda: display.expect(False, "it is so"),
        lambda: display.ratio("k", 1, 2, expected=(0, 0.4)),
    ],
)
def test_text_that_no_longer_fits_fails_a_test_but_only_tells_a_reader(check, outputs, monkeypatch):
    monkeypatch.delenv("HOSTAB_STRICT", raising=False)
    with pytest.raises(AssertionError, match="default settings"):
        check()
    monkeypatch.delenv("PYTEST_CURRENT_TEST")
    outputs.clear()
    check()
    assert sum("default settings" in x["data"].get("text/plain", "") for x in outputs) == 1


@pytest.mark.parametrize(
    ("values", "digits", "wanted"),
    [
        ([0.67, 0.682, 1.08], 3, ["0.670", "0.682", "1.08"]),
        ([0.99996], 4, ["1.000"]),
        ([0.5, -0.25, 0.0], 4, ["0.50", "−0.25", "0.00"]),
        ([1.0, 20.0], 4, ["1", "20"]),
        ([0.001234, 123.4, 54321.0, 1e-9], 4, ["0.001234", "123.4", "54,321", "10⁻⁹"]),
    ],
)
def test_a_column_keeps_its_decimals(outputs, values, digits, wanted):
    display.table(pd.DataFrame({"x": values}), digits=digits)
    assert [entry.text for entry in rendered(outputs[0]).find_all("td")] == wanted


def test_a_table_writes_each_kind_of_entry(outputs):
    entries = {
        "1,000": 1000,
        "38,733": 38732.7,
        "10,000": 9999.96,
        "−0.1235": -0.123456,
        "0": -0.0,
        "1.61×10¹³": 1.6102e13,
        "−2×10⁻⁵": -2e-5,
        "10⁻⁹": 1e-9,
        "∞": math.inf,
        "–": math.nan,
        "yes": np.True_,
        "0.5": torch.tensor(0.5),
        "a|b": "a|b",
        r"$\vert{}x\vert{} + \Vert{}y\Vert{}$": r"$|x| + \|y\|$",
        "$x^{2}$": sp.Symbol("x") ** 2,
    }
    display.table(pd.DataFrame({"entry": pd.Series(list(entries.values()), dtype=object)}))
    assert cells(outputs[0]) == [["entry"], *([text] for text in entries)]


@pytest.mark.parametrize(
    "text",
    [
        "<script>alert(1)</script>",
        "<b>x</b> &amp; y",
        "a*b*c",
        "__init__",
        "_lr_",
        "`code` ~~gone~~",
        "[words](https://example.org)",
        "![words](a.png)",
        r"C:\data\|x\\",
        "$5 or $6|7",
        "in $",
    ],
)
def test_a_users_text_stays_text_in_a_table(outputs, text):
    display.table(pd.DataFrame({text: [text], "next": ["entry"]}))
    assert cells(outputs[0]) == [[text, "next"], [text, "entry"]]
    assert not rendered(outputs[0]).select("th :not(span), td :not(span)")


def test_take_aways_hold_the_table_and_the_figure_and_their_words_stay_text(outputs):
    data, code = pd.DataFrame({"K": [1, 2], 'μ "#%': [0.123456, -2e-9]}), "a<b>.q('*x*')"
    for _ in range(2):
        display.take_aways('"><i>', plt.Figure(), data, code)
    assert outputs[0] == outputs[1]
    page = rendered(outputs[0])
    csv, pdf = page.find_all("a")
    assert [csv["download"], pdf["download"]] == ['"><i>.csv', '"><i>.pdf']
    pd.testing.assert_frame_equal(pd.read_csv(urlopen(csv["href"])), data, rtol=1e-4, atol=0)
    assert urlopen(pdf["href"]).read().startswith(b"%PDF")
    assert page.code.text == code and not page.select("i, b, em")


def test_the_style_leaves_torchs_threads_alone(outputs, monkeypatch):
    monkeypatch.setattr("hostab_nb.display._style.shell", lambda: True)
    monkeypatch.setattr(sp, "init_printing", lambda **_: None)
    monkeypatch.setattr(torch, "set_num_threads", lambda _: pytest.fail("it set the threads"))
    with plt.rc_context():
        display.style()
    assert "hs-lab" in outputs[0]["data"]["text/html"]


def test_a_table_shows_an_index_only_if_it_says_something(outputs):
    frame = pd.DataFrame({"K": [1, 1, 2], "gap": [1.0, 2.0, 4.0]})
    display.table(frame[frame.K > 1])
    display.table(frame.groupby("K").agg(["mean", "max"]))
    display.table(pd.DataFrame({"gap": [1]}, index=["UD"]))
    assert cells(outputs[0]) == [["K", "gap"], ["2", "4"]]
    assert cells(outputs[1])[:2] == [["K", "gap, mean", "gap, max"], ["1", "1.5", "2"]]
    assert cells(outputs[2]) == [["", "gap"], ["UD", "1"]]


def test_a_larger_k_is_darker_whatever_the_order_given():
    for Ks in ([64, 1, 512, 8, 1], [1024, 256, 128, 64, 16, 4, 1, 512], [50, 10, 25]):
        colours = display.k_colours(Ks)
        lightness = [np.dot(to_rgb(colours[K]), (0.21, 0.72, 0.07)) for K in sorted(set(Ks))]
        assert np.all(np.diff(lightness) < 0)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: display.show(plt.Figure().gca(), "A", alt="a"), TypeError, r"\.figure"),
        (lambda: display.show(plt.Figure(), "A", alt=" "), ValueError, "alt text"),
        (lambda: display.record("a:b", 1), ValueError, "cannot be quoted"),
        (lambda: display.record("a", math.nan), ValueError, "NaN"),
        (lambda: display.ratio("a", 1, 1, within=(2, 0)), ValueError, "low <= high"),
        (lambda: display.ratio("a", 1, math.inf, within=(0, 1)), ValueError, "finite"),
        (lambda: display.table(pd.Series([1])), TypeError, "DataFrame"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
