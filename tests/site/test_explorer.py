"""The explorer in a browser: its numbers against hostab_nb.bounds, and what it draws."""

import io
import math
import re
from contextlib import ExitStack
from xml.etree import ElementTree

import pandas as pd
import pytest
import sympy as sp
from sympy.codegen.cfunctions import expm1, log1p

from hostab_nb import bounds, display
from hostab_nb.display import Axis, Curve, Slider

from . import checks, sliders

pytestmark = pytest.mark.site

T, K, m, d, r, c, gamma, mu = sp.symbols("T K m d r c gamma mu", real=True)
STEPS = Axis(T, 1, 1e6, log=True, integer=True, label="outer steps")
SIZE = Slider(m, 1, 1e4, 10, log=True, integer=True)
GAMMA, MU = (
    Slider(gamma, 0, 2, 1),
    Slider(mu, 0, 2, 0.9),
)  # with m = 10, kappa is 0 but for rounding
DEPTH = Axis(K, 0, 4000, integer=True)
STEP = dict(L1=0.2, gamma1=0.1, gamma2=0.8, gamma3=0.1, gamma4=0.1, K=K)
DIMENSION = Slider(d, 1, 1000, 10, log=True, integer=True)
CASES = {
    "theorem 2": (
        bounds.ud_sgd_stability,
        dict(c=c, L=1, gamma=gamma, m=m, T=T, s=2, mu=mu),
        [STEPS, SIZE, GAMMA, MU, Slider(c, 1e-6, 10, 1, log=True)],
    ),
    "theorem 4": (bounds.cv_gap, dict(s=1, m=m, T=T), [STEPS, SIZE]),
    "theorem 6, to overflow": (
        bounds.ud_gd_stability,
        dict(alpha=0.125, L=1, gamma=gamma, m=m, T=T, mu=mu),
        [STEPS, SIZE, GAMMA, Slider(mu, 0, 2, 1)],
    ),
    "lemma 4": (bounds.unrolled_smoothness, STEP | {"L2": r}, [DEPTH, Slider(r, 0, 2, 1)]),
    "lemma 4 beside r = 1": (
        bounds.unrolled_smoothness,
        STEP | {"L2": 1 + r},
        [DEPTH, Slider(r, 1e-13, 1e-3, 1e-8, log=True)],
    ),
    "lemma 4 at r = 1 but for rounding": (
        bounds.unrolled_smoothness,
        STEP | {"L2": 0.3 + 0.1 * r},
        [DEPTH, Slider(r, 0, 10, 7)],
    ),
    "lemma 5": (bounds.random_search_lower_bound, dict(L=1, d=d, T=T), [STEPS, DIMENSION]),
    "proposition 3": (
        bounds.sharp_contraction,
        dict(eta=c, gamma_phi=gamma, tau=mu),
        [Axis(c, 0, 3), GAMMA, MU],
    ),
    "appendix F": (bounds.cross_entropy_range, dict(B=r, C=m), [Axis(r, 0, 1000), SIZE]),
}


@pytest.fixture
def show(browser, tmp_path, monkeypatch):
    """Open an explorer on a page of its own. The page must end without a fault."""
    outputs = {}
    monkeypatch.setattr("hostab_nb.display._explorer.publish", outputs.update)

    def show(curves, x, *controls, tamper=lambda page: page, **options):
        options = dict(y_range=(1e-4, 10), y_label="gap", caption="A test.") | options
        display.explorer(curves, x, controls, **options)
        path = tmp_path / "explorer.html"
        path.write_text(tamper(f"<meta charset=utf-8>{outputs['text/html']}"), encoding="utf-8")
        visits.append(stack.enter_context(checks.visit(browser, path)))
        return visits[-1].page.locator(".hs-explorer")

    visits = []
    with ExitStack() as stack:
        yield show
        assert [fault for seen in visits for fault in checks.faults(seen)] == []


