"""`hs.audit` with refit= and resplit=, against the same recipe written out fold by fold."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.model_selection import KFold

import hostab_nb as hs

INNER, OUTER = hs.SGD(8, lr=0.05), hs.SGD(4, lr=1.0)
FOLDS = KFold(3)  # of 14 points, so that their sizes differ
CANDIDATES = [torch.full((4,), x, dtype=torch.float64) for x in (1.0, -3.0, -1.0)]


def square(lam, w, z):
    return (z[0] @ w - z[1]) ** 2


def ridge():
    rng = torch.Generator().manual_seed(0)
    x = torch.randn(24, 4, generator=rng, dtype=torch.float64)
    y = x[:, 0] + torch.randn(24, generator=rng, dtype=torch.float64)
    zeros = torch.zeros(4, dtype=torch.float64)
    problem = hs.Problem(
        lambda lam, w, z: square(lam, w, z) + lam.exp() @ w**2, square, zeros, zeros
    )
    return problem, (x[:10], y[:10]), (x[10:], y[10:])


def rows(data, which):
    return tuple(x[which] for x in data)


@pytest.mark.parametrize(
    "how", [{"outer": OUTER}, {"outer": OUTER, "warm_start": True}, {"candidates": CANDIDATES}]
)
def test_refit_scores_the_model_that_is_trained_on_both_sets(how):
    problem, train, val = ridge()
    tune = hs.ud if "outer" in how else hs.cv
    tuned, untuned = [], []
    for tuning, held in FOLDS.split(val[0]):
        run = tune(problem, train, rows(val, tuning), inner=INNER, **how)
        both = tuple(map(torch.cat, zip(train, rows(val, tuning), strict=True)))
        for lam, losses in [(run.lam, tuned), (problem.lam0, untuned)]:
            theta = hs.unroll(problem, lam, both, inner=INNER)
            losses += square(lam, theta, rows(val, held)).tolist()

    report = hs.audit(problem, train, val, inner=INNER, folds=FOLDS, refit=True, **how)
    plain = hs.audit(problem, train, val, inner=INNER, folds=FOLDS, **how)
    assert report.estimate == pytest.approx(np.mean(tuned))
    assert report.table.change.iloc[-1] == pytest.approx(np.mean(tuned) - np.mean(untuned))
    claim = report.estimate - report.optimism
    assert claim == pytest.approx(plain.estimate - plain.optimism)


def test_a_candidate_that_loses_costs_no_refit():
    problem, train, val = ridge()

    def calls_on_both_sets(candidates):
        sizes = []

        def inner_loss(lam, w, z):
            sizes.append(len(z[0]))
            return problem.inner_loss(lam, w, z)

        counted = replace(problem, inner_loss=inner_loss)
        hs.audit(counted, train, val, inner=INNER, candidates=candidates, refit=True)
        return sum(size > len(train[0]) for size in sizes)

    assert calls_on_both_sets(CANDIDATES[:1] * 9) == calls_on_both_sets(CANDIDATES[:1]) > 0


def test_resplit_is_the_run_of_ud_on_the_tuning_points():
    problem, train, val = ridge()
    folds = [(np.arange(9), np.arange(9, 14)), (np.arange(4, 14), np.arange(4))]
    how = {"inner": INNER, "outer": OUTER, "resplit": True}
    losses = []
    for tuning, held in folds:
        run = hs.ud(problem, train, rows(val, tuning), **how)
        losses += square(run.lam, run.theta, rows(val, held)).tolist()
    report = hs.audit(problem, train, val, folds=folds, **how)
    assert report.estimate == pytest.approx(np.mean(losses))


@pytest.mark.parametrize("refit", [False, True])
def test_a_held_out_point_is_never_dealt_out(refit):
    """Each point has a feature of its own, so a θ that has not met it predicts zero there."""
    x = torch.eye(20, dtype=torch.float64)
    y = torch.ones(20, dtype=torch.float64)
    problem = hs.Problem(
        lambda lam, w, z: square(lam, w, z) + lam.exp() * (w @ w), square, 0 * y, -3 * y[0]
    )
    how = {"inner": hs.SGD(8, lr=1.0), "outer": OUTER, "warm_start": True}
    report = hs.audit(problem, (x[:8], y[:8]), (x[8:], y[8:]), resplit=True, refit=refit, **how)
    assert report.estimate == 1


def test_more_data_is_not_taken_for_the_gain_of_tuning():
    problem, train, val = ridge()
    how = {"outer": hs.SGD(4, lr=0), "warm_start": True, "resplit": True}
    report = hs.audit(problem, train, val, inner=INNER, **how)
    assert report.table.change.abs().max() < 1e-12


def test_what_cannot_be_pooled_is_refused():
    problem, train, val = ridge()
    with pytest.raises(ValueError, match="same members"):
        hs.audit(problem, (*train, torch.arange(10)), val, inner=INNER, outer=OUTER, refit=True)
    with pytest.raises(ValueError, match="belong to UD"):
        hs.audit(problem, train, val, inner=INNER, candidates=CANDIDATES, resplit=True)
