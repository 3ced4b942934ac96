"""A figure in a page: its picture, its caption, and the files that a reader can take away."""

import base64
import csv
import html
import inspect
import io
import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from urllib.parse import quote
from weakref import WeakKeyDictionary

import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure

from hostab_nb.display import _kernel
from hostab_nb.display._kernel import publish, republish
from hostab_nb.display._plotted import plotted

_FORMULA_START = re.compile(r"\s*[=+\-@]")  # what a spreadsheet would compute
_Pdfs = tuple[str, str | None]  # in base64: the figure, and its slide if it has one
# For each figure that was shown, the key of the line under it and its PDFs, which are slow to draw.
_OFFERS: WeakKeyDictionary[Figure, tuple[str, _Pdfs]] = WeakKeyDictionary()


class FigureWithSlide(Figure):
    """A figure that can be drawn again for a 16:9 slide."""

    draw_slide: Callable[[], Figure]


def show(fig: Figure, caption: str, *, alt: str, name: str = "") -> None:
    """Show a figure above its caption, and close it. Below, offer its PDF and its numbers.

    The column is 7.5 inches wide. A wider figure is shrunk, and scrolls on a phone, so stack its
    panels instead.

    The numbers are read from the lines, points, bars, bands, contours and images of its 2D axes,
    one row a point. A series is named by its ``label``; begin that with ``_`` to keep it out of
    the legend. :func:`take_aways` puts a table of your own in their place.

    Args:
        fig: The figure.
        caption: What is drawn and what to see in it, in Markdown with ``$math$``.
        alt: What the picture looks like, in plain words, for a reader who cannot see it.
        name: The name of the files, without an ending. By default, the first words of ``alt``.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> show(Figure(), "Nothing yet.", alt="A blank canvas.")
        Nothing yet.
    """
    import matplotlib.pyplot as plt

    if not isinstance(fig, Figure):
        raise TypeError(f"fig must be a Figure, not {type(fig).__name__}: pass its `.figure`")
    if not caption.strip() or not alt.strip():
        raise ValueError("a figure needs both a caption and alt text: one of them is empty")
    caption = inspect.cleandoc(caption)
    # The blank lines end the HTML block, so that the caption is read as Markdown.
    inside = f"{picture(fig, alt)}<figcaption>\n\n{caption}\n\n</figcaption>"
    publish(
        {"text/markdown": f'<figure class="hs-figure">{inside}</figure>', "text/plain": caption}
    )
    if _kernel.shell():
        name = name or "-".join(re.findall(r"\w+", alt.lower())[:6]) or "figure"
        key = uuid.uuid4().hex
        with _layout_kept(fig):
            _OFFERS[fig] = key, _pdfs(fig)
        publish({"text/markdown": offer(name, fig, plotted(fig))}, key=key)
    plt.close(fig)


@contextmanager
def _layout_kept(fig: Figure) -> Iterator[None]:
    """Save a figure as it was last laid out. With any layout engine, savefig draws it twice."""
    engine = fig.get_layout_engine()
    with rc_context({"figure.constrained_layout.use": False, "figure.autolayout": False}):
        fig.set_layout_engine(None)  # which takes the default
    try:
        yield
    finally:
        fig.set_layout_engine(engine or "none")


def picture(fig: Figure, alt: str) -> str:
    """The figure as HTML. On a phone it scrolls in its box, rather than become illegible."""
    width = round(96 * fig.get_figwidth())
    least_width = min(round(0.49 * width), 640)
    return (
        f'<div style="overflow-x:auto"><img alt="{_as_html(alt)}" width="{width}" '
        f'style="max-width:100%;min-width:{least_width}px" '
        f'src="data:image/png;base64,{_saved(fig, "png")}"></div>'
    )


def take_aways(name: str, fig: Figure, data: pd.DataFrame, code: str) -> None:
    """Offer a figure as a PDF and its numbers as a CSV file. Both are stored in the page.

    If :func:`show` has shown the figure, this replaces what that offered.

    Args:
        name: The files' name, without an ending.
        fig: The figure.
        data: What it plots. Floats keep seven significant digits, and the index is left out. Text
            that a spreadsheet would take for a formula gets a ``'`` in front.
        code: One line of Python that loads the runs behind it.
    """
    bundle = {"text/markdown": offer(name, fig, data, code)}
    if fig in _OFFERS:
        key, _ = _OFFERS.pop(fig)
        republish(bundle, key)
    else:
        publish(bundle)


def offer(name: str, fig: Figure, data: pd.DataFrame, code: str = "") -> str:
    """The line of links under a figure, as HTML."""
    rows = quote(_as_csv(data), safe=",:/()")
    page, slide = _OFFERS[fig][1] if fig in _OFFERS else _pdfs(fig)
    parts = [
        _link("data (CSV)", f"{name}.csv", f"data:text/csv;charset=utf-8,{rows}"),
        _pdf_link("figure (PDF)", name, page),
    ]
    if slide:
        parts.append(_pdf_link("16:9 slide (PDF)", f"{name}-slide", slide))
    if code:
        parts.append(f"in Python: <code>{_as_html(code)}</code>")
    return f'<p class="hs-caption hs-take-aways">Take away: {" · ".join(parts)}</p>'


def _link(words: str, file: str, address: str) -> str:
    return f'<a download="{_as_html(file)}" href="{address}">{words}</a>'


def _pdfs(fig: Figure) -> _Pdfs:
    slide = _saved(fig.draw_slide(), "pdf") if isinstance(fig, FigureWithSlide) else None
    return _saved(fig, "pdf"), slide


def _pdf_link(words: str, name: str, pdf: str) -> str:
    return _link(words, f"{name}.pdf", f"data:application/pdf;base64,{pdf}")


def _as_csv(data: pd.DataFrame) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    for level in range(data.columns.nlevels):
        writer.writerow(map(_csv_entry, data.columns.get_level_values(level)))
    for row in data.itertuples(index=False, name=None):
        writer.writerow(map(_csv_entry, row))
    return text.getvalue()


def _csv_entry(value: object) -> str:
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return ""
    if pd.api.types.is_float(value):
        return f"{value:.7g}"
    text = str(value)
    if _FORMULA_START.match(text) and not pd.api.types.is_number(value):
        return f"'{text}"
    return text


def _as_html(words: str) -> str:
    return html.escape(" ".join(words.split()))


def _saved(fig: Figure, kind: str) -> str:
    undated = {"CreationDate": None}  # so that building the book again gives the same page
    file = io.BytesIO()
    fig.savefig(file, format=kind, dpi=160, facecolor="white", metadata=undated)
    return base64.b64encode(file.getvalue()).decode()