def curve(function, **args):
    return Curve("UD", function(**args), bounds.conditions(function, **args))


@pytest.mark.parametrize(("function", "args", "variables"), CASES.values(), ids=CASES)
def test_values_and_refusals_are_those_of_bounds(show, function, args, variables):
    def reference(point):
        at = {variable.symbol: x for variable, x in zip(variables, point, strict=True)}
        try:
            return function(**{k: float(sp.sympify(v).subs(at)) for k, v in args.items()})
        except ValueError:
            return None

    explorer = show([curve(function, **args)], *variables)
    assert sliders.faults(explorer, [reference]) == []


def test_the_operations_that_no_bound_uses(show):
    expressions = [
        expm1(r * c) + log1p(r * c),
        sp.floor(3 * r) + sp.ceiling(r / 3) + sp.Min(r, c),
        sp.loggamma(r + 5) + sp.E,
        sp.Piecewise((1, (r > 1) & (c < 1)), (sp.oo, (r < -1) | sp.Ne(c, 1)), (3, True)),
        sp.sqrt(r) + 1 / (r - 2),
    ]
    curves = [Curve("f", expression) for expression in expressions]
    assert sliders.faults(show(curves, Axis(r, -2, 2), Slider(c, 1e-30, 0.25, 0.1, log=True))) == []


@pytest.mark.parametrize(
    ("kind", "old", "new"),
    [
        ("wrong value", "Pow: pow,", "Pow: (a, b) => mul(pow(a, b), fromDouble(1.000001)),"),
        ("dead keys", 'root.addEventListener("input", update);', ""),
        ("empty readout", "cursor = mostInView()", "cursor = 0"),
        ("empty plot", '"L" : "M"', '"M" : "M"'),
    ],
)
def test_the_comparison_fails_on_a_damaged_explorer(show, kind, old, new):
    theorem = [curve(bounds.cv_gap, s=1, m=m, T=T)]
    explorer = show(theorem, STEPS, SIZE, tamper=lambda page: page.replace(old, new))
    assert {fault.split(":")[0] for fault in sliders.faults(explorer)} == {kind}


def test_the_curve_and_the_vacuous_line_meet_the_ticks(show):
    x = Axis(T, 1, 1000, log=True)
    explorer = show([Curve("T/m", T / m)], x, SIZE, y_range=(0.01, 100), vacuous=m)

    def ticks(axis):
        labels = explorer.locator(f".hs-{axis}-tick").all()
        return {t.text_content(): float(t.get_attribute(axis)) for t in labels}

    def points(name):
        pairs = re.findall(r"[ML](\S+) ([-\d.]+)", explorer.locator(name).get_attribute("d"))
        return [(float(x), float(y) + 4) for x, y in pairs]  # a label's baseline is 4 px lower

    across, up = ticks("x"), ticks("y")
    assert list(across) == ["1", "10", "100", "1,000"]
    assert list(up) == ["0.01", "0.1", "1", "10", "100"]
    assert math.dist(points(".hs-curve")[0], (across["1"], up["0.1"])) < 0.1
    assert math.dist(points(".hs-curve")[-1], (across["1,000"], up["100"])) < 0.1
    assert points(".hs-vacuous")[0][1] == pytest.approx(up["10"])
    assert explorer.locator(".hs-legend").text_content() == "At T = 1,000:T/m: 100"


def test_a_broken_condition_is_named_and_hides_only_its_own_curve(show):
    ud = curve(bounds.ud_gd_stability, alpha=0.1, L=1, gamma=gamma, m=100, T=T, mu=mu)
    explorer = show([ud, Curve("CV", bounds.cv_gap(s=1, m=100, T=T))], STEPS, GAMMA, MU)
    assert explorer.get_by_role("status").text_content() == ""
    explorer.get_by_label("μ").press("End")
    message = explorer.get_by_role("status").text_content()
    assert message == "UD does not apply here. Theorem 6 needs less weight decay: μ ≤ γ."
    assert explorer.locator(".hs-curve[d*=L]").count() == 1


