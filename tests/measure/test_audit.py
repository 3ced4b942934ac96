import math
import tracemalloc
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from scipy import stats
from sklearn import model_selection as selection

import hostab_nb as hs
from hostab_nb.auditing._folds import random_splits
from hostab_nb.auditing._intervals import VERDICT_WIDENING as WIDENING

INNER, OUTER, STILL = hs.SGD(4, lr=0.1), hs.SGD(3, lr=1.0), hs.SGD(0, lr=0)
GRID = list(np.random.default_rng(0).uniform(-3, 1, size=(12, 3)))
TUNERS = [{"outer": OUTER}, {"candidates": GRID}]


def squared(lam, theta, batch):
    return (batch[0] @ theta - batch[1]) ** 2


def penalised(lam, theta, batch):
    return squared(lam, theta, batch) + lam.exp() @ theta**2


ZERO = torch.zeros(3, dtype=torch.float64)
RIDGE = hs.Problem(penalised, squared, ZERO, ZERO, lam_bounds=(-3, 1))


def draw(*shape, seed):
    rng = np.random.default_rng(seed)
    x = torch.tensor(rng.normal(size=(*shape, 3)))
    return x, x[..., 0] + torch.tensor(rng.normal(size=shape))


TRAIN, VAL = draw(10, seed=1), draw(13, seed=2)  # 13 points make unequal folds


def split(m, folds, seed):
    [plan] = random_splits(folds, np.arange(m), seed, 1)
    of = np.arange(folds).repeat(plan.sizes)[plan.points.argsort()]
    return SimpleNamespace(of=of, tuned_on=list(plan.tuning_sets()))


def direct(f, z, **options):
    """Audit a problem whose f(lam, z) is given outright."""

    def loss(lam, theta, batch):
        return f(lam, batch[0])

    val = (torch.as_tensor(z, dtype=torch.float64),)
    return hs.audit(hs.Problem(loss, loss, ZERO, ZERO[0]), val, val, inner=STILL, **options)


@pytest.mark.parametrize("folds", [2, 5, 13])
@pytest.mark.parametrize("options", TUNERS)
def test_it_equals_tuning_once_for_each_fold(options, folds):
    report = hs.audit(RIDGE, TRAIN, VAL, inner=INNER, folds=folds, **options)
    plan, tune = split(13, folds, 0), hs.ud if "outer" in options else hs.cv
    start = squared(None, hs.unroll(RIDGE, ZERO, TRAIN, inner=INNER), VAL).numpy()
    held, tuned = np.zeros(13), np.zeros(13)
    for fold, kept in enumerate(plan.tuned_on):
        run = tune(RIDGE, TRAIN, tuple(x[kept] for x in VAL), inner=INNER, **options)
        held[plan.of == fold] = squared(None, run.theta, VAL)[plan.of == fold]
        tuned[plan.of == fold] = run.history.val_loss.iloc[-1]
    change = pd.Series(held - start)

    def stderr_of(values):
        shares = (values - values.mean()).groupby(plan.of).sum() * folds / 13
        return max(values.sem(), shares.sem())

    stderr = stderr_of(change)
    assert report.table.iloc[-1].to_dict() == pytest.approx(
        {
            "step": run.history.step.iloc[-1],
            "val_loss": tuned.mean(),
            "heldout_loss": held.mean(),
            "optimism": held.mean() - tuned.mean(),
            "change": change.mean(),
            "change_stderr": stderr,
            "margin": WIDENING * stats.t.ppf(0.975, 12) * stderr,
            "diverged": 0,
            "heldout_margin": 2**0.5 * stats.t.ppf(0.975, 12) * stderr_of(pd.Series(held)),
        }
    )
    assert report.table.step.tolist() == run.history.step.tolist()
    assert report.tuning_size == 13 - math.ceil(13 / folds)


