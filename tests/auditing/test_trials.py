"""audit_trials against plain loops and scikit-learn's own numbers."""

import re
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from scipy import stats
from sklearn import metrics
from sklearn.experimental import enable_halving_search_cv  # noqa: F401

import hostab_nb as hs
from hostab_nb.auditing._folds import random_splits

pytestmark = pytest.mark.filterwarnings("error")
LOSSES = np.random.default_rng(0).normal(size=(12, 30))
UP = {"higher_is_better": True}


of_losses = partial(hs.audit_trials, higher_is_better=False)


def words(report):
    return " ".join(repr(report).split())


def by_hand(losses, folds):
    """Each column's loss under the trial that wins without that column's fold."""
    held = np.empty(losses.shape[1])
    for fold in folds:
        held[fold] = losses[np.delete(losses, fold, 1).mean(1).argmin(), fold]
    return held


@pytest.mark.parametrize("groups", [None, np.arange(30) // 2])
def test_it_equals_choosing_again_without_each_fold(groups):
    report = of_losses(LOSSES, groups, start=3, seed=4, repeats=3)
    plans = random_splits(5, np.arange(30) if groups is None else groups, 4, 3)
    for T in range(1, 13):
        held = [by_hand(LOSSES[:T], plan.held).mean() for plan in plans]
        best, row = LOSSES[:T].mean(1).min(), report.table.iloc[T - 1]
        wanted = [T, best, np.mean(held), np.mean(held) - best, np.mean(held) - LOSSES[3].mean()]
        assert row.tolist()[:5] == pytest.approx(wanted)
    assert report.optimisms == pytest.approx(np.array(held) - best)
    assert len(set(report.optimisms)) == 3 and "Over 3 random splits" in words(report)


def test_five_columns_are_split_in_the_only_way():
    report, held = of_losses(LOSSES[:, :5]), by_hand(LOSSES[:, :5], range(5))
    low, high = stats.t.interval(0.95, 4, held.mean(), 2**0.5 * stats.sem(held))
    past_the_winner = LOSSES[:, :5].mean(1).min() - (high - low) / 6
    assert report.interval == pytest.approx((min(low, past_the_winner), high))
    assert len(report.optimisms) == 1 and "random splits" not in words(report)


def test_a_long_search_keeps_its_best_from_one_block_to_the_next():
    losses = np.random.default_rng(1).normal(size=(250, 2000)) - np.arange(250)[:, None] / 4000
    table, [plan] = of_losses(losses, repeats=1).table, random_splits(5, np.arange(2000), 0, 1)
    for T in (100, 101, 180, 250):
        assert table.heldout_loss[T - 1] == pytest.approx(by_hand(losses[:T], plan.held).mean())


def test_copies_in_one_group_count_as_one_example():
    copies = of_losses(LOSSES.repeat(3, 1), groups=np.arange(30).repeat(3))
    pd.testing.assert_frame_equal(copies.table, of_losses(LOSSES).table)
    pd.testing.assert_frame_equal(copies.table, of_losses(LOSSES.repeat(3, 1)).table)


def test_columns_that_repeat_by_chance_are_independent_and_repeated_data_raise_the_question():
    coarse = LOSSES[:, np.random.default_rng(0).integers(16, size=200)]
    assert of_losses(coarse).table.equals(of_losses(coarse, groups=range(200)).table)
    with pytest.raises(ValueError, match="only 30 of the 300"):
        of_losses(LOSSES.repeat(10, 1))


def test_a_start_is_found_in_an_index_of_several_levels():
    table = pd.DataFrame(LOSSES[:4], pd.MultiIndex.from_product([[0.1, 1.0], [1, 2]]))
    assert of_losses(table, start=(1, 1)).table.equals(of_losses(table, start=2).table)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"groups": np.arange(23) ** 2 // 30},
        {"y": np.arange(23) % 2, "metric": lambda y, p: np.median(abs(y - p)) ** 2},
    ],
)
def test_one_trial_has_no_optimism(options):
    report = of_losses(LOSSES[:1, :23], **options)
    assert report.optimism == pytest.approx(0, abs=1e-12) and "no optimism" in words(report)
    assert report.interval[0] < report.estimate < report.interval[1]


