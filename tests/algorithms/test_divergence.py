"""What is raised, named and kept when a run turns non-finite."""

import math
import pickle

import numpy as np
import pytest
import torch
from torch.nn.functional import binary_cross_entropy

import hostab_nb as hs

from .by_hand import assert_close, assert_identical, pull, tensor

HALF = hs.SGD(3, 0.5)  # for `pull`, θ = 7λ/8
replicated = pytest.mark.parametrize("replicas", [None, 2])


def diverged(*args, **options):
    with pytest.raises(hs.Diverged) as caught:
        hs.ud(*args, **options)
    return caught.value


def first_overflow(x, step, measure=lambda x: x):
    """The least k at which ``measure`` of the k-th iterate is not finite, in Python's floats."""
    for k in range(10**4):
        if not math.isfinite(measure(x)):
            return k
        x = step(x)


def stiff(**changes):
    """The inner curvature is λ, so a rate η is stable below λ = 2/η."""
    return pull(inner_loss=lambda lam, theta, b: lam * (theta - 2 + b[0]) ** 2 / 2, **changes)


@replicated
@pytest.mark.parametrize(("K", "first"), [(60, "theta"), (30, "outer_loss")])
def test_an_inner_rate_that_is_too_large(K, first, replicas):
    # A step multiplies θ by 1e7, so its square overflows after 22 steps and θ itself after 44.
    error = diverged(*pull(), inner=hs.SGD(K, 1e7), outer=HALF, replicas=replicas)
    assert f"{first} is not finite at outer step 0" in str(error)
    assert "lower the inner lr" in str(error) and "lam_bounds" not in str(error)
    assert error.run.history.empty and error.run.diverged == (replicas or 1)


@replicated
def test_a_lam_that_makes_training_unstable(replicas):
    # The outer loss raises λ by 1 a step. From λ = 3 on, a step multiplies θ by about 1e9.
    problem = pull(
        inner_loss=lambda lam, w, b: (1 + 1e9 * (lam > 2.5)) * (w - 1 + b[0]) ** 2 / 2,
        outer_loss=lambda lam, w, b: 0 * w - lam * b[0],
        lam0=tensor(0.0),
    )
    error = diverged(*problem, inner=hs.SGD(40, 0.5), outer=hs.SGD(9, 1), replicas=replicas)
    assert "theta is not finite at outer step 3" in str(error)
    assert "lam_bounds" in str(error) and (error.run.lam == 2).all()


@replicated
@pytest.mark.parametrize(
    "inner_loss",
    [pull()[0].inner_loss, lambda lam, theta, b: theta**2 / 2 - lam * theta + b[0]],
    ids=["large at theta0", "zero at theta0"],
)
def test_a_runaway_lam_names_the_step_and_the_outer_rate(inner_loss, replicas):
    def error_of(lam):
        return 7 / 8 * lam - 1

    t = first_overflow(
        2.0, lambda lam: lam - 1e9 * 7 / 8 * error_of(lam), lambda x: error_of(x) * error_of(x)
    )
    options = {"inner": HALF, "replicas": replicas, "record_every": 5, "test": lambda lam, w: lam}
    error = diverged(*pull(inner_loss=inner_loss), outer=hs.SGD(99, 1e9), **options)
    assert f"outer_loss is not finite at outer step {t}" in str(error)
    assert "lower the outer lr" in str(error)
    so_far = hs.ud(*pull(inner_loss=inner_loss), outer=hs.SGD(t - 1, 1e9), **options)
    assert_identical(error.run, so_far)


def test_a_lam_that_leaves_the_losss_domain_names_the_step_and_the_outer_rate():
    problem = pull(inner_loss=lambda lam, theta, b: (theta - lam.sqrt() + b[0]) ** 2 / 2)
    error = diverged(*problem, inner=HALF, outer=hs.SGD(5, 100))
    assert "at outer step 1" in str(error) and "lower the outer lr" in str(error)
    assert error.run.lam == 2


def test_projection_does_not_hide_an_infinite_hypergradient():
    problem = pull(outer_loss=lambda lam, w, b: (lam - 2).sqrt() * b[0], lam_bounds=(2, 3))
    error = diverged(*problem, inner=HALF, outer=hs.SGD(1, 0.1))
    assert "hypergradient is not finite at outer step 0" in str(error)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"inner_loss": lambda lam, w, b: lam * (w**2).sqrt() + b[0]}, "theta is.*inner_loss"),
        ({"outer_loss": lambda lam, w, b: (-w * b[0]).log()}, "outer_loss is not finite"),
        ({"outer_loss": lambda lam, w, b: ((lam - 2) ** 2).sqrt() * b[0]}, "hypergradient is not"),
    ],
)
def test_a_loss_that_is_at_fault_is_named(changes, cause):
    problem, train, val = pull(**changes)
    with pytest.raises(hs.Diverged, match=cause):
        hs.ud(problem, train, val, inner=HALF, outer=HALF)
    with pytest.raises(hs.Diverged, match=cause):
        hs.hypergradient(problem, problem.lam0, train, val, inner=HALF)