@pytest.mark.parametrize(("m", "folds"), [(2, 2), (7, 5), (20, 5), (23, 4)])
def test_no_fold_tunes_on_a_point_that_it_holds_out(m, folds):
    plan = split(m, folds, seed=3)
    assert np.ptp(np.bincount(plan.of, minlength=folds)) <= 1
    for fold, kept in enumerate(plan.tuned_on):
        assert len(set(kept)) == len(kept) and fold not in plan.of[kept]


@pytest.mark.parametrize("options", TUNERS)
def test_replicas_equal_separate_audits(options):
    train, val = draw(3, 10, seed=3), draw(3, 13, seed=4)
    many = hs.audit(RIDGE, hs.PerReplica(train), hs.PerReplica(val), inner=INNER, **options)
    assert len(many) == 3
    for i, report in enumerate(many):
        sets = [tuple(x[i] for x in each) for each in (train, val)]
        pd.testing.assert_frame_equal(
            report.table, hs.audit(RIDGE, *sets, inner=INNER, **options).table
        )


@pytest.mark.parametrize("options", TUNERS)
def test_more_folds_call_the_inner_loss_no_more_often(options):
    def calls(function, **more):
        seen = []
        problem = replace(RIDGE, inner_loss=lambda *args: seen.append(1) or penalised(*args))
        function(problem, TRAIN, VAL, inner=INNER, **options, **more)
        return len(seen)

    one_run = calls(hs.ud if "outer" in options else hs.cv) + INNER.steps  # and lam0's
    vmap_check = 3 * ("outer" in options)  # one run of UD has one lane, and so needs none
    assert calls(hs.audit, folds=2) == calls(hs.audit, folds=13) == one_run + vmap_check


def test_the_seed_fixes_everything_and_recording_changes_nothing():
    def noisy(lam, theta, batch):
        return penalised(lam, torch.nn.functional.dropout(theta), batch)

    def table(**options):
        problem, inner = replace(RIDGE, inner_loss=noisy), replace(INNER, batch_size=4)
        return hs.audit(problem, TRAIN, VAL, inner=inner, outer=OUTER, **options).table

    before = torch.get_rng_state()
    assert table(record_every=2).equals(table().loc[[0, 2, 3]].reset_index(drop=True))
    assert not table(seed=1).equals(table())
    assert torch.get_rng_state().equal(before)


@pytest.mark.parametrize(
    ("centre", "lr", "verdict", "words"),
    [
        (3, 0.5, "helped", "Tuning helped."),
        (3, 1.1, "hurt", "Tuning hurt."),  # each step overshoots
        (0, 0.5, "cannot be told", "cannot be told from 10 validation points"),
        (3, 0.0, "cannot be told", "changed by +0 "),
    ],
)
def test_verdicts(centre, lr, verdict, words):
    z = centre + np.linspace(-1, 1, 10)
    report = direct(lambda lam, z: (lam - z) ** 2, z, outer=hs.SGD(3, lr))
    assert report.verdict == verdict
    assert words in " ".join(repr(report).split()) and words in report._repr_markdown_()


@pytest.mark.parametrize(("shift", "hedged"), [(1.0, True), (5.0, False)])
def test_a_narrow_verdict_is_hedged(shift, hedged):
    report = direct(lambda lam, z: z * lam, shift + np.linspace(-1, 1, 10), candidates=[-1.0])
    assert report.verdict == "helped" and ("hint" in repr(report)) == hedged


def test_rounding_gives_no_verdict():
    report = direct(lambda lam, z: z + lam, np.ones(10), candidates=[-1e-15])
    assert report.table.change.item() < 0 and report.verdict == "cannot be told"


def test_a_diverged_fold_is_counted_and_withholds_the_verdict():
    # Only the fold that holds out the one large point keeps lam above -1.
    z = [20.0, *[0.1] * 9]
    report = direct(lambda lam, z: z * lam + 0 * (1 + lam).log(), z, outer=hs.SGD(1, lr=1.0))
    assert report.table.diverged.tolist() == [0, 4]
    assert report.table.val_loss.iloc[-1] == pytest.approx(-0.01)
    assert report.verdict == "cannot be told"
    assert "4 of 5 folds diverged" in repr(report) and "lam_bounds" in repr(report)
    assert "folds diverged" in report.plot(Figure().subplots()).get_legend_handles_labels()[1]