def test_failed_trials_are_skipped_and_counted():
    broken = np.insert(LOSSES, [0, 5, 12], -9.0, axis=0)
    broken[0], broken[6, 0], broken[-1, 9] = np.nan, -np.inf, np.inf
    report, clean = of_losses(broken), of_losses(LOSSES)
    assert report.failed == 3 and "failed: 3 trials" in words(report)
    np.testing.assert_allclose(report.table.iloc[-1, 1:], clean.table.iloc[-1, 1:])


def test_scores_mirror_losses():
    losses = LOSSES - 2 * (np.arange(12) == 7)[:, None]
    low, high = of_losses(losses, start=0), of_losses(-losses, None, 0, **UP)
    assert (high.estimate, high.optimism) == (-low.estimate, low.optimism)
    assert high.interval == (-low.interval[1], -low.interval[0])
    assert (high.verdict, high.enough) == (low.verdict, low.enough) == ("helped", 8)
    assert "Expect a score" in words(high) and "was best after 8 trials" in words(high)


def test_a_wild_first_trial_does_not_hide_what_later_ones_gain():
    losses = np.vstack([1e4 * np.exp(LOSSES[0]), LOSSES[1] + 5, LOSSES[2], LOSSES[3] + 1])
    assert of_losses(losses).enough == 3


def test_the_estimate_is_the_last_step_and_not_the_luckiest():
    report = of_losses(LOSSES)
    assert report.estimate == report.table.heldout_loss.iloc[-1] > report.table.heldout_loss.min()


def test_the_words_suit_the_numbers():
    near_one = words(of_losses(0.9995 + LOSSES[:1] / 1e5))
    assert f"Expect a loss of {0.9995 + LOSSES[0].mean() / 1e5:.7f}" in near_one
    assert "e+" not in words(of_losses(3000 * LOSSES, start=0))
    assert "no interval" in words(of_losses(np.full((3, 20), 2.0)))
    assert "Lower is better" in near_one and "untuned default as start=" in near_one
    assert not re.search(r"\b(gap|m)\b", near_one)


@pytest.mark.parametrize(
    "form",
    [
        np.ndarray.tolist,
        lambda x: pd.DataFrame(x).add_prefix("row ").convert_dtypes(),
        lambda x: torch.tensor(x, requires_grad=True),
        lambda x: list(torch.tensor(x, requires_grad=True)),
    ],
)
def test_a_table_in_any_form(form):
    assert of_losses(form(LOSSES)).table.equals(of_losses(LOSSES).table)


def test_the_arguments_are_left_alone():
    losses = LOSSES.copy()
    of_losses(losses, **UP).plot(Figure().subplots())
    np.testing.assert_array_equal(losses, LOSSES)


# ---- ties, order, and the winner


def test_tied_trials_share_a_fold_in_any_order_of_the_rows():
    right = 1.0 * (np.random.default_rng(3).random((40, 5)) < 0.6)
    held = []
    for fold in range(5):
        means = np.delete(right, fold, 1).mean(1)
        held.append(right[means == means.max(), fold].mean())
    for rows in (np.arange(40), np.argsort(-right.mean(1)), np.argsort(right[:, 0])):
        assert hs.audit_trials(right[rows], **UP).estimate == pytest.approx(np.mean(held))


def test_a_table_sorted_best_first_is_unbiased_at_every_step_and_has_no_order():
    tables = 1.0 * (np.random.default_rng(4).random((40, 100, 30)) < 0.8)
    reports = [hs.audit_trials(x[np.argsort(-x.mean(1))], repeats=2, **UP) for x in tables]
    curve = np.mean([report.table.heldout_loss for report in reports], 0)
    assert np.abs(curve - 0.8).max() < 0.04
    assert reports[0].enough is None and "stop" not in words(reports[0])


def test_enough_compares_with_the_best_step_and_not_with_the_start():
    # The change from the start is noisy. The third trial's small gain on the second is not.
    second = 3 * LOSSES[0] - 5
    losses = np.vstack([LOSSES[1], second, second - 0.1 + LOSSES[2] / 100, LOSSES[3]])
    assert of_losses(losses).enough == 3
    losses[2] = second - 0.1 + (LOSSES[2] - LOSSES[2].mean())
    assert of_losses(losses).enough == 2


