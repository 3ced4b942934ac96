"""The recorded runs are those of today's code, at the paper's size."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from hostab_nb.experiments import _grids, _results, _store, _work, grid, recorded

RUNS = {name: run.settings for name, run in _store.stored_runs(_results.RECORDED).items()}
# The cheapest run of each figure, task, algorithm, method and remedy.
SAMPLE = {
    (
        s.figure,
        s.task,
        s.algorithm,
        s.method,
        s.warm_start,
        s.resplit,
        s.held_out,
        s.val_only,
        bool(s.inner_decay and s.outer_decay),
    ): name
    for name, s in sorted(RUNS.items(), key=lambda item: item[1].K, reverse=True)
}


@pytest.fixture(scope="module")
def results():
    return recorded()


def test_they_are_whole_runs_of_the_paper_profile(results):
    assert RUNS and all(s in grid(s.figure, "paper", [s.seed]) for s in RUNS.values())
    ends = results.groupby("run").agg({"step": "max", "diverged": "any"})
    assert ends.step.to_dict() == {name: s.T for name, s in RUNS.items()}
    assert not ends.diverged.any()


@pytest.mark.parametrize("figure", [*_grids.FIGURES, "methods", "remedies", "baselines"])
def test_they_are_the_runs_of_the_command_in_the_caption(figure):
    stored, wanted = [s for s in RUNS.values() if s.figure == figure], grid(figure, "paper")
    assert [s.name for s in wanted if s not in stored] == []
    assert len(stored) == len(wanted)


def test_they_stay_small():
    assert sum(path.stat().st_size for path in _results.RECORDED.glob("*/*")) < 6.5e6


@pytest.mark.parametrize("name", SAMPLE.values())
def test_the_first_steps_come_out_the_same_today(name, results, request):
    settings = RUNS[name]
    if settings.task == "fl":
        request.getfixturevalue("omniglot")
    steps = settings.record_every if settings.task == "toy" else 5
    today = pd.DataFrame(
        _work.advance(replace(settings, T=steps), _work.Progress(), "cpu", 1e9).rows
    )
    stored = results.query("run == @name and step <= @steps")
    keys = ["K", "m", "seed", "step"]
    both = stored.merge(today, on=keys, suffixes=("", "_today"))
    assert len(both) == len(stored) > 0
    # Another processor rounds differently. That can flip a close prediction, or a close race
    # between candidates in one of the thousand validation draws, but nothing more.
    for column in today.columns.difference(keys):
        slack = (
            1e-4 if column in ("val_loss", "test_loss") else 0.011 if "error" in column else 1e-3
        )
        np.testing.assert_allclose(both[column], both[f"{column}_today"], rtol=1e-4, atol=slack)
