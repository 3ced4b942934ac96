"""audit_trials on scikit-learn's searches and their saved results, against plain loops."""

import io
import re
from functools import partial

import numpy as np
import optuna
import pandas as pd
import pytest
from sklearn import model_selection as selection
from sklearn.datasets import load_diabetes, load_iris
from sklearn.dummy import DummyClassifier
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeClassifier

import hostab_nb as hs

pytestmark = pytest.mark.filterwarnings("error")
IRIS = load_iris(return_X_y=True)
TREE = DecisionTreeClassifier(max_features=1, random_state=0)
GRID = {"max_depth": [3, 1, None, 2, 4]}
X, Y = (each[:60] for each in load_diabetes(return_X_y=True))


def fitted(kind=selection.GridSearchCV, grid=GRID, **options):
    return kind(TREE, grid, **options).fit(*IRIS)


def ridges(groups=None, **options):
    search = selection.GridSearchCV(Ridge(), {"alpha": [0.1, 0.001, 1]}, **options)
    return search.fit(X, Y) if groups is None else search.fit(X, Y, groups=groups)


def fold_scores(search, metric="score"):
    return pd.DataFrame(search.cv_results_).filter(regex=rf"split\d+_test_{metric}$").to_numpy()


def by_hand(scores):
    """Choose on all the folds but one, as a search does, and score on that one."""
    folds = range(scores.shape[1])
    return np.mean([scores[np.delete(scores, j, 1).mean(1).round(9).argmax(), j] for j in folds])


def words(report):
    return " ".join(repr(report).split())


@pytest.mark.parametrize(
    "kind",
    [selection.GridSearchCV, partial(selection.RandomizedSearchCV, n_iter=5, random_state=0)],
)
def test_a_fitted_search_and_its_results(kind):
    search = fitted(kind, return_train_score=True)
    frame = pd.DataFrame(search.cv_results_)
    saved = pd.read_csv(io.StringIO(frame.to_csv()))
    for given in (search, search.cv_results_, frame, saved):
        report = hs.audit_trials(given, cv=None if given is search else 5, start={"max_depth": 1})
        assert report.estimate == pytest.approx(by_hand(fold_scores(search)))
        assert report.estimate + report.optimism == pytest.approx(search.best_score_)
        assert report.winner == search.best_params_ and report.guarantee is None
        assert report.verdict == "helped" and "4 of the 5 folds" in words(report)
    report = hs.audit_trials(search)
    assert (report.enough is None) == (kind is selection.GridSearchCV)
    assert report.interval[1] <= 1 and "default's parameters as start=" in words(report)


def test_the_default_may_be_named_by_all_its_parameters_or_by_none():
    search = fitted()
    wanted = hs.audit_trials(search, start=2).table
    for start in ({}, {"max_depth": None}, TREE.get_params()):
        assert hs.audit_trials(search, start=start).table.equals(wanted)
    for start in ({"max_depth": 9}, {"max_depth": 1, "max_features": 2}, {"depth": 1}):
        with pytest.raises(ValueError, match="no trial has the parameters.*audit_tuner"):
            hs.audit_trials(search, start=start)


def test_saved_results_must_give_their_cv_and_show_their_direction():
    search = ridges()
    frame, wanted = pd.DataFrame(search.cv_results_), by_hand(fold_scores(search))
    with pytest.raises(ValueError, match=r"audit_trials\(results, cv=5\)"):
        hs.audit_trials(frame)
    with pytest.raises(ValueError, match="cv=10, but the results have 5 splits"):
        hs.audit_trials(frame, cv=10)
    errors = -frame.filter(regex="^split")
    with pytest.raises(ValueError, match="which way is better"):
        hs.audit_trials(errors, cv=5)
    ranked = errors.assign(rank_test_score=frame.rank_test_score)
    assert hs.audit_trials(ranked, cv=5).estimate == pytest.approx(-wanted)
    with pytest.raises(ValueError, match="this search ranks the other way"):
        hs.audit_trials(search, higher_is_better=False)
    with pytest.raises(ValueError, match="give every trial"):
        hs.audit_trials(pd.concat([ranked, errors.sum().to_frame().T]), cv=5)


def test_failed_fits_are_skipped():
    with pytest.warns((UserWarning, RuntimeWarning)):
        search = fitted(grid={"max_depth": [-1, 1, 3]})
    report = hs.audit_trials(search, start=search.cv_results_["params"].index({"max_depth": 1}))
    assert report.failed == 1 and report.verdict == "helped"
    assert report.table.val_loss.iloc[-1] == pytest.approx(search.best_score_)