def test_unroll_and_hypergradient_raise_or_mark_the_lost_replicas():
    (problem, train, val), inner = stiff(), hs.SGD(40, 0.5)
    for function, data in [(hs.unroll, [train]), (hs.hypergradient, [train, val])]:
        with pytest.raises(hs.Diverged, match="theta is not finite: lower the inner lr"):
            function(problem, 1e9, *data, inner=inner)
        both = function(problem, hs.PerReplica(tensor([1e9, 0.1])), *data, inner=inner)
        assert both[0].isnan() and both[1] == function(problem, 0.1, *data, inner=inner)


@pytest.mark.parametrize("level", ["inner", "outer"])
def test_a_lost_replica_is_counted_and_spoils_no_other(level):
    def run(scales):
        problem, _, _ = pull(
            inner_loss=lambda lam, theta, b: b[0] * (theta - lam) ** 2 / 2,
            outer_loss=lambda lam, theta, b: b[0] * (theta - 1) ** 2 / 2,
        )
        data = [hs.PerReplica((tensor(scales)[:, None],)), (tensor([1.0]),)]
        data = data if level == "inner" else data[::-1]
        return hs.ud(problem, *data, inner=HALF, outer=hs.SGD(6, 0.5), test=lambda lam, w: lam)

    mixed, healthy = run([1e40, 1, 1e200, 0.5]), run([1, 0.5])
    assert mixed.diverged == 2 and healthy.diverged == 0
    assert mixed.lam[::2].isnan().all() and mixed.theta[::2].isnan().all()
    assert_close([mixed.lam[1::2], mixed.theta[1::2]], [healthy.lam, healthy.theta])
    rows = healthy.history.assign(replica=2 * healthy.history.replica + 1)
    assert_close(mixed.history.to_numpy(), rows.to_numpy())


def test_a_replica_of_cv_that_loses_every_candidate_is_left_out():
    problem, _, val = pull()
    run = hs.cv(problem, hs.PerReplica(([[1e200], [0.0]],)), val, inner=HALF, candidates=[0, 1])
    assert run.diverged == 2 and run.history.replica.tolist() == [1, 1]
    np.testing.assert_array_equal(run.lam, [math.nan, 1])


@pytest.mark.parametrize(
    "strict",
    [
        lambda theta, y: binary_cross_entropy(theta.sigmoid().expand_as(y), y, reduction="none"),
        lambda theta, y: -torch.distributions.Normal(theta, 1).log_prob(y),
    ],
    ids=["binary_cross_entropy", "Normal"],
)
def test_a_loss_that_raises_on_nan_has_only_diverged(strict):
    def problem(lam0):
        return pull(
            inner_loss=lambda lam, theta, b: strict(theta, b[0]) + lam * (theta - 1) ** 2,
            outer_loss=lambda lam, theta, b: strict(theta, b[0]),
            lam0=lam0,
        )

    inner, outer = hs.SGD(8, 0.1), hs.SGD(2, 0.1)
    run = hs.cv(*problem(1.0), inner=inner, candidates=[1e100, 1.0])
    assert (run.lam, run.diverged) == (1, 1)
    assert "theta is not finite" in str(diverged(*problem(1e100), inner=inner, outer=outer))
    options = {"inner": inner, "outer": outer, "test": lambda lam, theta: int(theta)}
    both = hs.ud(*problem(hs.PerReplica(tensor([1e100, 1]))), **options)
    assert both.diverged == 1
    assert_close(both.lam[1], hs.ud(*problem(1.0), **options).lam)


@replicated
def test_any_other_error_of_a_loss_reaches_the_caller(replicas):
    def fragile(lam, theta, batch):
        if theta > 1:
            raise KeyError("mine")
        return (theta - lam + batch[0]) ** 2

    with pytest.raises(KeyError, match="mine"):
        hs.ud(*pull(inner_loss=fragile), inner=HALF, outer=HALF, replicas=replicas)


def test_diverged_survives_pickling_with_its_run():
    error = diverged(*pull(), inner=HALF, outer=hs.SGD(9, 1e60))
    copy = pickle.loads(pickle.dumps(error))
    assert type(copy) is hs.Diverged and str(copy) == str(error) and len(copy.run.history) > 1
    assert_identical(copy.run, error.run)


def test_slow_growth_over_warm_starts_names_the_inner_rate():
    error = diverged(*pull(), inner=hs.SGD(3, 2.5), outer=hs.SGD(999, 0.0), warm_start=True)
    assert "lower the inner lr" in str(error)
