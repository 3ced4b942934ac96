"""The recorded runs that the reader drives, and the files under them, opened from disk."""

import io
from pathlib import Path

import pandas as pd
import pytest
from markdown_it import MarkdownIt

import hostab_nb as hs
from hostab_nb.display.figures import explore

from . import checks, sliders

pytestmark = pytest.mark.site


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """A page with the cell's outputs, and room to scroll."""
    parts = ['<meta charset=utf-8><meta name=viewport content="width=device-width">']

    def publish(bundle):
        parts.append(bundle.get("text/html") or MarkdownIt().render(bundle["text/markdown"]))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hostab_nb.display._explorer.publish", publish)
        explore("A caption.")
    path = tmp_path_factory.mktemp("driven") / "page.html"
    path.write_text("".join(parts) + '<div style="height:2000px"></div>', encoding="utf-8")
    return path


@pytest.fixture
def explorer(browser, path):
    with checks.visit(browser, path, width=390) as seen:
        yield seen.page.locator(".hs-explorer")
        assert checks.faults(seen) == []


def picked(explorer):
    return sliders.plotted(explorer)["pick"], explorer.locator("output").text_content()


def test_every_view_reads_out_the_recorded_means(explorer):
    assert picked(explorer) == (["feature learning", 256], "10,000")
    assert sliders.faults(explorer) == []


def test_the_comparison_fails_on_swapped_curves(browser, path, tmp_path):
    text = path.read_text("utf-8").replace("UD test", "@@").replace("CV test", "UD test")
    damaged = tmp_path / "page.html"
    damaged.write_text(text.replace("@@", "CV test"), "utf-8")
    with checks.visit(browser, damaged) as seen:
        assert sliders.faults(seen.page.locator(".hs-explorer"))[0].startswith("wrong value")


def test_the_keyboard_reaches_everything_and_a_task_offers_only_its_own_k(explorer):
    def press(*keys):
        for key in keys:
            explorer.page.keyboard.press(key)
        return picked(explorer)

    assert press("Tab", "Home") == (["feature learning", 256], "1")
    assert press("Tab", "ArrowRight") == (["feature learning", 256], "2")
    assert press("Tab", "Tab", *3 * ["ArrowLeft"]) == (["feature learning", 16], "2")
    assert press("Shift+Tab", "ArrowRight") == (["data reweighting", 64], "2")
    offered = explorer.get_by_role("group", name="K", exact=True).locator("label:visible")
    assert offered.all_text_contents() == ["64", "128", "256", "512"]


def test_a_finger_picks_drags_and_can_still_scroll(browser, path):
    phone = {"viewport": {"width": 390, "height": 700}, "has_touch": True, "is_mobile": True}
    with browser.new_context(**phone, offline=True) as context:
        page = context.new_page()
        page.goto(path.as_uri())
        explorer, drawn = page.locator(".hs-explorer"), page.locator(".hs-curve").first
        explorer.get_by_role("radio", name="data reweighting").tap()
        explorer.get_by_role("radio", name="512").tap()
        assert picked(explorer) == (["data reweighting", 512], "5,000")
        whole, controls = drawn.get_attribute("d"), explorer.locator("form").bounding_box()
        tick = explorer.locator(".hs-x-tick").get_by_text("10", exact=True).bounding_box()
        sliders.swipe(page, (330, 100), (250, 100), (tick["x"] + tick["width"] / 2, 100))
        assert picked(explorer)[1] == "10"
        assert drawn.get_attribute("d") == "L".join(whole.split("L")[:4])  # steps 1, 2, 5 and 10
        assert explorer.locator("form").bounding_box() == controls


@pytest.mark.parametrize("start", ["> svg", "input[type=range]"])
def test_scrolling_past_it_with_a_finger_moves_nothing(browser, path, start):
    phone = {"viewport": {"width": 390, "height": 700}, "has_touch": True, "is_mobile": True}
    with browser.new_context(**phone, offline=True) as context:
        page = context.new_page()
        page.goto(path.as_uri())
        explorer = page.locator(".hs-explorer")
        box = explorer.locator(start).bounding_box()
        y = box["y"] + box["height"] / 2
        sliders.swipe(page, (200, y), (201, y - 5), (203, y - 50), (205, y - 110))
        page.wait_for_function("scrollY > 0")
        assert picked(explorer)[1] == "10,000"


def test_the_downloads_are_the_view_that_is_picked(explorer):
    for choice in ("data reweighting", "512"):
        explorer.get_by_role("radio", name=choice).check()
    assert "MNIST" in explorer.locator(".hs-note").text_content()
    name, picture = sliders.download(explorer, "figure (SVG)")
    assert name == "page-loss-task-data-reweighting-K-512.svg" and "K = 512" in picture
    assert explorer.locator(".hs-curve").first.get_attribute("d") in picture
    saved = pd.read_csv(io.StringIO(sliders.download(explorer, "data (CSV)")[1])).set_index("t")
    runs = hs.experiments.recorded().query("figure == 'g1-ud' and task == 'dr' and K == 512")
    means = runs.groupby("step").test_loss.mean()[saved.index]
    assert len(saved) > 30 and (saved["UD test"] - means).abs().max() < 0.00051


def test_without_javascript_there_is_a_picture_and_both_files_download(browser, path):
    with browser.new_context(java_script_enabled=False, offline=True) as context:
        page, files = context.new_page(), {}
        page.goto(path.as_uri())
        assert page.get_by_alt_text("Feature learning, K = 256").bounding_box()["height"] > 200
        for link in page.locator(".hs-take-aways a").all():
            with page.expect_download() as download:
                link.click()
            files[download.value.suggested_filename] = Path(download.value.path())
        assert files["ud-and-cv-fl-K256.pdf"].read_bytes().startswith(b"%PDF")
        saved = pd.read_csv(files["ud-and-cv-fl-K256.csv"]).set_index("step")
        runs = eval(page.locator(".hs-take-aways code").text_content(), {"hs": hs})
    means = runs.query("task == 'fl' and K == 256").groupby(["algorithm", "step"]).test_loss.mean()
    assert len(saved) == len(means["cv"])
    assert (saved["CV test"] - means["cv"]).abs().max() < 0.00051


def test_it_stays_small(explorer, path):
    assert len(explorer.get_attribute("data-spec")) < 30_000
    assert path.stat().st_size < 300_000
