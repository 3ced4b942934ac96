"""A results folder that a release wrote still opens, and its unfinished runs resume."""

import json
import shutil

import pandas as pd
import pytest

from hostab_nb.experiments import _store, _work, learned_weights, load, run

from . import cases, format2, format3

# For each folder: its runs, and the rows that the release gave once all of them had ended.
FOLDERS = {
    "format1": (cases.FINISHED + cases.UNFINISHED, "rows.csv"),
    "format2": (format2.ENDED + format2.UNFINISHED, "rows2.csv"),
    "format3": (format3.ENDED + format3.UNFINISHED, "rows3.csv"),
}


def assert_released(rows, wanted):
    rows, wanted = (x.sort_values(["run", "K", "step"], ignore_index=True) for x in (rows, wanted))
    pd.testing.assert_frame_equal(rows[list(wanted)], wanted, check_dtype=False, atol=1e-4)


@pytest.mark.parametrize("name", FOLDERS)
def test_a_folder_opens_and_its_runs_resume(name, tmp_path, capsys):
    folder = shutil.copytree(cases.HERE / name, tmp_path / "results")
    runs, rows_file = FOLDERS[name]
    released = pd.read_csv(cases.HERE / rows_file)
    ended = {path: path.read_bytes() for path in folder.glob("*/*-seed0.*")}
    names = sorted(folder.glob("*/*.json"))

    with pytest.warns(UserWarning, match="unfinished"):
        assert_released(load(folder).query("~diverged"), released.query("seed == 0"))
    rows = run(runs, folder)
    assert_released(rows.query("~diverged"), released)
    assert set(rows.held_out) == {each.held_out for each in runs}
    begun = len(list((cases.HERE / name).glob("*/*.npz")))
    assert f"({begun} of them begun)" in capsys.readouterr().out
    assert sorted(folder.glob("*/*.json")) == names
    assert all(path.read_bytes() == content for path, content in ended.items())
    assert {json.loads(path.read_text())["format"] for path in names if path not in ended} == {3}


def test_an_old_run_without_rows_is_shown():
    with pytest.warns(UserWarning, match="unfinished"):
        rows = load(cases.HERE / "format2")
    assert rows.query("diverged").inner_lr.tolist() == [format2.DIVERGED.inner_lr]


def test_a_resumed_run_keeps_the_versions_that_began_it(tmp_path, monkeypatch):
    folder = shutil.copytree(cases.HERE / "format1", tmp_path / "results")
    path = folder / "g1-ud/dr-ud-K3-seed1.json"
    began = json.loads(path.read_text())["versions"]
    monkeypatch.setattr(_work, "_versions", lambda: {"torch": "later"})
    run(cases.UNFINISHED[:1], folder, quiet=True)
    about = json.loads(path.read_text())
    assert (about["earlier_versions"], about["versions"]) == ([began], {"torch": "later"})


@pytest.mark.filterwarnings("ignore:left out")
def test_a_run_in_two_formats_counts_once(tmp_path):
    shutil.copytree(cases.HERE / "format1", tmp_path, dirs_exist_ok=True)
    # Its own numbers are stored again, since another processor would compute other last digits.
    old = _store.stored_runs(tmp_path)["g1-ud/dr-ud-K3-seed0"]
    rows, lam = old.table().to_dict("records"), old.table("lam.csv").lam
    progress = _work.Progress(cases.UD.T, [lam], rows, status="finished")
    _store.save(tmp_path, cases.UD.name, cases.UD, progress, "cpu")
    assert len(load(tmp_path).query("algorithm == 'ud'")) == cases.UD.T + 1
    assert len(learned_weights(cases.UD.name, tmp_path)) == 40
