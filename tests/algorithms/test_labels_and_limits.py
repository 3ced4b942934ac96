"""Labelled data, grids, candidates that raise, Ctrl-C, threads, and sizes past the limits."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import hostab_nb as hs

from .by_hand import (
    INNER,
    OUTER,
    assert_identical,
    points,
    pull,
    ridge,
    ridge_inner,
    ridge_outer,
    tensor,
)

THREE = hs.SGD(3, 0.5)


def labelled(data):
    names = [f"patient {i}" for i in range(len(data[1]))]
    return pd.DataFrame(data[0].numpy(), names, ["age", "dose"]), pd.Series(data[1].numpy(), names)


@pytest.mark.filterwarnings("error")
def test_the_same_features_in_another_order_are_matched(tune):
    problem, train, val = ridge()
    u, v = labelled(val)
    swapped = u[["dose", "age"]], v
    assert_identical(
        tune(problem, labelled(train), swapped, test=swapped), tune(problem, train, val, test=val)
    )


@pytest.mark.filterwarnings("error")
def test_other_labels_go_by_position(tune):
    problem, train, val = ridge()
    u, v = labelled(val)
    sampled = u.set_axis(["years", "mg"], axis=1).set_axis([9, 0, 4, 1, 7])
    other = sampled, v.reset_index(drop=True)
    assert_identical(tune(problem, labelled(train), other), tune(problem, train, val))


@pytest.mark.parametrize(
    ("first", "second"),
    [("abcde", "edcba"), ([3, 1, 4, 0, 2], range(5)), ("aabbc", "abcab"), ("abcde", "bcdef")],
)
def test_row_labels_that_contradict_the_positions_are_refused(tune, first, second):
    problem, train, val = ridge()
    x, y = labelled(val)
    with pytest.raises(ValueError, match=r"val\[1\].*row labels.*to_numpy.*loc"):
        tune(problem, train, (x.set_axis(list(first)), y.set_axis(list(second))))


@pytest.mark.parametrize(
    ("first", "second"), [(["age", "dose"], ["dose", "weight"]), ([0, 1], [1, 0])]
)
def test_features_that_cannot_be_matched_are_refused(tune, first, second):
    problem, train, val = ridge()
    (x, y), (u, v) = labelled(train), labelled(val)
    with pytest.raises(ValueError, match=r"val\[0\] has the labels.*to_numpy"):
        tune(problem, (x.set_axis(first, axis=1), y), (u.set_axis(second, axis=1), v))


def test_an_array_from_a_frame_of_mixed_types(tune):
    problem, train, val = ridge()
    x, y = labelled(train)
    x["dose"] = x.dose > 0
    assert_identical(*(tune(problem, (x.to_numpy(kind), y), val) for kind in (object, float)))


def test_the_labels_of_lam_are_matched():
    plain, train, val = pull(lam0=pd.Series({"a": 0.0, "b": 0.0}))
    problem = replace(plain, inner_loss=lambda x, *z: plain.inner_loss(x[0] + 9 * x[1], *z))
    grid = pd.DataFrame({"b": [1.0, 0.0], "a": [0.0, 2.0]})
    assert hs.cv(problem, train, val, inner=THREE, candidates=grid).lam.tolist() == [2, 0]
    assert hs.unroll(problem, grid.iloc[1], train, inner=THREE) == 2 * 7 / 8
    boxed = replace(problem, lam_bounds=(0, pd.Series({"b": 0.0, "a": 0.5})))
    assert hs.ud(boxed, train, val, inner=THREE, outer=THREE).lam.tolist() == [0.5, 0]


GRID = {"a": [0.0, 1.0], "b": [0.125, 3.0, 4.0]}


@pytest.mark.parametrize(
    "grid", [GRID, pd.DataFrame(itertools.product(GRID["b"], GRID["a"]), columns=["b", "a"])]
)
def test_a_grid_by_names(grid):
    plain, train, val = pull(lam0={"a": tensor(0.0), "b": tensor(0.0)})
    problem = replace(plain, inner_loss=lambda x, *rest: plain.inner_loss(x["a"] + x["b"], *rest))
    run = hs.cv(problem, train, val, inner=THREE, candidates=grid)
    assert len(run.history) == 6 and run.lam == {"a": 1.0, "b": 0.125}


@pytest.mark.parametrize("name", ["inner_loss", "outer_loss"])
@pytest.mark.parametrize(
    "fragile",
    [
        lambda lam: torch.linalg.cholesky(lam.reshape(1, 1))[0],
        lambda lam: torch.distributions.Normal(0.0, lam, validate_args=True).stddev,
    ],
)
def test_a_candidate_that_raises_is_skipped_and_counted(name, fragile):
    plain, train, val = pull()
    loss = getattr(plain, name)
    problem = replace(plain, **{name: lambda lam, *rest: loss(lam, *rest) + 0 * fragile(lam)})
    run = hs.cv(problem, train, val, inner=THREE, candidates=[3.0, -0.01, 4.0])
    assert run.lam == 3.0 and run.diverged == 1
    with pytest.raises((RuntimeError, ValueError), match="positive-definite|scale"):
        hs.cv(problem, train, val, inner=THREE, candidates=[-1.0, -2.0])


def interrupted_after(calls):
    left = iter(range(calls))

    def loss(*args):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return ridge_inner(args[0], torch.nn.functional.dropout(args[1], 0.1), args[2])

    return loss


@pytest.mark.parametrize("options", [{"outer": hs.SGD(30, 0.1)}, {"candidates": 30}])
@pytest.mark.parametrize("audited", [False, True])
def test_ctrl_c_keeps_the_work_so_far(options, audited):
    def run(calls):
        call = hs.audit if audited else hs.ud if "outer" in options else hs.cv
        return call(*ridge(inner_loss=interrupted_after(calls)), inner=INNER, **options)

    with pytest.raises(KeyboardInterrupt) as stopped:
        run(60)
    part, whole = (x.table if audited else x.history for x in (stopped.value.run, run(10**6)))
    assert 5 < len(part) < 20
    pd.testing.assert_frame_equal(part, whole[: len(part)])


def test_threads_with_dropout_leave_each_other_alone():
    def run(seed):
        given = ridge(inner_loss=interrupted_after(10**6))
        return hs.ud(*given, inner=hs.SGD(20, 0.1), outer=hs.SGD(10, 0.1), seed=seed)

    before = torch.get_rng_state()
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(run, range(4)))
    for seed, found in enumerate(together):
        assert_identical(found, run(seed))
    assert torch.get_rng_state().equal(before) and torch.backends.mha.get_fastpath_enabled()


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: hs.SGD(10**9, lambda t: 1 / t), "steps"),
        (lambda: hs.cv(*ridge(), inner=INNER, candidates=10**9), "candidates"),
        (lambda: hs.cv(*ridge(), inner=INNER, candidates=range(10**9)), "candidates"),
        (lambda: hs.cv(*ridge(), inner=INNER, candidates=itertools.count()), "candidates"),
        (lambda: hs.cv(*ridge(), inner=INNER, candidates=dict.fromkeys("abc", range(999))), "cand"),
        (lambda: hs.ud(*ridge(), inner=INNER, outer=OUTER, replicas=10**9), "replicas"),
        (lambda: hs.ud(*ridge(), inner=INNER, outer=hs.SGD(10**7, 1), replicas=999), "record_ev"),
        (lambda: replace(hs.experiments.grid("g3", "quick")[0], K=10**9), "K"),
    ],
)
def test_a_size_past_the_limit_is_refused_by_name(call, name):
    with pytest.raises(ValueError, match=name):
        call()


def test_float64_is_made_on_the_cpu_only():
    """Apple's GPUs lack that type. Here a tensor counts as being on one until .cpu() is called."""
    moved = []

    class Device(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            result = func(*args, **(kwargs or {}))
            if func is torch.Tensor.cpu:
                moved.append(result := result.view_as(result))
            elif func is torch.Tensor.double and not any(args[0] is x for x in moved):
                raise TypeError("this device has no float64")
            return result

    problem = hs.Problem(ridge_inner, ridge_outer, torch.zeros(2), torch.zeros(2), (-1, 1))
    problem = replace(problem, exact=False)  # the derivatives cannot be checked there
    train, val = ([x.float() for x in points(n, n)] for n in (7, 6))
    with Device(), pytest.warns(hs.DerivativeWarning, match="cannot be checked"):
        for options in ({"outer": OUTER}, {"candidates": 3}):
            tune = hs.ud if "outer" in options else hs.cv
            run = tune(problem, train, val, inner=INNER, test=val, **options)
            twins = hs.stability(problem, train, val, val, val, inner=INNER, replicas=2, **options)
            report = hs.audit(problem, train, val, inner=INNER, **options)
            assert np.isfinite([run.history.gap.sum(), twins.distance.sum(), report.estimate]).all()
        assert hs.sampled_constants(problem, train, val, inner=INNER).L > 0
