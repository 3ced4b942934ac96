"""The interval on hard cases, and the guarantee against exact probabilities."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import hostab_nb as hs


def of_errors(errors, **options):
    return hs.audit_trials(errors, higher_is_better=False, **options)


def accurate(rng):
    return rng.uniform(0.015, 0.025, 50)


def one_good_among_a_thousand(rng):
    return np.where(np.arange(1000) == rng.integers(1000), 0.33, 0.5)


@pytest.mark.parametrize(("setting", "runs"), [(accurate, 100), (one_good_among_a_thousand, 50)])
def test_the_interval_covers_within_the_range(setting, runs):
    rng, covered = np.random.default_rng(1), []
    for _ in range(runs):
        risks = setting(rng)
        report = of_errors(rng.random((len(risks), 100)) < risks[:, None], repeats=3)
        low, high = report.interval
        assert 0 <= low <= report.estimate <= high <= 1 and high - low > 0.05
        covered.append(low <= risks[report.winner] <= high)
    assert np.mean(covered) >= 0.92


@pytest.mark.parametrize("mistakes", [0, 4, 100])
def test_zeros_and_ones_get_wilsons_interval_for_half_the_sample(mistakes):
    errors = 1.0 * (np.arange(100) < mistakes)
    wanted = stats.binomtest(mistakes // 2, 50).proportion_ci(method="wilson")
    folds = [(np.flatnonzero(np.arange(100) % 2 != j), np.arange(j, 100, 2)) for j in (0, 1)]
    report = hs.audit_tuner(lambda _: lambda part: part, errors, folds)
    assert report.interval == pytest.approx(tuple(wanted), rel=0.03)  # Student's t adds a little


def test_the_guarantee_for_zeros_and_ones_is_clopper_pearson_for_every_trial():
    errors = np.random.default_rng(0).random((20, 80)) < 0.2
    report = of_errors(errors)
    assert stats.binom.cdf(errors.sum(1).min(), 80, report.guarantee) == pytest.approx(0.05 / 20)
    assert hs.audit_trials(~errors, higher_is_better=True).guarantee == pytest.approx(
        1 - report.guarantee
    )
    assert f"no worse than {report.guarantee:.2f}" in " ".join(repr(report).split())


def test_the_guarantee_for_bounded_values_solves_hoeffdings_bound():
    losses = np.random.default_rng(0).uniform(2, 6, (20, 80))
    bound = (of_errors(losses, value_range=(2, 6)).guarantee - 2) / 4
    mean = (losses.mean(1).min() - 2) / 4
    entropy = stats.entropy([mean, 1 - mean], [bound, 1 - bound])
    assert np.exp(-80 * entropy) == pytest.approx(0.05 / 20)
    assert mean < bound < mean + np.sqrt(np.log(20 / 0.05) / 160)  # the plain form is looser


def test_the_guarantee_holds_for_unequal_groups_of_copies():
    sizes = [1] * 6 + [3] * 4
    groups, truth, fails = np.arange(10).repeat(sizes), 0.7, 0
    for small, large in np.ndindex(7, 5):  # every outcome, by its counts of mistakes
        errors = np.r_[np.arange(6) < small, np.arange(4) < large][groups]
        chance = stats.binom.pmf(small, 6, truth) * stats.binom.pmf(large, 4, truth)
        fails += chance * (of_errors([errors], groups=groups, repeats=1).guarantee < truth)
    assert 0 < fails <= 0.05


def test_with_groups_the_guarantee_is_for_the_mean_over_groups():
    # One group in a hundred has 100 wrong examples, and the others 2 right ones. A third of all
    # examples are wrong, which a sample without a large group cannot show.
    for large in (0, 2):
        sizes = [100] * large + [2] * (100 - large)
        groups = np.arange(100).repeat(sizes)
        report = of_errors([groups < large], groups=groups, repeats=1)
        mean, bound = large / 100, report.guarantee
        assert np.exp(-100 * stats.entropy([mean, 1 - mean], [bound, 1 - bound])) == pytest.approx(
            0.05
        )
        said = " ".join(repr(report).split())
        assert "mean over groups" in said and "every value lies from 0 to 1" in said


def test_there_is_no_guarantee_without_a_range_or_for_folds():
    losses = np.random.default_rng(0).random((4, 10))
    assert of_errors(losses).guarantee is None
    assert of_errors(losses, value_range=(0, np.inf)).guarantee is None
    assert of_errors(pd.DataFrame(losses).add_prefix("fold"), value_range=(0, 1)).guarantee is None