def test_of_several_metrics_the_one_that_refit_names_is_audited():
    search = ridges(scoring=["neg_mean_absolute_error", "r2"], refit="r2")
    assert hs.audit_trials(search).estimate == pytest.approx(by_hand(fold_scores(search, "r2")))
    results = search.cv_results_
    with pytest.raises(ValueError, match="several metrics.*r2") as error:
        hs.audit_trials(results, cv=5)
    one = eval(re.search(r"as in (.*\)),", str(error.value))[1], {"pd": pd, "results": results})
    wanted = by_hand(fold_scores(search, "neg_mean_absolute_error"))
    assert hs.audit_trials(one, cv=5).estimate == pytest.approx(wanted)


def test_repeated_folds_are_audited_one_repetition_at_a_time():
    splitter = selection.RepeatedKFold(n_splits=5, n_repeats=3, random_state=0)
    search = ridges(cv=splitter)
    wanted = np.mean([by_hand(part) for part in np.split(fold_scores(search), 3, axis=1)])
    assert hs.audit_trials(search).estimate == pytest.approx(wanted)
    for cv in (splitter, list(splitter.split(X))):
        assert hs.audit_trials(search.cv_results_, cv=cv).estimate == pytest.approx(wanted)


@pytest.mark.parametrize(
    ("cv", "groups"),
    [
        (selection.KFold(5, shuffle=True), None),
        (selection.GroupKFold(5), np.arange(60) % 7),
        (selection.LeaveOneGroupOut(), np.arange(60) % 5),
        (selection.TimeSeriesSplit(5, test_size=8), None),
        (selection.PredefinedSplit(np.arange(60) % 5), None),
    ],
)
def test_any_splitter_whose_test_sets_are_apart(cv, groups):
    search = ridges(groups, cv=cv)
    assert hs.audit_trials(search).estimate == pytest.approx(by_hand(fold_scores(search)))


class KFold(selection.ShuffleSplit):
    """Its name says nothing."""


class Adaptive(selection.GridSearchCV):
    def _run_search(self, evaluate_candidates):
        evaluate_candidates([{"max_depth": 1}])


@pytest.mark.parametrize(
    ("search", "cause"),
    [
        (lambda: ridges(cv=KFold(5, random_state=0)), "overlap"),
        (lambda: ridges(cv=list(KFold(5, random_state=0).split(X))), "overlap"),
        (lambda: ridges(np.arange(60) % 4, cv=selection.LeavePGroupsOut(2)), "overlap"),
        (lambda: ridges(cv=selection.KFold().split(X)), "cannot be made again"),
        (lambda: ridges(refit=lambda results: 0), "refit rule"),
        (lambda: fitted(Adaptive), "by their scores"),
        (lambda: fitted(selection.HalvingGridSearchCV, random_state=0), "by their scores"),
        (lambda: fitted(selection.HalvingGridSearchCV, random_state=0).cv_results_, "halving"),
        (optuna.create_study, "adaptive"),
    ],
)
def test_what_needs_another_run_is_sent_to_audit_tuner(search, cause):
    with pytest.raises((ValueError, TypeError), match=f"{cause}.*audit_tuner"):
        hs.audit_trials(search())


def test_other_searches_that_cannot_be_audited_so():
    with pytest.raises(ValueError, match="GridSearchCV has no cv_results_"):
        hs.audit_trials(selection.GridSearchCV(DummyClassifier(), GRID))
    search = fitted(cv=3)
    with pytest.warns(UserWarning, match=r"too few folds \(3\)"):
        hs.audit_trials(search)
    with pytest.raises(ValueError, match="give groups and metric to the search"):
        hs.audit_trials(search, groups=IRIS[1])


def test_small_random_test_sets_are_taken_to_overlap():
    x = np.random.default_rng(0).normal(size=(12, 2))
    shuffles = selection.ShuffleSplit(5, test_size=2, random_state=0)
    tested = np.concatenate([test for _, test in shuffles.split(x)])
    assert len(set(tested)) < len(tested)
    search = selection.GridSearchCV(Ridge(), {"alpha": [1, 9]}, cv=shuffles).fit(x, x.sum(1))
    with pytest.raises(ValueError, match="overlap"):
        hs.audit_trials(search)