def test_the_winner_and_its_rivals_by_label():
    names = ["forest", "`<b>ridge</b>\n*", "tree"]
    errors = [[1, 1, 1, 1, 9], [3, 3, 3, 3, 2], [8, 9, 8, 9, 8]]
    table = pd.DataFrame(errors, names).add_prefix("fold")
    report = of_losses(table, start="tree")
    assert report.winner == "forest" and report.enough is None
    assert report.rivals.to_dict() == {names[1]: 0.8, "forest": 0.2}
    assert "Close rivals: `'<b>ridge</b> *` (80%)" in report._repr_markdown_()
    assert report.table.equals(of_losses(table, start=2).table)
    with pytest.raises(ValueError, match="position of one row and the label of another"):
        of_losses(table.set_axis([2, 4, 8]), start=2)
    assert of_losses(table.set_axis([2, 4, 8]), start=8).table.equals(report.table)


# ---- metrics of a whole set


@pytest.mark.parametrize("groups", [None, np.arange(30) ** 2 // 50])
def test_a_metric_that_is_a_mean_equals_its_table_of_losses(groups):
    y, options = LOSSES[0], {"groups": groups, "start": 2, "repeats": 2}
    by_metric = hs.audit_trials(LOSSES[1:], y=y, metric=lambda y, p: np.mean(abs(y - p)), **options)
    by_table = of_losses(abs(LOSSES[1:] - y), **options)
    columns = ["val_loss", "heldout_loss", "optimism", "change"]
    pd.testing.assert_frame_equal(by_metric.table[columns], by_table.table[columns])


def test_auc_with_fewer_positives_than_folds_from_arrays_and_frames():
    y, options = np.arange(30) < 4, {"metric": metrics.roc_auc_score, "repeats": 1}
    predictions = LOSSES[:3] + y
    report = hs.audit_trials(predictions, y=y, **options)
    best = max(metrics.roc_auc_score(y, each) for each in predictions)
    assert report.higher_is_better and report.estimate + report.optimism == pytest.approx(best)
    names = [f"patient {i}" for i in range(30)]
    frame, labelled = pd.DataFrame(predictions, columns=names), pd.Series(y, names)
    assert hs.audit_trials(frame, y=labelled, **options, **UP).table.equals(report.table)
    with pytest.raises(ValueError, match="y has its row labels in another order"):
        hs.audit_trials(frame, y=labelled[::-1], **options)


def test_the_fast_auc_equals_scikit_learns_with_ties_and_a_failed_trial():
    y, predictions = np.where(LOSSES[0] > 0, "yes", "no"), LOSSES[1:5].round()
    predictions[1] = np.nan
    fast, slow = (
        hs.audit_trials(predictions, y=y, metric=metric, repeats=1)
        for metric in (metrics.roc_auc_score, partial(metrics.roc_auc_score))
    )
    pd.testing.assert_frame_equal(fast.table, slow.table)
    assert fast.higher_is_better and fast.interval[1] <= 1


def test_probabilities_of_several_classes_and_labels_as_text():
    rng = np.random.default_rng(2)
    y, chances = np.arange(30) % 3, rng.dirichlet([1, 1, 1], size=(4, 30))
    chances[1, 0] = np.nan
    report = hs.audit_trials(chances, y=y, metric=metrics.log_loss, repeats=1)
    plain = of_losses(-np.log(chances[:, np.arange(30), y]), repeats=1)
    assert (report.estimate, report.failed) == (pytest.approx(plain.estimate), 1)
    said, true = rng.choice(["cat", "dog"], (3, 30)), rng.choice(["cat", "dog"], 30)
    report = hs.audit_trials(pd.DataFrame(said), y=true, metric=metrics.accuracy_score, repeats=1)
    assert report.estimate == pytest.approx(hs.audit_trials(said == true, repeats=1, **UP).estimate)


@pytest.mark.parametrize(
    ("metric", "higher"),
    [
        (lambda y, p: np.mean(y != p), False),
        (lambda y, p: np.mean(y == p), True),
        (metrics.brier_score_loss, False),
        (metrics.matthews_corrcoef, True),
        (partial(metrics.fbeta_score, beta=2), True),
    ],
)
def test_a_metric_shows_which_way_it_points(metric, higher):
    given = {"losses": LOSSES[:2] > 0, "y": LOSSES[1] > 0, "metric": metric, "repeats": 1}
    report = hs.audit_trials(**given)
    assert (report.higher_is_better, report.winner) == (higher, 1)
    with pytest.raises(ValueError, match="perfect predictions, ranks the other way"):
        hs.audit_trials(**given, higher_is_better=not higher)


def test_a_metric_that_cannot_show_it_asks():
    def of_logits(y, logits):  # logits of 0 and 1 are far from perfect
        return np.mean(np.logaddexp(0, logits) - y * logits)

    y = 1.0 * (LOSSES[0] > 0)
    for metric in (of_logits, lambda y, p: p.mean()):
        with pytest.raises(ValueError, match="does not show.*higher_is_better"):
            hs.audit_trials(LOSSES[1:] + 9 * (y - 0.5), y=y, metric=metric)


def test_a_metric_that_fails_is_told_where():
    with pytest.raises(ValueError, match="(?s)mix of binary.*metric, on 30 examples"):
        hs.audit_trials(LOSSES, y=LOSSES[0] > 0, metric=metrics.accuracy_score)
    with pytest.raises(ZeroDivisionError, match="24 examples.*class too rare"):
        hs.audit_trials(LOSSES, y=np.arange(30) == 0, metric=lambda y, p: 1 / int(y.sum()), **UP)


def test_ctrl_c_keeps_the_audit_so_far_with_its_signs():
    def metric(y, p):
        if len(y) < 30 and np.isin(p, LOSSES[6]).all():
            raise KeyboardInterrupt
        return p.mean()

    with pytest.raises(KeyboardInterrupt) as error:
        hs.audit_trials(LOSSES, y=LOSSES[0], metric=metric, **UP)
    wanted = hs.audit_trials(LOSSES[:6], **UP)
    assert error.value.run.estimate == pytest.approx(wanted.estimate)
    assert error.value.run.optimism == pytest.approx(wanted.optimism)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"groups": range(12)}, ValueError, "groups has 12 entries, for 30 columns.*transposed"),
        ({"y": range(12), "metric": max}, ValueError, "y has 12 entries.*transposed"),
        ({"groups": range(29)}, ValueError, "give one for each"),
        ({"groups": [None, *range(29)]}, ValueError, "missing labels"),
        ({"groups": [0] * 30}, ValueError, r"too few groups \(1\)"),
        ({"losses": LOSSES[:, :1]}, ValueError, r"too few validation results \(1\)"),
        ({"losses": LOSSES.mean(1)}, ValueError, r"a row per trial.*\(12,\)"),
        ({"losses": LOSSES[..., None]}, ValueError, "Predictions need y= and metric="),
        ({"losses": LOSSES[:0]}, ValueError, "a row per trial"),
        ({"losses": [[1.0, 2.0], [1.0]]}, ValueError, "differ in length"),
        ({"losses": [["a"] * 9]}, TypeError, "of numbers"),
        ({"losses": LOSSES * np.nan}, ValueError, "every trial has a NaN"),
        ({"losses": [[np.nan] * 9, [0] * 9], "start": 0}, ValueError, "the start has a NaN"),
        ({"start": 12}, ValueError, "start is 12"),
        ({"start": {"C": 1}}, TypeError, "no parameters"),
        ({"start": "ridge"}, ValueError, "label of 0 trials"),
        ({"higher_is_better": None}, ValueError, r"audit_trials\(table, higher_is_better=False\)"),
        ({"cv": 5}, ValueError, "cv is for a saved cv_results_"),
        ({"value_range": (0, 1)}, ValueError, "outside value_range"),
        ({"value_range": (1, 0)}, ValueError, "low < high"),
        ({"value_range": 1}, TypeError, "a pair"),
        ({"y": range(30)}, ValueError, "y and metric together"),
        ({"y": range(30), "metric": np.subtract}, ValueError, "one finite number"),
        (
            {"y": range(30), "metric": "accuracy"},
            TypeError,
            "metric=sklearn.metrics.accuracy_score",
        ),
        ({"y": range(30), "metric": lambda y, p: abs(y - p).sum()}, ValueError, "is a sum"),
        ({"repeats": 0}, ValueError, "repeats must be"),
        ({"seed": -1}, ValueError, "seed must be"),
    ],
)
def test_bad_arguments(change, error, message):
    with pytest.raises(error, match=message):
        of_losses(**{"losses": LOSSES} | change)


def test_neither_call_imports_a_learning_library():
    program = """
import sys, numpy as np, hostab_nb as hs
table = np.random.default_rng(0).random((4, 20))
print(hs.audit_trials(table, higher_is_better=True, value_range=(0, 1)))
print(hs.audit_trials(table, y=table[0], metric=lambda y, p: abs(y - p).max()))
print(hs.audit_tuner(lambda part: lambda other: other[0], (table[0],)))
sys.exit(str({"torch", "sklearn", "optuna"} & set(sys.modules) or "") or 0)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
