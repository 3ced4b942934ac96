"""Sphinx extension: a link such as [0.891](A.ipynb#Theorem-2 "theorem_2:.3f") quotes a number.

As plain Markdown it reads well anywhere. In the book its text is the value that the page gave to
`display.record`, and it leads to those very digits. The build fails if the typed copy is stale, or
if the cell that records the value does not show it.
"""

import math
import re
from functools import cache

import nbformat
from docutils import nodes
from jupyter_cache import get_cache
from myst_nb.core.variables import format_plain_text
from myst_nb.ext.glue import extract_glue_data_cell
from sphinx.addnodes import pending_xref
from sphinx.transforms.post_transforms import SphinxPostTransform
from sphinx.util import logging
from sphinx.util.nodes import make_refnode

logger = logging.getLogger(__name__)
NUMBER = re.compile(r"(\d[\d,]*(?:\.\d+)?)")


@cache
def records(outputs, path):
    """{key: (cell number, value)} of an executed notebook, from the cache of outputs."""
    _, notebook = get_cache(outputs).merge_match_into_notebook(nbformat.read(path, 4))
    return {
        key: (index, output["data"]["text/plain"])
        for index, cell in enumerate(notebook.cells)
        for key, output in extract_glue_data_cell(cell)
    }


def look_up(env, docname, title):
    """The number of the cell that recorded "key:format", and the value as text."""
    key, _, spec = title.partition(":")
    index, value = records(env.mystnb_config.execution_cache_path, env.doc2path(docname))[key]
    return index, re.sub(r"^-", "−", format_plain_text(value, spec))


def anchor(title):
    return nodes.make_id(f"value {title}")


def agree(typed, computed):
    """The same words, and the same numbers but for what another processor could change."""
    ours, theirs = NUMBER.split(typed), NUMBER.split(computed)
    return ours[::2] == theirs[::2] and all(
        math.isclose(
            float(a.replace(",", "")),
            float(b.replace(",", "")),
            rel_tol=0.01,
            abs_tol=1.01 * 10 ** -len(b.partition(".")[2]) if "." in b else 0,
        )
        for a, b in zip(ours[1::2], theirs[1::2], strict=True)
    )


def quotes(doctree):
    return [x for x in doctree.findall(pending_xref) if x.get("title") and x["refdomain"] == "doc"]


def note_quotes(app, doctree):
    found = [(link["reftarget"], link["title"]) for link in quotes(doctree)]
    app.env.metadata[app.env.docname]["hs_quotes"] = found


class FillQuotes(SphinxPostTransform):
    default_priority = 5  # before MyST resolves the links

    def run(self):
        for link in quotes(self.document):
            page, title = link["reftarget"], link["title"]
            try:
                _, text = look_up(self.env, page, title)
            except KeyError as key:
                logger.warning(f"{key} not found among the records of {page}", location=link)
                continue
            if not agree(link.astext(), text):
                logger.warning(f"{title} is [{text}], not [{link.astext()}]", location=link)
            shown = nodes.inline(
                text, text, classes=["hs-quote"] + ["hs-words"] * any(map(str.isalpha, text))
            )
            here = link["refdoc"]
            link.replace_self(make_refnode(self.app.builder, here, page, anchor(title), shown))


def mark_values(app, doctree, docname):
    """Put an anchor on the paragraph or table entry that shows each quoted value."""
    cells = {x["cell_index"]: x for x in doctree.findall(nodes.container) if "cell_index" in x}
    everyone = (quote for each in app.env.metadata.values() for quote in each.get("hs_quotes", []))
    for title in sorted({title for page, title in everyone if page == docname}):
        try:
            index, text = look_up(app.env, docname, title)
        except KeyError:
            continue  # the page that quotes it says so
        paragraphs = cells[index].findall(nodes.paragraph) if index in cells else []
        digits = re.compile(rf"(?<![\d.]){re.escape(text)}")
        place = next((x for x in paragraphs if digits.search(plain(x))), None)
        if place is None:
            logger.warning(f"the cell that records {title} does not show {text}", location=docname)
        else:
            place.insert(0, nodes.inline(ids=[anchor(title)], classes=["hs-target"]))


def plain(paragraph):
    return paragraph.astext().replace("{,}", ",")


def setup(app):
    app.connect("doctree-read", note_quotes)
    app.add_post_transform(FillQuotes)
    app.connect("doctree-resolved", mark_values)
    return {"parallel_read_safe": True}