def test_losing_every_fold_names_the_remedy():
    problem = replace(RIDGE, lam_bounds=None, outer_loss=lambda *args: squared(*args) - args[0][0])
    with pytest.raises(hs.Diverged, match="all 5 replicas were lost.*lam_bounds"):
        hs.audit(problem, TRAIN, VAL, inner=hs.SGD(100, 0.1), outer=hs.SGD(5, lr=10.0))
    with pytest.raises(hs.Diverged, match="every fold.*lam_bounds"):
        direct(lambda lam, z: (z + lam).log(), np.ones(5), candidates=[-2.0])
    with pytest.raises(hs.Diverged, match="untuned start lam0"):
        direct(lambda lam, z: (z * lam).log(), np.ones(5), candidates=[1.0])


def test_cv_skips_a_candidate_that_is_not_finite():
    table = direct(lambda lam, z: (z + lam).log(), np.ones(5), candidates=[-2.0, 1.0, -1.0]).table
    assert table.diverged.tolist() == [5, 0, 0]
    assert table.change.tolist()[1:] == pytest.approx([math.log(2)] * 2)


def test_the_plot_draws_the_table():
    report = hs.audit(RIDGE, TRAIN, VAL, inner=INNER, outer=OUTER)
    held, val, start = (line.get_ydata() for line in report.plot(Figure().subplots()).lines)
    np.testing.assert_array_equal([held, val], report.table[["heldout_loss", "val_loss"]].T)
    np.testing.assert_allclose(start, held[0])


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"folds": 1}, ValueError, "folds must be an integer of at least 2"),
        ({"folds": 2.5}, ValueError, "folds must be an integer"),
        ({"folds": "5"}, TypeError, "folds must be an integer"),
        ({"folds": 14}, ValueError, r"fewer points \(13\) than folds \(14\): use folds=13"),
        ({"val": draw(1, seed=0)}, ValueError, "at least 2 points"),
        ({"outer": None}, ValueError, "exactly one of"),
        ({"candidates": 3}, ValueError, "exactly one of"),
        ({"outer": 10}, TypeError, "outer must be an SGD"),
        ({"train": hs.PerReplica(draw(2, 5, seed=0))}, ValueError, "val as a PerReplica too"),
    ],
)
def test_bad_arguments(change, error, message):
    with pytest.raises(error, match=message):
        hs.audit(RIDGE, **dict(train=TRAIN, val=VAL, inner=INNER, outer=OUTER) | change)


