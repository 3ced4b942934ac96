"""A results folder as people keep it, and the names of its runs."""

import errno
import os
import shutil
from dataclasses import fields, replace

import pandas as pd
import pytest

import hostab_nb as hs
from hostab_nb.experiments import _runner, _store, learned_weights, load, run
from hostab_nb.experiments._work import Progress

from .test_store import CV, UD, folder, pristine, tables  # noqa: F401

# ruff: noqa: F811


def copy_files(folder):
    for path in list((folder / "g1-ud").iterdir()):
        shutil.copy(path, path.with_name(path.name.replace("seed0", "seed0 (1)")))


HABITS = {
    "a copied folder": lambda f: shutil.copytree(f / "g1-ud", f / "a copy"),
    "copied files": copy_files,
    "a summary": lambda f: (f / "g1-ud/summary-seed0.csv").write_text("K,gap\n"),
    "a summary like a run": lambda f: (f / "g1-ud/dr-ud-K3-mean-seed0.csv").write_text("K\n"),
    "notes": lambda f: (f / "g1-ud/notes-seed0.json").write_text("{}"),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("habit", HABITS)
def test_other_files_change_nothing(pristine, folder, habit):
    HABITS[habit](folder)
    pd.testing.assert_frame_equal(load(folder), load(pristine))
    assert set(run([UD, replace(UD, seed=1)], folder, quiet=True).seed) == {0, 1}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("place", [".", "other machine/g1-ud", "a/b/c"])
def test_runs_at_any_depth_are_loaded(pristine, folder, place):
    (folder / place).mkdir(parents=True, exist_ok=True)
    for path in list((folder / "g1-ud").iterdir()):
        path.rename(folder / place / path.name)
    found, wanted = (load(x).sort_values(["figure", "K", "step"]) for x in (folder, pristine))
    assert found.val_loss.tolist() == wanted.val_loss.tolist()
    assert learned_weights(UD.name, folder).equals(learned_weights(UD.name, pristine))


def test_copies_with_other_numbers_are_all_loaded_and_named(pristine, folder):
    row = {"K": 3, "m": 20, "seed": 0, "step": 6, "val_loss": 7.0, "test_loss": 8.0}
    other = Progress(6, [[0.0]], [row], status="finished")
    _store.save(folder, "elsewhere/dr-ud-K3-seed0", UD, other, "cpu")
    with pytest.warns(UserWarning, match=f"other numbers.*elsewhere/dr-ud-K3-seed0, {UD.name}"):
        results = load(folder)
    assert len(results) == len(load(pristine)) + 1 and results.val_loss.max() == 7
    with pytest.raises(ValueError, match="other numbers at step 6 .one is"):
        hs.display.figures.draw("g1-ud", results)
    assert set(run([UD], folder, quiet=True).run) == {UD.name}


def test_merged_profiles_are_remarked(folder, tmp_path):
    run([replace(UD, profile="quick", figure="g3")], tmp_path / "other", quiet=True)
    shutil.copytree(tmp_path / "other", folder, dirs_exist_ok=True)
    with pytest.warns(UserWarning, match="custom and quick"):
        assert load(folder).run.nunique() == 3


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    run([UD], "~/x", quiet=True)
    assert [path.name for path in tmp_path.iterdir()] == ["x"]
    assert len(load("~/x")) == 7 and len(learned_weights(UD.name, "~/x")) == 40


@pytest.mark.parametrize("ending", ["csv", "json"])
def test_the_rest_loads_beside_a_damaged_run(folder, ending):
    (folder / f"{UD.name}.{ending}").write_text("?")
    with pytest.raises(ValueError, match="skip_damaged"):
        load(folder)
    with pytest.warns(UserWarning, match=UD.name):
        assert set(load(folder, skip_damaged=True).run) == {CV.name}


def test_a_sweep_gets_names_of_its_own_and_finds_them_again(folder, monkeypatch):
    noisy = UD.task_args | {"noise": 0.1}
    changes = [{"T": 7}, {"outer_lr": 1}, {"batch_size": 8}, {"task_args": noisy}, {}]
    sweep, before = [replace(UD, **change) for change in changes], tables(folder)
    first = run(sweep, folder, quiet=True)
    assert first.run.nunique() == 5 and first.run.iloc[-1] == UD.name
    assert before.items() <= tables(folder).items()
    assert len(first[["T", "outer_lr", "batch_size", "task_args"]].drop_duplicates()) == 5
    monkeypatch.setattr(_runner, "advance", None)
    assert set(run(sweep[::-1], folder, quiet=True).run) == set(first.run)


@pytest.mark.parametrize("noise", [0, 0.2, 1])
def test_the_share_of_noisy_labels(noise):
    task = hs.experiments.data_reweighting(noise=noise)
    wrong = (task.train[1] != task.true_labels).double().mean()
    assert wrong == pytest.approx(0.9 * noise, abs=0.02 * noise**0.5)


@pytest.mark.parametrize("way", [{"warm_start": True}, {"method": "truncated", "method_steps": 2}])
def test_other_methods_are_stored_and_resume(way, folder, monkeypatch):
    monkeypatch.setattr(_runner, "_SLICE", 0)
    s = replace(UD, **way)
    rows = run([s], folder, quiet=True)
    task = hs.experiments.data_reweighting(0, **UD.task_args)
    options = {"inner": hs.SGD(3, 0.3, batch_size=16), "outer": hs.SGD(6, 10, batch_size=16)}
    options |= way if s.warm_start else {"method": hs.Truncated(2)}
    direct = hs.ud(task.problem, task.train, task.val, **options).history
    assert rows.val_loss.tolist() == pytest.approx(direct.val_loss.tolist(), abs=2e-6)


def test_a_failed_write_names_its_file(tmp_path, monkeypatch):
    def fsync(file):
        if (tmp_path / "g1-ud").exists():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(OSError, match=f"No space.*{UD.name}.json"):
        run([UD], tmp_path, quiet=True)


def test_folders_that_were_filled_apart_can_be_merged(folder, tmp_path):
    other = replace(UD, outer_lr=1)
    run([other], tmp_path / "other", quiet=True)
    shutil.copytree(tmp_path / "other", folder, dirs_exist_ok=True)
    assert set(load(folder).query("algorithm == 'ud'").outer_lr) == {1, 10}


def test_every_setting_changes_the_name():
    changes = {"figure": "f", "task": "fl", "algorithm": "cv", "K": (2,), "m": (5,)}
    changes |= {"task_args": {}, "profile": "p", "method": "truncated", "inner_decay": 1e-9}
    for setting in fields(UD):
        base = CV if setting.name in ("K", "m") else UD
        if setting.name == "resplit":
            base = replace(UD, task="fl")
        if setting.name == "val_only":
            base = replace(UD, algorithm="sgd", K=(1,), outer_lr=0)
        value = getattr(base, setting.name)
        if setting.name in changes:
            value = changes[setting.name]
        elif setting.type is bool:
            value = not value
        else:
            value += 1 if setting.type is int else 0.25
        renamed = replace(base, **{setting.name: value}).name
        assert renamed.split("/")[1] != base.name.split("/")[1], setting.name
    assert replace(CV, K=(2, 3)).name != CV.name


def test_equal_settings_have_one_name_in_every_version():
    whole, real = (replace(UD, task_args={"noise": zero}) for zero in (0, 0.0))
    assert whole.name == real.name
    assert UD.name == "g1-ud/dr-ud-K3-e04d33a209ab-seed0"


def test_weights_are_found_by_any_name_that_fits_one_run(folder):
    short = "g1-ud/dr-ud-K3-seed0"
    assert learned_weights(short, folder).equals(learned_weights(UD.name, folder))
    run([replace(UD, outer_lr=1)], folder, quiet=True)
    with pytest.raises(ValueError, match=f"fits several runs.*{UD.name}"):
        learned_weights(short, folder)
    paper = hs.experiments.grid("g1-ud", "paper", [0])[-1]
    assert learned_weights(paper.name).equals(learned_weights("g1-ud/dr-ud-K512-seed0"))


def test_a_name_that_another_run_was_given_is_not_overwritten(folder):
    other = replace(UD, outer_lr=1)
    for ending in ("json", "csv", "lam.csv"):
        (folder / f"{UD.name}.{ending}").rename(folder / f"{other.name}.{ending}")
    with pytest.raises(ValueError, match="holds a run with other settings"):
        run([other], folder, quiet=True)
