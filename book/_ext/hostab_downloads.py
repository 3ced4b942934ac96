"""Sphinx extension: a figure's files must say which chapter they are from, and what they hold."""

import csv
import io
import re
from collections import Counter
from urllib.parse import unquote

from sphinx.util import logging

logger = logging.getLogger(__name__)
FILE = re.compile(r'<a download="([^"]+)" href="data:([^,]*),([^"]*)"')


def faults(page, html):
    """What is wrong with the downloads of one page."""
    chapter = page.split("/")[-1].split("_")[0]
    files = FILE.findall(html)
    for name, count in Counter(name for name, _, _ in files).items():
        if not name.startswith(f"{chapter}-"):
            yield f'the name of {name} must start with its chapter: give name="{chapter}-..."'
        if count > 1:
            yield f"{count} files are called {name}: give each figure a name of its own"
    for name, kind, content in files:
        if kind.startswith("text/csv"):
            rows = csv.DictReader(io.StringIO(unquote(content)))
            for series in sorted({row.get("series", "") for row in rows}):
                if series.startswith("unnamed"):
                    yield f'{name} has the series "{series}": give it a label='


def check_downloads(app, pagename, templatename, context, doctree):
    for fault in faults(pagename, context.get("body", "")):
        logger.warning(fault, location=pagename)


def setup(app):
    app.connect("html-page-context", check_downloads)
    return {"parallel_read_safe": True}
