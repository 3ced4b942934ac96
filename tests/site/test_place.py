"""A reader keeps their place and their open folds, in Chromium and in Firefox."""

import shutil

import pytest

from . import drivers
from .conftest import missing

pytestmark = pytest.mark.site

SETTLED = """(async () => {
  await window.MathJax?.startup?.promise;
  await document.fonts.ready;
  await new Promise((done) => setTimeout(done, 700));
})()"""
PARAGRAPH = "[...document.querySelectorAll('article p')].find(p => p.textContent.startsWith('{}'))"
OPEN_FOLDS = "[...document.querySelectorAll('details.hs-fold[open]')].map(e => e.parentElement.id)"


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    if not program:
        missing("needs firefox on PATH")
    with drivers.firefox(program, tmp_path_factory.mktemp("firefox")) as driver:
        yield driver


@pytest.fixture(params=["chromium", "firefox"])
def reader(request):
    if request.param == "firefox":
        driver = request.getfixturevalue("firefox")
        driver.open("about:blank")
        yield driver
    else:
        with request.getfixturevalue("browser").new_context(offline=True) as context:
            yield drivers.Chromium(context.new_page())


@pytest.fixture
def long_page(miniature):
    return miniature.page("book/long").as_uri()


def height_of(reader, words):
    return reader.evaluate(f"{PARAGRAPH.format(words)}.getBoundingClientRect().top")


def read_on_to(reader, words):
    reader.evaluate(SETTLED)
    options = "{block: 'center', behavior: 'instant'}"
    reader.evaluate(f"{PARAGRAPH.format(words)}.scrollIntoView({options})")
    return height_of(reader, words)


def assert_at(reader, words, height):
    reader.wait_until(f"document.readyState === 'complete' && !!{PARAGRAPH.format(words)}")
    reader.evaluate(SETTLED)
    drivers.wait_for(lambda: abs(height_of(reader, words) - height) < 3, seconds=15)


def test_a_reload_keeps_the_paragraph_and_not_the_links_target(reader, long_page):
    reader.open(f"{long_page}#theorem-2")
    reader.evaluate(SETTLED)
    drivers.wait_for(lambda: 0 < height_of(reader, "Statement 2.") < 300)
    height = read_on_to(reader, "Remark 9.")
    reader.reload()
    assert_at(reader, "Remark 9.", height)


@pytest.mark.parametrize("link", ["A.html", "#theorem-1"], ids=["other page", "same page"])
def test_going_back_returns_to_the_paragraph(reader, long_page, link):
    reader.open(f"{long_page}#theorem-2")
    height = read_on_to(reader, "Remark 9.")
    reader.click(f"#after-theorem-9 p a[href$='{link}']")
    reader.evaluate(SETTLED)
    assert reader.evaluate("scrollY") < 500
    reader.back()
    assert_at(reader, "Remark 9.", height)


def test_a_reload_keeps_the_open_proofs(reader, long_page):
    reader.open(long_page)
    opened = [f"proof-of-theorem-{number}" for number in (2, 4, 7)]
    for number in (2, 4, 7):
        read_on_to(reader, f"Statement {number}.")
        reader.click(f"#proof-of-theorem-{number} summary")
    height = read_on_to(reader, "Argument 7.")
    reader.reload()
    assert_at(reader, "Argument 7.", height)
    assert reader.evaluate(OPEN_FOLDS) == opened


def test_a_link_to_the_present_address_still_leads_to_its_target(reader, long_page):
    reader.open(f"{long_page}#theorem-1")
    read_on_to(reader, "Remark 9.")
    reader.click("#after-theorem-9 p a[href$='#theorem-1']")
    drivers.wait_for(lambda: 0 < height_of(reader, "Statement 1.") < 300)


@pytest.fixture
def slow_page(miniature):
    """The long page, whose formulas are set only once `typeset()` is called."""
    wait = """<script>MathJax.startup = {pageReady: () =>
      new Promise((go) => (window.typeset = go)).then(() => MathJax.startup.defaultPageReady())}
    </script></head>"""
    path = miniature.page("book/slow")
    source = miniature.page("book/long").read_text("utf-8")
    path.write_text(source.replace("</head>", wait), "utf-8")
    return path.as_uri()


def test_a_scroll_before_the_formulas_are_set_goes_on_from_the_place(reader, slow_page):
    reader.open(slow_page)
    reader.wait_until("!!window.typeset")
    reader.evaluate("typeset()")
    height = read_on_to(reader, "Remark 9.")
    reader.click("#after-theorem-9 p a[href$='A.html']")
    reader.evaluate(SETTLED)
    reader.back()
    reader.wait_until("!!window.typeset")
    assert 0 < height_of(reader, "Remark 9.") < 900  # it does not wait at the top
    before = reader.evaluate("scrollY")
    reader.wheel(40)
    drivers.wait_for(lambda: abs(reader.evaluate("scrollY") - before - 40) < 2, seconds=15)
    reader.evaluate("typeset()")
    assert_at(reader, "Remark 9.", height - 40)


@pytest.mark.parametrize("how", ["reload", "back"])
def test_a_slider_keeps_its_value(reader, miniature, how):
    reader.open(miniature.page("notebooks/A").as_uri())
    reader.evaluate(SETTLED)
    value = "document.querySelector('.hs-explorer').plotted.values[0]"
    reader.click(".hs-explorer input")
    moved = reader.evaluate(value)
    assert moved != 2
    if how == "back":
        reader.click("a.right-next")
        reader.wait_until("location.pathname.endsWith('long.html')")
    getattr(reader, how)()
    reader.wait_until("document.readyState === 'complete' && location.pathname.endsWith('A.html')")
    assert reader.evaluate(value) == moved


def test_the_contents_mark_the_section_after_a_jump(reader, long_page):
    marked = "[...document.querySelectorAll('.page-toc a.active')].map(a => a.hash).join()"
    reader.open(f"{long_page}#theorem-2")
    reader.evaluate(SETTLED)
    # No heading is near the top of the screen, as in the middle of a long section.
    reader.evaluate(f"{PARAGRAPH.format('Remark 9.')}.style.height = '3000px'")
    read_on_to(reader, "Remark 9.")
    drivers.wait_for(lambda: reader.evaluate(marked) == "#after-theorem-9", seconds=15)


def test_back_closes_an_enlarged_figure_and_closing_it_leaves_no_step(reader, miniature, long_page):
    is_open = "!!document.querySelector('dialog.hs-large')"
    reader.open(long_page)
    reader.open(miniature.page("notebooks/A").as_uri())
    for close in (reader.back, lambda: reader.click("dialog.hs-large button")):
        reader.evaluate(SETTLED)
        reader.click(".hs-figure img")
        reader.wait_until(is_open)
        close()
        reader.wait_until(f"!{is_open} && location.pathname.endsWith('A.html')")
    reader.back()
    reader.wait_until("location.pathname.endsWith('long.html')")
