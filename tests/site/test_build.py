"""The Sphinx extensions, on a miniature book: what is executed when, and what a page becomes."""

import shutil

import pytest
from bs4 import BeautifulSoup

from . import checks
from .miniature import Miniature

pytestmark = pytest.mark.site


@pytest.fixture
def book(miniature, tmp_path):
    """The built miniature, with its cache, in a folder that a test may change."""
    shutil.copytree(miniature.folder, tmp_path / "book", ignore=shutil.ignore_patterns(".doctrees"))
    return Miniature(tmp_path / "book")


def front_page(book):
    return book.page("book/index").read_text(encoding="utf-8")


def test_a_cold_build_executes_each_page_once_and_quotes_a_later_page(miniature):
    assert miniature.runs() == ["A", "index"]
    assert ">0.125<" in front_page(miniature)


def test_pages_are_executed_again_only_when_the_package_changes(book):
    assert book.build().returncode == 0
    assert book.runs() == ["A", "index"]

    book.edit(".installed/hostab_nb/probe.py", "1", "3 + 0")
    stale = book.build()
    assert stale.returncode != 0 and "is [0.375], not [0.125]" in stale.stdout
    # As another processor might have rounded it:
    book.edit("book/index.md", "ratio is [0.125]", "ratio is [0.376]")
    assert book.build().returncode == 0
    assert book.runs() == ["A", "A", "index", "index"]
    assert ">0.375<" in front_page(book)


def test_a_key_that_is_no_longer_recorded_fails_every_build(book):
    book.edit("notebooks/A.ipynb", "display.ratio(", "# display.ratio(")
    book.edit("book/index.md", "# Front", "# Front\n\n{nonsense}`role`")  # warns only when read
    for _ in range(2):
        build = book.build()
        assert build.returncode != 0
        assert "'lemma' not found" in build.stdout and "nonsense" in build.stdout


def test_a_quoted_number_must_be_shown_where_it_is_recorded(book):
    book.edit(
        "book/index.md",
        '[0.125](../notebooks/A.ipynb "lemma:.3f")',
        '[12%](../notebooks/A.ipynb "lemma:.0%")',
    )
    build = book.build()
    assert build.returncode != 0 and "does not show 12%" in build.stdout


def test_equal_numbers_lead_each_to_its_own_output(miniature):
    page = BeautifulSoup(miniature.page("notebooks/A").read_text("utf-8"), "html.parser")
    assert page.find(id="value-lemma-3f").parent.text.startswith("Measured")
    assert page.find(id="value-twin-3f").parent.text.startswith("The twin")


def test_a_number_whose_place_is_in_doubt_fails_the_build(book):
    late = "display.say('Other words.'); display.record('twin', 0.125); display.say(r"
    book.edit("notebooks/A.ipynb", "display.say(r", late)
    build = book.build()
    assert build.returncode != 0 and "twin:.3f shows 0.125 in 2 places" in build.stdout


def test_text_that_no_longer_fits_fails_the_build(book):
    book.edit("notebooks/A.ipynb", "expected=(0, 1)", "expected=(0.5, 1)")
    build = book.build()
    assert build.returncode != 0 and "this ratio lies between 0.5 and 1" in build.stdout


def test_a_download_that_does_not_say_what_it_holds_fails_the_build(book):
    figure = (
        "fig, ax = plt.subplots(); ax.plot([1]); display.show(fig, 'c', alt='a', name='twin'); "
    )
    book.edit("notebooks/A.ipynb", "fig, ax = plt", f"{2 * figure}fig, ax = plt")
    build = book.build()
    assert build.returncode != 0
    for fault in ("start with its chapter", "2 files are called twin.csv", 'series "unnamed 1'):
        assert fault in build.stdout


def test_a_failing_cell_fails_the_build_and_is_shown(book):
    book.edit("book/index.md", "with open", "1 / 0\nwith open")
    build = book.build()
    assert build.returncode != 0
    assert "index.md" in build.stdout and "ZeroDivisionError" in build.stdout


def test_a_result_is_boxed_up_to_the_end_of_its_cell(browser, miniature):
    with checks.visit(browser, miniature.page("notebooks/A")) as seen:
        (box,) = seen.page.locator(".hs-statement").all()
        assert "Boxed" in box.inner_text() and "remark" not in box.inner_text()
        assert box.evaluate("e => getComputedStyle(e).borderLeftWidth") == "4px"


def test_the_text_and_code_of_a_solution_unfold_together(browser, miniature):
    page = browser.new_page()
    page.goto(miniature.page("notebooks/A").as_uri())
    solution = [page.get_by_text("The answer in words."), page.get_by_text("42", exact=True)]
    assert page.get_by_text("The next exercise.").is_visible()
    assert not any(part.is_visible() for part in solution)
    assert not page.get_by_text("Your attempt").is_visible()
    page.locator("summary", has_text="Solution").click(position={"x": 5, "y": 10})
    assert all(part.is_visible() for part in solution)


def test_outputs_are_typeset(browser, miniature):
    with checks.visit(browser, miniature.page("notebooks/A")) as seen:
        output = seen.page.locator(".cell_output").first
        assert output.locator("p:has-text('A sentence') mjx-container").count() == 1
        assert output.locator("figcaption mjx-container").count() == 1
        assert output.locator("th mjx-container").count() == 2
        assert output.locator("td").all_inner_texts() == ["1.5", "a|b"]
        assert output.locator("img").get_attribute("alt") == 'Empty "axes".'  # and only one image


def test_a_figure_is_in_the_contents_and_a_search_finds_it_first(browser, miniature):
    with checks.visit(browser, miniature.page("book/long")) as seen:
        contents = seen.page.locator(".page-toc")
        assert contents.get_by_role("link", name="Figure 1").is_visible()
        assert not contents.get_by_role("link", name="Proof of Theorem 5").is_visible()
        seen.page.goto(f"{miniature.page('search').as_uri()}?q=Figure+1")
        first = seen.page.locator("ul.search li a").first
        assert first.get_attribute("href").endswith("long.html#figure-1")


def test_a_search_hit_opens_at_the_phrase(browser, miniature):
    page = browser.new_page()
    page.goto(f"{miniature.page('book/long').as_uri()}?highlight=nested+cross-validation")
    page.wait_for_function("scrollY > 2000")


def test_an_excerpt_has_neither_the_contents_nor_the_downloads(browser, miniature):
    with checks.visit(browser, miniature.page("search")) as seen:
        source = miniature.page("notebooks/A").read_text("utf-8")
        text = seen.page.evaluate("html => Search.htmlToText(html)", source)
    assert text.split()[:2] == ["Chapter", "Results"]
    assert "Contents" not in text and "Take away" not in text


def test_a_printed_page_has_its_title_once(browser, miniature):
    with checks.visit(browser, miniature.page("notebooks/A")) as seen:
        seen.page.emulate_media(media="print")
        assert [text.strip() for text in seen.page.locator("h1:visible").all_inner_texts()] == [
            "Chapter"
        ]


def test_the_copy_button_shows_on_a_phone(browser, miniature):
    phone = {"viewport": {"width": 390, "height": 700}, "has_touch": True, "is_mobile": True}
    with browser.new_context(**phone, offline=True) as context:
        page = context.new_page()
        page.goto(miniature.page("notebooks/A").as_uri())
        checks.settle(page)
        opacity = page.locator(".copybtn:visible").first.evaluate(
            "e => getComputedStyle(e).opacity"
        )
        assert float(opacity) > 0.5