def test_each_key_press_moves_an_integer_log_slider_to_a_new_whole_number(show):
    explorer = show([Curve("m", m)], STEPS, Slider(m, 1, 12, 7, log=True, integer=True))
    shown = []
    for key in ["Home"] + 9 * ["ArrowRight"]:
        explorer.locator("input").press(key)
        shown.append(explorer.locator("output").text_content())
    assert shown == "1 2 3 4 5 6 7 8 10 12".split()


def test_the_readout_follows_the_keyboard(show):
    explorer = show([Curve("T/m", T / m)], Axis(T, 0, 100, integer=True), SIZE)
    explorer.page.keyboard.press("Tab")
    shown = []
    for key in ["ArrowLeft", "Home", "ArrowLeft", "PageUp", "ArrowRight", "End"]:
        explorer.page.keyboard.press(key)
        shown.append(sliders.readout(explorer)["T/m"])
    assert shown == [9.9, 0, 0, 1, 1.1, 10]
    assert explorer.locator("svg").first.get_attribute("aria-valuetext") == "At T = 100: T/m: 10"


@pytest.mark.parametrize("ticks", [["40"], ["80", "60", "40", "20"]], ids=["tap", "drag"])
def test_the_readout_follows_a_finger(show, ticks):
    explorer = show([Curve("T/m", T / m)], Axis(T, 0, 100, integer=True), SIZE)
    boxes = [explorer.get_by_text(tick, exact=True).bounding_box() for tick in ticks]
    sliders.swipe(explorer.page, *[(b["x"] + b["width"] / 2, b["y"] - 50) for b in boxes])
    assert sliders.readout(explorer) == {"T/m": int(ticks[-1]) / 10}


def test_a_label_stays_text(show):
    words = '<img src="x"> & </script>'
    explorer = show([Curve(words, T)], Axis(T, 1, 9, label=words), Slider(m, 1, 9, 2, label=words))
    assert explorer.text_content().count(words) == 3
    picture = ElementTree.fromstring(sliders.download(explorer, "figure (SVG)")[1])
    assert "".join(picture.itertext()).count(words) == 3


def test_the_downloads_are_what_is_on_the_screen(show):
    explorer = show([Curve("=T/m", T / m)], Axis(T, 0, 100, integer=True), SIZE)
    explorer.locator("input").press("End")
    table = pd.read_csv(io.StringIO(sliders.download(explorer, "data (CSV)")[1]))
    assert list(table) == ["m", "T", "'=T/m"] and set(table.m) == {10_000}
    assert table["'=T/m"].tolist() == pytest.approx([step / 10_000 for step in range(101)])
    name, picture = sliders.download(explorer, "figure (SVG)")
    assert name == "explorer-gap-m-10000.svg" and "m = 10,000" in picture
    assert explorer.locator(".hs-curve").get_attribute("d") in picture


def test_the_readout_opens_where_the_curves_are_in_the_plot(show):
    curves = [Curve("steep", 2**T / m), Curve("level", 1 / m)]
    explorer = show(curves, Axis(T, 0, 100, integer=True), SIZE)
    assert sliders.readout(explorer) == {"steep": 6.4, "level": 0.1}


def test_long_labels_and_long_numbers_move_nothing(show):
    curves = [Curve(name, 1.23 * m**-30) for name in "abcde"]
    wordy = "a label that takes two lines on a phone"
    controls = [Slider(m, 1, 1e4, 1, log=True, label=wordy), Slider(c, 0, 1, 0, label=wordy)]
    assert sliders.layout_faults(show(curves, STEPS, *controls)) == []
    loose = show(curves, STEPS, *controls, tamper=lambda page: page.replace("width: 6.4em;", ""))
    assert sliders.layout_faults(loose)[0].startswith("moving slider")
