"""The notebooks as a reader uses them: with its settings changed, and in JupyterLab."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time

import nbformat
import pytest
from nbclient import NotebookClient

from .miniature import ROOT

pytestmark = pytest.mark.reader

ATTEMPT = "mu = m = n = T = K = L = X = eta = gamma = w = x = y = step = grid = train = history = 2"
NOTEBOOKS = [*ROOT.glob("book/*.ipynb"), *ROOT.glob("notebooks/*.ipynb")]
EDITS = sorted(ROOT.glob("tests/site/edits/*.json"))  # for each page, {old text: new text}


@pytest.mark.parametrize("edits", EDITS, ids=lambda path: path.stem)
def test_a_downloaded_notebook_runs_with_its_settings_changed_and_again(
    edits, tmp_path, monkeypatch
):
    [path] = [x for x in NOTEBOOKS if x.stem == edits.stem]
    notebook = nbformat.read(path, as_version=4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    for old, new in json.loads(edits.read_text("utf-8")).items():
        [cell] = [cell for cell in code if old in cell.source]  # each setting is typed once
        cell.source = cell.source.replace(old, new)
    for cell in code:
        if "attempt" in cell.metadata.get("tags", []):
            cell.source = ATTEMPT
    monkeypatch.delenv("PYTEST_CURRENT_TEST")  # a reader's kernel knows nothing of tests
    monkeypatch.delenv("HOSTAB_STRICT", raising=False)
    monkeypatch.setenv("TQDM_DISABLE", "1")
    client = NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}})
    with client.setup_kernel():
        client.execute(cleanup_kc=False)
        shown = [i for i, cell in enumerate(notebook.cells) if shows_a_figure(cell)]
        assert shown
        for i in shown:  # a reader goes back to one after Run All
            client.execute_cell(notebook.cells[i], i)
    assert not [x.text for cell in code for x in cell.outputs if x.get("name") == "stderr"]


def shows_a_figure(cell):
    """Or a slider."""
    shown = json.dumps(cell.get("outputs", []))
    return any(mark in shown for mark in ("hs-figure", "hs-explorer", "image/png"))


def test_a_progress_bar_in_a_notebook_leaves_no_red_strip(monkeypatch):
    monkeypatch.delenv("TQDM_DISABLE", raising=False)
    slow = """
import time
from hostab_nb._basics import progress
for _ in progress(range(8), 8, "UD"):
    time.sleep(0.5)
"""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(slow)])
    NotebookClient(notebook, timeout=60, kernel_name="python3").execute()
    assert {output.name for output in notebook.cells[0].outputs} == {"stdout"}  # stderr is red


@pytest.fixture
def lab(tmp_path):
    """`make lab`'s own command, on a copy of the pages, with no settings of the user's."""
    for name in ("book", "notebooks"):
        shutil.copytree(ROOT / name, tmp_path / name)
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    [flag] = [x for x in (ROOT / "Makefile").read_text().split() if x.startswith("--LabApp")]
    command = [sys.executable, "-m", "jupyterlab", flag, "--no-browser", "--allow-root"]
    command += ["--ip=127.0.0.1", f"--port={port}", "--IdentityProvider.token=reader"]
    command += ["--LabApp.news_url=", "--LabApp.extension_manager=readonly"]
    command += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    own = {"JUPYTER_CONFIG_DIR": str(tmp_path / ".config"), "HOSTAB_STRICT": "0"}
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | own) as server:
        try:
            for _ in range(1200):
                with socket.socket() as probe:
                    if not probe.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}/?token=reader"
        finally:
            server.terminate()


def test_jupyterlab_opens_on_the_front_page_and_boxes_and_folds(browser, lab):
    page = browser.new_page(viewport={"width": 1300, "height": 900})
    page.set_default_timeout(240_000)
    page.goto(lab)
    page.get_by_role("heading", name="Can tuning overfit").wait_for()
    page.get_by_role("link", name="restored", exact=True).click()
    errata = page.locator(".jp-MarkdownViewer")
    errata.get_by_role("heading", name="What we worked from").wait_for()
    assert "{glue" not in errata.inner_text()

    errata.get_by_role("link", name="Definition 7").click()  # of chapter D
    chapter = page.locator(".jp-NotebookPanel:visible")
    chapter.get_by_role("heading", name="Definition 7").wait_for()
    page.get_by_text("| Idle").wait_for()
    page.locator(".lm-MenuBar-itemLabel", has_text="Run").click()
    page.locator("[data-command='runmenu:run-all']").click()
    page.get_by_text("| Busy").wait_for()
    chapter.locator("style.hs-lab").wait_for(state="attached")
    page.wait_for_function(
        "!document.querySelector('.jp-Notebook-ExecutionIndicator[data-status=busy]')"
    )
    assert chapter.get_by_role("heading", name="Exercise 3").is_visible()
    assert not chapter.locator("p:visible", has_text="For two sides").count()  # its solution
    box = chapter.locator(".jp-MarkdownOutput", has_text="The gap of one run").first
    assert box.evaluate("e => getComputedStyle(e).borderLeftWidth") == "4px"
    assert box.locator("mjx-container[display]").count() >= 1  # the result itself is inside
