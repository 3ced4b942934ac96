"""A fresh split at each step, the path of λ, and what a run says when it goes wrong."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats

import hostab_nb as hs

from . import by_hand
from .by_hand import INNER, OUTER, assert_close, points, pull, ridge, tensor

GD = hs.SGD(4, 0.2)


def test_a_fresh_split_agrees_with_a_plain_loop():
    problem, train, val = ridge(lam_bounds=None)
    run = hs.ud(problem, train, val, inner=GD, outer=hs.SGD(3, 0.5), seed=4, resplit=True)
    pool = [torch.cat(pair) for pair in zip(train, val, strict=True)]
    lam, losses = problem.lam0.numpy(), []
    for t in range(4):
        # Stored runs depend on this stream, so it may never change.
        order = np.random.default_rng(np.random.SeedSequence(4, spawn_key=(9, t))).permutation(12)
        own_train, own_val = ([x[rows] for x in pool] for rows in (order[:7], order[7:]))
        step = replace(problem, lam0=tensor(lam)), own_train, own_val, GD, hs.SGD(1, 0.5)
        (last, theta), (lam, _) = by_hand.ridge_ud(*step)
        losses.append(by_hand.ridge_score(last, theta, own_val))
    assert_close(run.history.val_loss.tolist(), losses)
    assert_close([run.lam.numpy(), run.theta.numpy()], [last, theta])


@pytest.mark.parametrize("own_sets", [False, True])
def test_replicas_split_uniformly_and_on_their_own(own_sets):
    # θ ends as the mean of two training points, which tells which of the three was left out.
    problem = pull(inner_loss=lambda lam, theta, b: (theta - b[0] + 0 * lam) ** 2 / 2)[0]
    train, val = (tensor([0, 1]),), (tensor([2]),)
    if own_sets:
        train = hs.PerReplica((train[0].expand(600, 2),))
    levels = {"inner": hs.SGD(1, 1.0), "outer": hs.SGD(1, 0.1)}
    run = hs.ud(problem, train, val, replicas=600, resplit=True, **levels)
    left_out = 3 - 2 * run.theta
    assert stats.chisquare(np.bincount(left_out.long(), minlength=3)).pvalue > 0.01
    assert_close(tensor(run.history.val_loss[1::2].tolist()), (run.theta - left_out) ** 2 / 2)


def test_the_fast_unroll_follows_the_split():
    task = hs.experiments.feature_learning(dataset="mnist", features=4, hidden=4).to(torch.float64)
    slow = replace(task.problem, inner_loss=lambda *args: task.problem.inner_loss(*args))
    options = {"inner": INNER, "outer": OUTER, "resplit": True}
    runs = [hs.ud(each, task.train, task.val, **options) for each in (task.problem, slow)]
    assert_close(runs[0].lam, runs[1].lam)


def test_a_fresh_split_is_refused_where_lam_belongs_to_examples():
    task = hs.experiments.data_reweighting(n_train=20, n_val=5, hidden=4)
    options = {"inner": INNER, "outer": OUTER, "resplit": True}
    with pytest.raises(ValueError, match="resplit.*same members"):
        hs.ud(task.problem, task.train, task.val, **options)
    with pytest.raises(ValueError, match="resplit.*entry for each example"):
        hs.ud(task.problem, task.train, (*task.val, torch.arange(5)), **options)

    def by_position(lam, theta, batch):
        return lam.sigmoid() * by_hand.squared_error(lam, theta, batch)

    given = ridge(inner_loss=by_position, lam0=torch.zeros(7).double())
    with pytest.raises(ValueError, match="resplit.*entry for each example"):
        hs.ud(*given, **options | {"inner": GD})


def test_a_fresh_split_allows_as_many_penalties_as_examples():
    x = torch.randn(16, 10, generator=torch.Generator().manual_seed(0)).double()

    def inner(lam, w, batch):
        return by_hand.squared_error(lam, w, batch) + lam.exp() @ w**2

    problem = hs.Problem(inner, by_hand.squared_error, 0 * x[0], 0 * x[0])
    sets = (x[:10], x[:10, 0]), (x[10:], x[10:, 0])
    assert hs.ud(problem, *sets, inner=hs.SGD(3, 0.02), outer=GD, resplit=True).lam.all()


def test_the_path_has_the_lam_of_each_row_and_cv_chooses_among_them():
    problem, train, val = ridge()
    outer, fresh = hs.SGD(7, 3.0), points(6, 5)
    run = hs.ud(problem, train, val, inner=GD, outer=outer, record_every=3, keep_path=True)
    path = by_hand.ridge_ud(problem, train, val, GD, outer)
    rows = [path[t] for t in (0, 3, 6, 7)]
    assert_close([lam.numpy() for lam in run.path], [lam for lam, _ in rows])
    chosen = hs.cv(problem, train, fresh, inner=GD, candidates=run.path)
    assert_close(chosen.lam.numpy(), min(rows, key=lambda x: by_hand.ridge_score(*x, fresh))[0])
    assert hs.ud(problem, train, val, inner=GD, outer=outer).path is None


def test_each_replica_chooses_on_its_own_path():
    problem, train, val = ridge()
    run = hs.ud(problem, train, val, inner=INNER, outer=OUTER, replicas=3, keep_path=True)
    fresh = problem, train, points(6, 5)
    together = hs.cv(*fresh, inner=GD, candidates=run.path[1:], replicas=3)
    for r in range(3):
        alone = hs.cv(*fresh, inner=GD, candidates=[lam.value[r] for lam in run.path[1:]])
        assert_close(together.lam[r], alone.lam)
    with pytest.raises(ValueError, match="replicas=3"):
        hs.cv(*fresh, inner=GD, candidates=run.path)


def test_the_history_has_the_norm_of_each_step():
    problem, train, val = ridge(lam_bounds=None)
    run = hs.ud(problem, train, val, inner=GD, outer=hs.SGD(3, 0.5))
    lams = [lam for lam, _ in by_hand.ridge_ud(problem, train, val, GD, hs.SGD(3, 0.5))]
    lengths = np.linalg.norm(np.diff(lams, axis=0), axis=1) / 0.5
    np.testing.assert_allclose(run.history.grad_norm, [np.nan, *lengths])


def test_a_printed_run_says_when_it_ended_worse_than_it_began():
    # θ = λ, and a step of rate 3 doubles the distance from 1: it goes 1, 2, 4.
    levels = {"inner": hs.SGD(1, 1.0), "outer": hs.SGD(2, 3.0)}
    text = repr(hs.ud(*pull(), **levels))
    assert "ended worse" in text and "from 0.5 to 8" in text and "peak of 2, at step 2" in text
    starts = hs.PerReplica(tensor([1.0, 2.0, 3.0]))
    text = repr(hs.ud(*pull(lam0=starts), **levels))
    assert "2 of 3 replicas" in text and "from 2 to 32" in text
    assert "worse" not in repr(hs.ud(*pull(), inner=GD, outer=GD))
    assert "worse" not in repr(hs.cv(*pull(), inner=GD, candidates=[np.nan, 9.0]))
