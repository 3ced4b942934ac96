"""The estimate and its interval, where the truth is known.

It asks for a bias of at most a third of the best validation figure's, and a coverage of at least
92%. Each setting and the seed were fixed before their results were seen. The interval's factor
was not, so as a script this file prints the table of README.md from another seed.
"""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr
from sklearn.datasets import load_digits
from sklearn.tree import DecisionTreeClassifier

import hostab_nb as hs

T, M, RUNS, SEED = 50, 100, 200, 1  # unit noise, so that a trial's standard error is 0.1


def of_table(losses, risks, **options):
    """The audit, the search's own figure, and the risk of the trial that it keeps."""
    means = losses.mean(1)
    return (
        hs.audit_trials(losses, higher_is_better=False, **options),
        means.min(),
        risks[means.argmin()],
    )


def equal(rng):
    return of_table(rng.normal(size=(T, M)), np.zeros(T))


def unequal(rng, columns=M):
    risks = rng.normal(0, 0.1, T)
    losses = risks[:, None] + rng.normal(size=(T, M))
    return of_table(losses.reshape(T, columns, -1).mean(2), risks)


def five_folds(rng):
    return unequal(rng, columns=5)


def ten_folds(rng):
    return unequal(rng, columns=10)


def correlated(rng):
    """A grid on [0, 1]. Half of the noise is shared by all trials, and half by neighbours."""
    x = np.linspace(0, 1, T)
    near = np.exp(-(((x[:, None] - x) / 0.1) ** 2))
    near /= np.linalg.norm(near, axis=1, keepdims=True)
    noise = (rng.normal(size=M) + near @ rng.normal(size=(T, M))) / 2**0.5
    return of_table(x[:, None] ** 2 / 2 + noise, x**2 / 2)


def grouped(rng, told=True):
    groups = np.arange(M) // 4
    losses = rng.normal(size=(T, M // 4))[:, groups] + rng.normal(0, 0.1, (T, M))
    return of_table(losses, np.zeros(T), groups=groups if told else None)


def groups_ignored(rng):
    return grouped(rng, told=False)


def heavy_tails(rng):
    return of_table(rng.lognormal(0, 2, (T, 30)), np.full(T, np.exp(2)))


def climb(z):
    """Flip each sign of lam in turn, and keep a flip that helps. Every lam has the risk 0."""
    best = np.ones(T - 1) / (T - 1) ** 0.5
    tried, mean = [best], z.mean(0)
    for j in range(T - 1):
        tried.append(best * np.where(np.arange(T - 1) == j, -1, 1))
        best = tried[-1] if mean[j] > 0 else best
    return best, np.array(tried)


def adaptive(rng):
    def tune(part):
        lam = climb(part)[0]
        return lambda other: other @ lam

    z = rng.normal(size=(M, T - 1))
    return hs.audit_tuner(tune, z), (z @ climb(z)[0]).mean(), 0


def adaptive_as_a_list(rng):
    z = rng.normal(size=(M, T - 1))
    return of_table(climb(z)[1] @ z.T, np.zeros(T))


def auc(rng):
    """Twenty classifiers, each of whose scores is higher by its own shift on the positives."""

    def metric(y, scores):
        return np.count_nonzero(scores[y, None] > scores[~y]) / (y.sum() * (~y).sum())

    y, shifts = rng.random(M) < 0.3, rng.normal(0.5, 0.2, 20)
    scores = rng.normal(size=(20, M)) + shifts[:, None] * y
    own = np.array([metric(y, each) for each in scores])
    report = hs.audit_trials(scores, y=y, metric=metric, higher_is_better=True, repeats=2)
    return report, own.max(), ndtr(shifts[own.argmax()] / 2**0.5)


@cache
def mistakes_of_trees():
    rng, (X, y) = np.random.default_rng(SEED), load_digits(return_X_y=True)
    train, rest = np.split(rng.permutation(len(y)), [500])
    trees = (
        DecisionTreeClassifier(max_depth=depth, max_features=features, random_state=0)
        for depth, features in rng.integers([4, 4], [16, 65], size=(T, 2))
    )
    return np.array([tree.fit(X[train], y[train]).predict(X[rest]) != y[rest] for tree in trees])


def digits(rng):
    val, holdout = np.split(rng.permutation(mistakes_of_trees(), axis=1), [M], axis=1)
    return of_table(val, holdout.mean(1))


def classifiers(rng, risks):
    return of_table(rng.random((len(risks), M)) < risks[:, None], risks)


def accurate(rng):
    return classifiers(rng, rng.uniform(0.015, 0.025, T))


def one_good_trial(rng):
    return classifiers(rng, np.append(np.full(999, 0.5), 1 / 3))


def marks(setting, runs=RUNS, seed=SEED):
    rng, rows = np.random.default_rng(seed), []
    for _ in range(runs):
        report, own, truth = setting(rng)
        low, high = report.interval
        rows.append([own - truth, report.estimate - truth, low <= truth <= high, high - low])
    naive, bias, coverage, width = np.mean(rows, 0)
    return pd.Series({"naive": naive, "share": bias / naive, "coverage": coverage, "width": width})


VALID = [unequal, correlated, five_folds, ten_folds, grouped, adaptive, auc, digits]


@pytest.mark.parametrize("setting", VALID)
def test_the_estimate_is_nearly_unbiased_and_its_interval_covers(setting):
    found = marks(setting)
    assert abs(found.share) <= 1 / 3 and found.coverage >= 0.92


@pytest.mark.parametrize("setting", [groups_ignored, adaptive_as_a_list])
def test_misuse_misses_both(setting):
    found = marks(setting, RUNS // 5)  # they miss by far
    assert found.share > 1 / 3 and found.coverage < 0.92


def test_heavy_tails_defeat_the_interval_but_not_the_estimate():
    found = marks(heavy_tails, RUNS // 2)
    assert abs(found.share) <= 1 / 3 and found.coverage < 0.92


if __name__ == "__main__":
    settings = [equal, *VALID, accurate, one_good_trial]
    settings += [groups_ignored, adaptive_as_a_list, heavy_tails]
    print(pd.DataFrame({each.__name__: marks(each, seed=0) for each in settings}).T.round(3))
