"""A stored run holds the numbers of hs.ud and hs.cv, however it was sliced."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import hostab_nb as hs
from hostab_nb.experiments import (
    Settings,
    _image_scores,
    _image_search,
    _image_training,
    _settings,
    _work,
    grid,
)
from hostab_nb.experiments._settings import task_of

SIZES = {
    "dr": {"n_train": 60, "n_val": 30, "n_test": 40, "hidden": 8},
    "fl": {"dataset": "mnist", "val_per_class": 3, "features": 8, "hidden": 8},
}


def small(task, algorithm, **changes):
    usual = {"K": (5,), "T": 12, "inner_lr": 0.3, "outer_lr": 1.0, "batch_size": 16, "draws": 6}
    return Settings(
        figure="f", task=task, algorithm=algorithm, seed=3, task_args=SIZES[task], **usual | changes
    )


def finish(settings, seconds=1e9):
    progress, slices = _work.Progress(), 0
    while progress.status == "running":
        progress, slices = _work.advance(settings, progress, "cpu", seconds), slices + 1
    return progress, slices


@pytest.mark.parametrize("name", ["dr", "fl"])
def test_ud_rows_are_those_of_ud(name):
    s = small(name, "ud", inner_decay=0.1, outer_decay=0.05)
    task, rows = task_of(s), pd.DataFrame(finish(s)[0].rows)
    inner, outer = hs.SGD(5, 0.3, 0.1, 16), hs.SGD(12, 1.0, 0.05, 16)
    run = hs.ud(
        task.problem, task.train, task.val, inner=inner, outer=outer, test=task.test, seed=3
    )
    columns = ["step", "val_loss", "test_loss"]
    np.testing.assert_allclose(rows[columns], run.history[columns], rtol=1e-5)
    x, y = task.test
    if name == "fl":
        x = torch.nn.functional.elu(x @ run.lam[0].T + run.lam[1])
    W1, b1, W2, b2 = run.theta
    guess = (torch.nn.functional.elu(x @ W1.T + b1) @ W2.T + b2).argmax(1)
    assert rows.test_error.iloc[-1] == pytest.approx((guess != y).double().mean().item())


@pytest.mark.parametrize(("name", "ms"), [("dr", (7, 30)), ("fl", (30,))])
def test_cv_rows_are_those_of_cv_for_each_K_m_and_draw(name, ms):
    s = small(name, "cv", K=(2, 5), m=ms, draws=3)
    task, rows = task_of(s), pd.DataFrame(finish(s)[0].rows)
    x, y = _image_scores.joined(task.val, task.test)
    draws = _image_search._validation_draws(s, y.numpy(), 30)
    assert draws[0].tolist() == list(range(30)) and draws[1].tolist() != list(range(30))
    if name == "fl":
        assert all(y[draw].bincount().tolist() == [3] * 10 for draw in draws)
    for (K, m), got in rows.groupby(["K", "m"]):
        histories = []
        for draw in draws:
            rest = np.setdiff1d(np.arange(len(y)), draw)
            val, test = (x[draw[:m]], y[draw[:m]]), (x[rest], y[rest])
            options = {"inner": hs.SGD(K, 0.3, batch_size=16), "candidates": 12, "seed": 3}
            histories.append(hs.cv(task.problem, task.train, val, test=test, **options).history)
        columns, gaps = ["step", "val_loss", "test_loss"], [each.gap for each in histories]
        np.testing.assert_allclose(got[columns], histories[0][columns], rtol=1e-5)
        np.testing.assert_allclose(got.mean_gap, np.mean(gaps, axis=0), atol=1e-5)
        np.testing.assert_allclose(got.gap_sd, np.std(gaps, axis=0), atol=1e-5)


@pytest.mark.parametrize("name", ["dr", "fl"])
@pytest.mark.parametrize(("algorithm", "held_out"), [("ud", 0), ("ud", 0.4), ("cv", 0)])
def test_slicing_changes_no_number(name, algorithm, held_out, monkeypatch):
    monkeypatch.setattr("hostab_nb._engine.candidates._NUMBERS_AT_ONCE", 150_000)
    s = small(name, algorithm, record_every=4, held_out=held_out)
    (whole, one), (sliced, many) = finish(s), finish(s, seconds=0)
    assert one == 1 and many > 3
    assert sliced.rows == whole.rows
    assert all(map(np.array_equal, sliced.arrays, whole.arrays))


@pytest.mark.parametrize("algorithm", ["ud", "cv"])
def test_divergence_is_a_result(algorithm):
    progress, _ = finish(replace(small("dr", algorithm), inner_lr=1e30))
    assert progress.status == "diverged" and "inner" in progress.message


@pytest.mark.parametrize("name", ["dr", "fl"])
def test_ud_tunes_on_the_rest_and_scores_what_is_held_out(name):
    s = small(name, "ud", held_out=0.4)
    task, rows = task_of(s), pd.DataFrame(finish(s)[0].rows)
    parts = _image_training.validation_parts(s, task)
    same_image = (task.val[0][:, None] == parts["held"][0]).all(2)
    is_held = same_image.any(1)
    assert is_held.sum() == 12 and set(rows.m) == {18}
    rest, held = (tuple(member[mask] for member in task.val) for mask in (~is_held, is_held))
    options = {"inner": hs.SGD(5, 0.3, 0, 16), "outer": hs.SGD(12, 1.0, 0, 16), "seed": 3}
    for test, column in [(task.test, "test_loss"), (held, "held_loss")]:
        run = hs.ud(task.problem, task.train, rest, test=test, **options)
        np.testing.assert_allclose(rows.val_loss, run.history.val_loss, rtol=1e-5)
        np.testing.assert_allclose(rows[column], run.history.test_loss, rtol=1e-5)
    [logits] = hs.experiments.TASKS[name].outputs(run.lam, [run.theta], held[0])
    assert rows.held_error.iloc[-1] == pytest.approx((logits.argmax(1) != held[1]).sum() / 12)
    other_seed = _image_training.validation_parts(replace(s, seed=4), task)
    assert not torch.equal(other_seed["held"][0], parts["held"][0])


@pytest.mark.parametrize("algorithm", ["ud", "cv"])
@pytest.mark.parametrize(
    "mode", [torch.inference_mode, torch.no_grad, lambda: torch.autocast("cpu")]
)
def test_the_callers_mode_of_torch_changes_no_number(algorithm, mode, tmp_path):
    toy = replace(hs.experiments.grid("g4", "quick")[algorithm == "cv"], T=3, profile="custom")
    runs = [small("dr", algorithm, T=3), small("fl", algorithm, T=3), toy]
    with mode():
        inside = hs.experiments.run(runs, tmp_path / "inside", quiet=True)
    outside = hs.experiments.run(runs, tmp_path / "outside", quiet=True)
    pd.testing.assert_frame_equal(inside, outside, check_exact=True)


def test_a_toy_run_that_diverges_keeps_its_finite_rows():
    healthy = replace(grid("g4", "quick")[0], T=3, K=2, record_every=1, task_args={})
    lost = _work.advance(replace(healthy, outer_lr=1e30), _work.Progress(), "cpu", 9)
    assert lost.status == "diverged"
    assert lost.rows == _work.advance(healthy, _work.Progress(), "cpu", 9).rows[:1]


def test_a_fresh_split_resumes_and_scores_its_own_validation_part():
    settings = next(each for each in grid("remedies", "quick") if each.resplit)
    settings = replace(settings, T=3, K=2)
    progress = _work.Progress()
    while progress.status == "running":
        progress = _work.advance(settings, progress, "cpu", 0)
    task = task_of(settings)
    levels = {"inner": _settings.inner_of(settings), "outer": _settings.outer_of(settings)}
    run = hs.ud(task.problem, task.train, task.val, resplit=True, **levels)
    found = [row["val_loss"] for row in progress.rows]
    np.testing.assert_allclose(found, run.history.val_loss, rtol=1e-5)


def untuned(task, **changes):
    return small(task, "sgd", **{"K": 1, "outer_lr": 0} | changes)


@pytest.mark.parametrize(
    ("name", "val_only", "held_out"), [("fl", False, 0), ("dr", False, 0.5), ("dr", True, 0.5)]
)
def test_sgd_trains_every_layer_as_a_torch_network_does(name, val_only, held_out):
    settings = untuned(name, batch_size=1000, val_only=val_only, held_out=held_out)
    task = task_of(settings)
    start = task.problem.lam0 + task.problem.theta0 if name == "fl" else task.problem.theta0
    layers = []
    for weight, bias in zip(start[::2], start[1::2], strict=True):
        linear = torch.nn.Linear(*weight.T.shape)
        linear.load_state_dict({"weight": weight, "bias": bias})
        layers += [linear, torch.nn.ELU()]
    network = torch.nn.Sequential(*layers[:-1])
    seen = _image_training.validation_parts(settings, task)["val"]
    sets = [seen] if val_only else [task.train, seen]
    images, labels = (torch.cat([each[member] for each in sets]) for member in (0, 1))
    loss = torch.nn.CrossEntropyLoss()
    optimiser = torch.optim.SGD(network.parameters(), settings.inner_lr)
    for _ in range(settings.T):
        optimiser.zero_grad()
        loss(network(images), labels).backward()
        optimiser.step()

    last = finish(settings)[0].rows[-1]
    expected = loss(network(task.test[0]), task.test[1]).item()
    assert last["test_loss"] == pytest.approx(expected, rel=1e-5)


def test_sgd_resumes_to_the_same_rows():
    settings = untuned("fl")
    sliced, slices = finish(settings, seconds=0)
    assert slices == settings.T
    assert sliced.rows == finish(settings)[0].rows


def test_sgd_says_when_it_diverges():
    progress, _ = finish(untuned("fl", inner_lr=1e30))
    assert progress.status == "diverged"


@pytest.mark.parametrize("changes", [{"K": 2}, {"outer_lr": 1}, {"outer_decay": 0.1}])
def test_sgd_refuses_the_settings_of_a_second_level(changes):
    with pytest.raises(ValueError, match="one level"):
        untuned("dr", **changes)
