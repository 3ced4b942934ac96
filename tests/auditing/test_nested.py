"""audit_tuner on real searches and metrics, against scikit-learn's nested cross-validation."""

import numpy as np
import optuna
import pytest
from sklearn import metrics
from sklearn import model_selection as selection
from sklearn.base import clone
from sklearn.datasets import load_diabetes
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import hostab_nb as hs

pytestmark = pytest.mark.filterwarnings("error")
X, Y = (each[:100] for each in load_diabetes(return_X_y=True))
HIGH = np.where(Y > 130, "high", "low")
FOLDS, ALPHAS = selection.KFold(3), {"alpha": [0.01, 1, 100]}  # the folds are unequal
MSE = "neg_mean_squared_error"


def grid(**options):
    return selection.GridSearchCV(Ridge(), ALPHAS, **{"cv": 2} | options)


def words(report):
    return " ".join(repr(report).split())


@pytest.mark.parametrize(
    "search",
    [
        grid(),
        grid(scoring=["r2", MSE], refit=MSE),
        grid(scoring=lambda model, X, y: {"a": model.score(X, y), "b": 0.0}, refit="a"),
        grid(refit=lambda results: 2),
        selection.HalvingGridSearchCV(Ridge(), ALPHAS, cv=2, scoring=MSE, random_state=0),
    ],
)
def test_a_search_equals_cross_val_score(search):
    report = hs.audit_tuner(search, (X, Y), FOLDS, start=Ridge(alpha=3))
    nested = selection.cross_validate(search, X, Y, cv=FOLDS, return_estimator=True)
    scoring = MSE if MSE in (search.scoring, search.refit) else None
    default = selection.cross_val_score(Ridge(alpha=3), X, Y, cv=FOLDS, scoring=scoring)
    name = search.refit if isinstance(search.refit, str) else "score"
    claims = [x.cv_results_[f"mean_test_{name}"][x.best_index_] for x in nested["estimator"]]
    assert report.estimate == pytest.approx(nested["test_score"].mean())
    assert report.estimate + report.optimism == pytest.approx(np.mean(claims))
    assert report.table.change.item() == pytest.approx(report.estimate - default.mean())
    assert report.rivals.sum() == pytest.approx(1) and not hasattr(search, "cv_results_")
    assert "Higher is better" in words(report) and "most frequent choice" in words(report)


def test_a_fitted_search_brings_its_claim_and_its_winner_and_takes_parameters_as_start():
    search = grid(refit=False).fit(X, Y)
    report = hs.audit_tuner(search, (X, Y), FOLDS, start={"alpha": 100})
    assert report.estimate + report.optimism == pytest.approx(search.best_score_)
    assert report.winner == search.best_params_ and report.interval[1] <= 1
    assert report.table.equals(hs.audit_tuner(search, (X, Y), FOLDS, start=Ridge(100)).table)


def test_an_estimator_that_reports_no_choice_makes_no_claim():
    report = hs.audit_tuner(RidgeCV(), (X, Y), FOLDS)
    assert report.estimate == pytest.approx(
        selection.cross_val_score(RidgeCV(), X, Y, cv=FOLDS).mean()
    )
    assert not report.has_claim and report.rivals is None


def test_groups_reach_a_search_that_splits_by_them():
    search, groups = grid(cv=selection.GroupKFold(2)), np.arange(100) // 7
    outer = selection.GroupKFold(3)
    wanted = selection.cross_val_score(
        search, X, Y, cv=outer, groups=groups, params={"groups": groups}
    )
    assert hs.audit_tuner(search, (X, Y), outer, groups).estimate == pytest.approx(wanted.mean())


def test_random_folds_share_a_rare_class():
    tree, rare = DecisionTreeClassifier(random_state=0), np.arange(100) < 5
    search = selection.GridSearchCV(tree, {"max_depth": [1]}, cv=2, scoring="roc_auc")
    report = hs.audit_tuner(search, (X, rare), repeats=2)
    assert 0 <= report.interval[0] < report.estimate < report.interval[1] <= 1


