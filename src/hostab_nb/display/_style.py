"""The plot style, and the colours that mean the same on every page."""

import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import matplotlib.style
import sympy as sp
from cycler import cycler
from matplotlib.colors import to_hex

from hostab_nb.display._kernel import asset, publish, shell

# From Okabe and Ito's colour-blind-safe palette. The default cycle leaves out UD's and CV's
# colours, so that no other curve is taken for one of them.
UD = "#d55e00"
CV = "#0072b2"
BOUND = "#333333"
CYCLE = ("#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7b52ab", "#8c8c8c")
# The experiments' K. Hue tells neighbours apart, and darkness gives their order.
_K = {
    1: "#c9a100", 2: "#8fd06a", 4: "#f07f6a", 8: "#9c8be8", 16: "#1fa9c2", 32: "#9a8660",
    64: "#3f9b35", 96: "#66778c", 128: "#cc3f9b", 256: "#4a4fd0", 512: "#8c2d14", 1024: "#14202b",
}  # fmt: skip


class Look(NamedTuple):
    """How an algorithm is drawn."""

    colour: str
    dashes: str
    unit: str  # what its t counts


LOOKS = {
    "ud": Look(UD, "-", "outer steps"),
    "cv": Look(CV, "--", "candidates"),
    "sgd": Look(CYCLE[0], ":", "training steps"),
}


def style() -> None:
    """Set the plot style. Call it once, at the top of a page.

    In a notebook it also typesets sympy results. In JupyterLab it boxes the theorems, and makes
    Shift+Enter step over a folded solution.

    Examples:
        >>> import matplotlib
        >>> with matplotlib.rc_context():
        ...     style()
        ...     matplotlib.rcParams["axes.spines.top"]
        False
    """
    matplotlib.style.use([Path(__file__).with_name("book.mplstyle")])
    matplotlib.rcParams["axes.prop_cycle"] = cycler(color=CYCLE)
    if shell():
        # pooch imports tqdm's widget bar, which complains in a notebook. No page uses it.
        warnings.filterwarnings("ignore", "IProgress not found")
        sp.init_printing(use_latex="mathjax", ln_notation=True)
        sheet = f'<style class="hs-lab">{asset("lab.css")}</style>'
        publish({"text/html": f"{sheet}<script>{asset('lab.js')}</script>"})


def k_colours(Ks: Iterable[int]) -> dict[int, str]:
    """Give each number of inner steps a colour, dark for the largest.

    If all are values that the experiments use, each has the same colour in every figure.

    Examples:
        >>> list(k_colours([64, 1, 8]))
        [1, 8, 64]
    """
    ordered = sorted(set(Ks))
    if _K.keys() >= set(ordered):
        return {K: _K[K] for K in ordered}
    last = max(len(ordered) - 1, 1)
    palette = matplotlib.colormaps["viridis"]  # its last fifth is too pale on white
    return {K: to_hex(palette(0.8 * (1 - rank / last))) for rank, K in enumerate(ordered)}