@pytest.mark.parametrize(
    ("splitter", "groups"),
    [
        (selection.TimeSeriesSplit(3, gap=1), None),
        (selection.GroupKFold(3), np.arange(13) ** 2 // 30),
    ],
)
@pytest.mark.parametrize("options", TUNERS)
def test_a_splitter_decides_what_each_fold_tunes_on(options, splitter, groups):
    tune, held, tuned = hs.ud if "outer" in options else hs.cv, [], []
    for kept, out in splitter.split(VAL[0], groups=groups):
        run = tune(RIDGE, TRAIN, tuple(x[kept] for x in VAL), inner=INNER, **options)
        held += squared(None, run.theta, VAL)[out].tolist()
        tuned += [run.history.val_loss.iloc[-1]] * len(out)
    report = hs.audit(RIDGE, TRAIN, VAL, inner=INNER, folds=splitter, groups=groups, **options)
    assert report.estimate == pytest.approx(np.mean(held))
    assert report.optimism == pytest.approx(np.mean(held) - np.mean(tuned))


def test_a_stratified_splitter_is_shown_the_labels():
    val, splitter = (VAL[0], (VAL[1] > 0).double()), selection.StratifiedKFold(3)

    def tune(part):
        theta = hs.cv(RIDGE, TRAIN, part, inner=INNER, candidates=GRID).theta
        return lambda other: squared(None, theta, other)

    report = hs.audit(RIDGE, TRAIN, val, inner=INNER, candidates=GRID, folds=splitter)
    assert report.interval == pytest.approx(hs.audit_tuner(tune, val, splitter).interval)


def test_a_fold_that_runs_alone_may_diverge_too():
    # The first fold tunes on the first two points only, which take lam below -1.
    z, folds = [2.0, 2.0, *[-2.0] * 6], selection.TimeSeriesSplit(3)
    report = direct(lambda lam, z: z * lam + 0 * (1 + lam).log(), z, outer=OUTER, folds=folds)
    assert report.table.diverged.tolist() == [0, 1, 1, 1]


@pytest.mark.parametrize("options", TUNERS)
def test_repeats_add_splits_to_the_first_and_show_their_spread(options):
    one, three = (hs.audit(RIDGE, TRAIN, VAL, inner=INNER, repeats=n, **options) for n in (1, 3))
    assert three.optimisms[0] == one.optimism and len(set(three.optimisms)) == 3
    assert three.optimism == pytest.approx(np.mean(three.optimisms))
    assert "Over 3 random splits" in three._repr_markdown_()


def test_cvs_audit_is_audit_trials_on_its_losses():
    losses = [
        squared(None, hs.unroll(RIDGE, lam, TRAIN, inner=INNER), VAL) for lam in [ZERO, *GRID]
    ]
    ours = hs.audit(RIDGE, TRAIN, VAL, inner=INNER, candidates=[ZERO, *GRID], repeats=2)
    columns = ["heldout_loss", "change", "margin", "heldout_margin"]
    theirs = hs.audit_trials(losses, start=0, repeats=2, higher_is_better=False)
    pd.testing.assert_frame_equal(ours.table[columns], theirs.table[columns])


def test_it_says_when_tuning_stopped_paying():
    z = 3 + np.linspace(-1, 1, 20)
    report = direct(lambda lam, z: (lam - z) ** 2, z, candidates=[0.5, 1.0, 3.0, 2.9, 3.05])
    assert report.enough == 3 and "after 3 candidates" in report._repr_markdown_()
    report = direct(lambda lam, z: (lam - z) ** 2, z, outer=hs.SGD(3, lr=0.1))
    assert report.enough == 3 and "best at the last" in report._repr_markdown_()


def test_the_advice_is_the_least_held_out_loss_and_not_enough():
    z = 3 + np.linspace(-3, 3, 20)
    report = direct(lambda lam, z: (lam - z) ** 2, z, outer=hs.SGD(30, lr=0.1))
    least = report.table.step[report.table.heldout_loss.idxmin()]
    assert report.enough < least < 30
    assert f"best after {least} outer steps, but is not clearly worse" in report._repr_markdown_()
    # From the third step on, each overshoots more than the last.
    report = direct(
        lambda lam, z: (lam - z) ** 2, z, outer=hs.SGD(8, lr=lambda t: 0.25 if t <= 2 else 1.3)
    )
    least = report.table.step[report.table.heldout_loss.idxmin()]
    assert f"best after {least} outer step" in report._repr_markdown_()
    assert "clearly worse at the end: stop there" in report._repr_markdown_()


def test_the_report_says_what_tuning_was_compared_with():
    def said(**options):
        return hs.audit(RIDGE, TRAIN, VAL, inner=INNER, outer=OUTER, **options)._repr_markdown_()

    plain, both = said(), said(refit=True, resplit=True)
    assert "training set alone" in plain and "refit=True" in plain and "not re-split" in plain
    assert "trained on both sets" in both and "refit=True" not in both and "afresh" in both


def test_leaving_one_out_takes_memory_linear_in_m():
    def peak(m):
        tracemalloc.start()
        try:
            direct(lambda lam, z: (lam - z) ** 2, np.arange(m) / m, candidates=[0.4, 0.5], folds=m)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(10)  # whatever is loaded on first use
    small, large = peak(750), peak(3000)
    assert large < 5 * small and large < 3000**2  # less than a table of booleans


def test_ctrl_c_keeps_the_steps_so_far():
    def rate(t):
        if t == 3 and armed:
            raise KeyboardInterrupt
        return 1.0

    armed = False
    outer, armed = hs.SGD(3, rate), True
    with pytest.raises(KeyboardInterrupt) as error:
        hs.audit(RIDGE, TRAIN, VAL, inner=INNER, outer=outer)
    whole = hs.audit(RIDGE, TRAIN, VAL, inner=INNER, outer=OUTER)
    pd.testing.assert_frame_equal(error.value.run.table, whole.table[:3])


@pytest.mark.filterwarnings("error")
def test_copied_rows_do_not_pass_for_a_gain():
    # The targets are noise, so that lam = 0 cannot be beaten. But a copy can be memorised.
    copies = np.arange(48) % 12
    z = np.random.default_rng(5).normal(size=(12, 31))[copies]
    problem, train, inner = hs.examples.transparent(
        lambda lam, z: (z[:, 1:] @ lam - z[:, 0]) ** 2, [0.0] * 30
    )
    audit = partial(hs.audit, problem, train, (z,), inner=inner, outer=hs.SGD(20, lr=0.05))
    assert audit().table.equals(audit(groups=copies).table)
    assert audit().table.change.iloc[-1] > 0
    with pytest.raises(ValueError, match="exact copies.*Drop the duplicates"):
        audit(folds=selection.KFold(4))


def test_a_loss_of_the_whole_batch_does_not_pass_for_a_gain():
    # A correlation, given to every example. The columns are unrelated, so that no lam has any.
    def loss(lam, z):
        return -torch.corrcoef(torch.stack([z[:, 1:] @ lam, z[:, 0]]))[0, 1].expand(len(z))

    problem, train, inner = hs.examples.transparent(loss, [1.0] * 8, lam_bounds=(-1, 1))
    z = np.random.default_rng(6).normal(size=(30, 9))
    with pytest.raises(ValueError, match="rest of its batch.*audit_trials"):
        hs.audit(problem, train, (z,), inner=inner, candidates=100)


@pytest.mark.filterwarnings("error")
def test_discrete_data_and_dropout_are_accepted():
    def dropped(lam, theta, batch):
        return squared(lam, theta, (torch.nn.functional.dropout(batch[0]), batch[1]))

    val = tuple(x.sign() for x in draw(60, seed=7))  # 16 kinds of row
    problem = replace(RIDGE, outer_loss=dropped)
    folds = selection.KFold(5)  # which is refused if it parts copies
    assert hs.audit(problem, TRAIN, val, inner=INNER, candidates=2, folds=folds).estimate > 0


def test_batch_statistics_in_the_outer_loss_are_refused():
    def normed(lam, theta, batch):
        x = torch.nn.functional.batch_norm(batch[0], None, None, training=True)
        return squared(lam, theta, (x, batch[1]))

    with pytest.raises(ValueError, match="rest of its batch.*BatchNorm"):
        hs.audit(replace(RIDGE, outer_loss=normed), TRAIN, VAL, inner=INNER, outer=OUTER)


@pytest.mark.parametrize("lr", [0.0, 1.0])
def test_under_warm_starts_the_untuned_start_trains_as_long_as_the_result(lr):
    report = hs.audit(RIDGE, TRAIN, VAL, inner=INNER, outer=hs.SGD(3, lr), warm_start=True)
    thetas = [hs.unroll(RIDGE, ZERO, TRAIN, inner=hs.SGD(4 * n, 0.1)) for n in (1, 2, 3, 4)]
    wanted = [squared(None, theta, VAL).mean().item() for theta in thetas]
    assert (report.table.heldout_loss - report.table.change).tolist() == pytest.approx(wanted)
    assert lr or report.verdict == "cannot be told"