@pytest.mark.parametrize(
    ("search", "options", "cause"),
    [
        (grid(cv=list(FOLDS.split(X))), {}, "lists rows of the whole data"),
        (grid(scoring=["r2", MSE], refit=False), {}, "several metrics.*refit="),
        (grid(), {"metric": metrics.r2_score}, "its own scoring"),
        (grid(), {"higher_is_better": False}, "its own scoring"),
    ],
)
def test_a_search_that_cannot_run_so_is_refused(search, options, cause):
    with pytest.raises(ValueError, match=cause):
        hs.audit_tuner(search, (X, Y), **options)


@pytest.mark.parametrize(
    ("metric", "scoring", "method", "columns", "sign"),
    [
        (metrics.roc_auc_score, "roc_auc", "predict_proba", 1, 1),
        (metrics.roc_auc_score, "roc_auc", "decision_function", ..., 1),
        (metrics.log_loss, "neg_log_loss", "predict_proba", ..., -1),
        (metrics.matthews_corrcoef, "matthews_corrcoef", "predict", ..., 1),
    ],
)
def test_a_metric_scores_each_fold_and_the_start_alike(metric, scoring, method, columns, sign):
    tuned, default = LogisticRegression(C=100), LogisticRegression()

    def tune(part):
        model = clone(tuned).fit(*part)
        return lambda other: getattr(model, method)(other[0]).T[columns].T

    given = {"tune": tune, "val": (X, HIGH), "folds": FOLDS, "start": default, "metric": metric}
    with pytest.raises(ValueError, match=r"audit_tuner\(.*response_method='predict'\)"):
        hs.audit_tuner(**given)
    report = hs.audit_tuner(**given, response_method=method)
    result, start = (
        sign * selection.cross_val_score(model, X, HIGH, cv=FOLDS, scoring=scoring).mean()
        for model in (tuned, default)
    )
    assert (report.estimate, report.table.change.item()) == pytest.approx((result, result - start))
    assert report.higher_is_better == (sign == 1)


def test_the_usual_optuna_study_is_not_measured_from_its_training_error():
    optuna.logging.set_verbosity(optuna.logging.ERROR)

    def tree(**parameters):
        return DecisionTreeRegressor(random_state=0, **parameters)

    def study_on(X, y):
        def objective(trial):
            model = tree(max_depth=trial.suggest_int("max_depth", 1, 4))
            return -selection.cross_val_score(model, X, y, cv=2, scoring=MSE).mean()

        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
        study.optimize(objective, n_trials=4)
        return study

    def tune(part):
        model = tree(**study_on(*part).best_params).fit(*part)
        return lambda other: model.predict(other[0])

    claimed, metric = study_on(X, Y).best_value, metrics.mean_squared_error
    report = hs.audit_tuner(tune, (X, Y), FOLDS, start=tree(), metric=metric, claimed=claimed)
    default = -selection.cross_val_score(tree(), X, Y, cv=FOLDS, scoring=MSE).mean()
    assert report.optimism == pytest.approx(report.estimate - claimed)
    assert report.estimate - report.table.change.item() == pytest.approx(default)  # and not 0


def test_a_search_over_time_is_not_audited_on_random_folds():
    times = np.arange(60.0)[:, None]
    walk = np.random.default_rng(1).normal(size=60).cumsum()
    grid, forward = {"n_neighbors": [1, 3]}, selection.TimeSeriesSplit(3)
    search = selection.GridSearchCV(KNeighborsRegressor(), grid, cv=forward)
    with pytest.raises(ValueError, match="time series.*folds=search.cv"):
        hs.audit_tuner(search, (times, walk))
    wanted = selection.cross_val_score(search, times, walk, cv=forward).mean()
    assert hs.audit_tuner(search, (times, walk), folds=search.cv).estimate == pytest.approx(wanted)


def test_a_precomputed_kernel():
    x = np.random.default_rng(0).normal(size=(40, 3))
    kernel, y, folds = x @ x.T, x.sum(1) > 0, selection.KFold(4)
    search = selection.GridSearchCV(SVC(kernel="precomputed"), {"C": [0.01, 1]}, cv=3)
    wanted = selection.cross_val_score(search, kernel, y, cv=folds).mean()
    assert hs.audit_tuner(search, (kernel, y), folds=folds).estimate == pytest.approx(wanted)
