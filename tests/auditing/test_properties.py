"""What holds for every estimator and form of data: scikit-learn's own numbers are the answer."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse
from sklearn import metrics
from sklearn import model_selection as selection
from sklearn.base import clone
from sklearn.datasets import make_classification, make_multilabel_classification
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.feature_selection import RFECV
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.mixture import GaussianMixture
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KernelDensity, KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import hostab_nb as hs

pytestmark = pytest.mark.filterwarnings("error")
FOLDS = selection.KFold(3, shuffle=True, random_state=0)
X, Y = make_classification(60, 5, weights=[0.7], flip_y=0.1, random_state=0)
Z = X[:, 0] + np.random.default_rng(0).normal(size=60)
TAGS = make_multilabel_classification(60, 8, n_classes=3, random_state=0)
SQUARE = make_classification(40, 40, random_state=0)
WEIGHTS = np.where(Y == 1, 6.0, 1.0)
LABELS = range(180, 0, -3)
DATA = {
    "arrays": (X, Y),
    "pandas": (pd.DataFrame(X, LABELS).add_prefix("x"), pd.Series(Y, LABELS).map(str)),
    "lists": (X.tolist(), (Y + 1).tolist()),
    "sparse": (sparse.csc_array(X), 2 * Y - 1),
    "square, in coordinates": (sparse.coo_matrix(SQUARE[0]), SQUARE[1]),
}
CLASSIFIERS = {
    "logistic": (LogisticRegression(), {"C": [0.01, 10]}),
    "neighbours": (KNeighborsClassifier(weights="distance"), {"n_neighbors": [9, 1]}),
    "tree": (DecisionTreeClassifier(random_state=0), {"max_depth": [None, 1]}),
}
CASES = {
    f"{name}, {form}": (*CLASSIFIERS[name], DATA[form], scoring)
    for name, scoring in zip(CLASSIFIERS, ["neg_log_loss", "roc_auc", None], strict=True)
    for form in DATA
} | {
    "kernel": (SVC(kernel="precomputed"), {"C": [0.01, 1]}, (X @ X.T, Y), "f1"),
    "no y": (GaussianMixture(random_state=0), {"n_components": [1, 2]}, (X[:, :2], None), None),
    "tags": (OneVsRestClassifier(LogisticRegression()), {"estimator__C": [1, 9]}, TAGS, "f1_micro"),
    "scoring='loss'": (HistGradientBoostingRegressor(), {"max_iter": [2, 1]}, (X, Z), None),
}


def nested(model, *data, **options):
    return selection.cross_val_score(model, *data, cv=FOLDS, **options).mean()


def logistic_search(**options):
    return selection.GridSearchCV(*CLASSIFIERS["logistic"], **{"cv": 2} | options)


def only_fits(model, method="predict"):
    def tune(part):
        fitted = clone(model).fit(*part)
        return lambda other: getattr(fitted, method)(other[0])

    return tune


@pytest.mark.parametrize("case", CASES)
def test_the_estimate_equals_cross_val_score(case):
    model, grid, data, scoring = CASES[case]
    search = selection.GridSearchCV(model, grid, cv=2, scoring=scoring)
    assert hs.audit_tuner(search, data, FOLDS).estimate == pytest.approx(nested(search, *data))


@pytest.mark.parametrize("case", CASES)
def test_no_search_beats_its_only_setting(case):
    model, grid, data, scoring = CASES[case]
    search = selection.GridSearchCV(
        model, {k: v[:1] for k, v in grid.items()}, cv=2, scoring=scoring
    )
    report = hs.audit_tuner(search, data, FOLDS, start={k: v[0] for k, v in grid.items()})
    assert report.table.change.item() == pytest.approx(0) and report.verdict == "cannot be told"


@pytest.mark.parametrize("form", DATA)
@pytest.mark.parametrize("name", CLASSIFIERS)
@pytest.mark.parametrize(
    ("metric", "method"), [(metrics.log_loss, "predict_proba"), (metrics.accuracy_score, "predict")]
)
def test_no_function_beats_the_model_that_it_fits(metric, method, name, form):
    model = CLASSIFIERS[name][0]
    options = {"start": model, "metric": metric, "response_method": method}
    report = hs.audit_tuner(only_fits(model, method), DATA[form], FOLDS, **options)
    assert report.table.change.item() == pytest.approx(0) and report.verdict == "cannot be told"
    assert report.higher_is_better == (metric is metrics.accuracy_score)


@pytest.mark.parametrize("labels", [Y, Y + 1, 2 * Y - 1, np.array(["no", "yes"])[Y]])
def test_one_column_of_chances_with_any_two_labels(labels):
    def tune(part):
        model = LogisticRegression().fit(*part)
        return lambda other: model.predict_proba(other[0])[:, 1]

    report = hs.audit_tuner(tune, (X, labels), FOLDS, metric=metrics.log_loss)
    assert -report.estimate == pytest.approx(
        nested(LogisticRegression(), X, Y, scoring="neg_log_loss")
    )


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_tags_with_a_metric(form):
    model = CASES["tags"][0]
    options = {"start": model, "metric": metrics.hamming_loss, "response_method": "predict"}
    report = hs.audit_tuner(only_fits(model), (TAGS[0], form(TAGS[1])), FOLDS, **options)
    wanted = nested(model, *TAGS, scoring=metrics.make_scorer(metrics.hamming_loss))
    assert (report.estimate, report.table.change.item()) == pytest.approx((wanted, 0))


def test_the_arguments_of_fit_reach_the_search_and_the_start():
    search, params = logistic_search(scoring="balanced_accuracy"), {"sample_weight": WEIGHTS}
    report = hs.audit_tuner(search, (X, Y), FOLDS, start={}, params=params)
    start = nested(search.estimator, X, Y, params=params, scoring="balanced_accuracy")
    assert report.estimate == pytest.approx(nested(search, X, Y, params=params))
    assert report.estimate != pytest.approx(nested(search, X, Y))
    assert report.estimate - report.table.change.item() == pytest.approx(start)
    assert "with `sample_weight` for `fit`" in report._repr_markdown_()


def test_metadata_routing_weights_the_held_out_rows():
    with sklearn.config_context(enable_metadata_routing=True):
        model = LogisticRegression().set_fit_request(sample_weight=True)
        scorer = metrics.get_scorer("accuracy").set_score_request(sample_weight=True)
        search = selection.GridSearchCV(model, {"C": [0.01, 10]}, cv=2, scoring=scorer)
        params = {"sample_weight": WEIGHTS}
        wanted = nested(search, X, Y, params=params, scoring=scorer)
        assert hs.audit_tuner(search, (X, Y), FOLDS, params=params).estimate == pytest.approx(
            wanted
        )


@pytest.mark.parametrize("wrap", [clone, lambda model: make_pipeline(StandardScaler(), model)])
def test_a_model_that_tunes_itself_is_scored_by_its_own_scoring(wrap):
    scoring = "neg_mean_absolute_error"
    tuner = wrap(RidgeCV(alphas=[3.0], scoring=scoring))
    report = hs.audit_tuner(tuner, (X, Z), FOLDS, start=wrap(Ridge(3.0)))
    wanted = nested(tuner, X, Z, scoring=scoring)
    assert (report.estimate, report.table.change.item()) == pytest.approx((wanted, 0))


def test_a_threshold_that_was_tuned_for_f1_is_scored_by_f1():
    tuner = selection.TunedThresholdClassifierCV(LogisticRegression(), scoring="f1", cv=2)
    wanted = nested(tuner, X, Y, scoring="f1")
    assert hs.audit_tuner(tuner, (X, Y), FOLDS).estimate == pytest.approx(wanted)


def test_another_scoring_drops_the_claim_and_two_of_their_own_raise_the_question():
    search = logistic_search(scoring="neg_log_loss").fit(X, Y)
    report = hs.audit_tuner(search, (X, Y), FOLDS, scoring="f1")
    assert report.estimate == pytest.approx(nested(search, X, Y, scoring="f1"))
    assert not report.has_claim
    with pytest.raises(ValueError, match=r"audit_tuner\(.*scoring='accuracy'\)"):
        hs.audit_tuner(logistic_search(), (X, Y), start=search)
    with pytest.raises(ValueError, match=r"audit_tuner\(search, \(X, y\), scoring='f1'\)"):
        hs.audit_tuner(search, (X, Y), metric="f1")


class ByGroupIfAny:
    def get_n_splits(self, X=None, y=None, groups=None):
        return 2

    def split(self, X, y=None, groups=None):
        splitter = FOLDS if groups is None else selection.GroupKFold(2)
        return splitter.split(X, y, groups)


@pytest.mark.parametrize("cv", [ByGroupIfAny(), selection.GroupKFold(2)])
def test_groups_reach_any_splitter_even_inside_a_pipeline(cv):
    groups, outer = np.arange(60) // 5, selection.GroupKFold(3)
    data = X[groups] + X / 20, Z[groups]
    search = selection.GridSearchCV(KNeighborsRegressor(), {"n_neighbors": [1, 15]}, cv=cv)
    scores = selection.cross_val_score(
        search, *data, groups=groups, cv=outer, params={"groups": groups}
    )
    for tuner in (search, make_pipeline("passthrough", search)):
        assert hs.audit_tuner(tuner, data, outer, groups).estimate == pytest.approx(scores.mean())
    report = hs.audit_tuner(search, data, outer, params={"groups": groups})
    assert report.estimate == pytest.approx(scores.mean())


@pytest.mark.parametrize(
    ("cv", "cause"),
    [
        (selection.TimeSeriesSplit(3), "time series"),
        (selection.PredefinedSplit(np.arange(60) % 5), "rows of the whole data"),
        (list(FOLDS.split(X)), "rows of the whole data"),
    ],
)
def test_a_splitter_is_found_inside_a_pipeline(cv, cause):
    with pytest.raises(ValueError, match=cause):
        hs.audit_tuner(make_pipeline(StandardScaler(), logistic_search(cv=cv)), (X, Y))


def test_a_score_that_is_a_sum_is_refused_with_the_mean_that_mends_it():
    search = selection.GridSearchCV(KernelDensity(), {"bandwidth": [0.5]}, cv=10)
    with pytest.raises(ValueError, match="is a sum.*len"):
        hs.audit_tuner(search, (X,), FOLDS)
    search.set_params(scoring=lambda model, X, y=None: model.score(X, y) / len(X))
    assert hs.audit_tuner(search, (X,), FOLDS).estimate == pytest.approx(nested(search, X))


def test_copies_and_groups_leave_a_rare_class_in_every_fold():
    data = np.r_[X, X[:1]], np.arange(61) % 12 == 5  # five positives
    search = logistic_search(scoring="roc_auc")
    for seed in range(3):
        for groups in (None, np.arange(61) // 3):
            assert not hs.audit_tuner(search, data, groups=groups, seed=seed).doubt


def test_an_error_rate_is_no_claim_about_an_accuracy():
    given = {
        "tune": only_fits(LogisticRegression()),
        "val": (X, Y),
        "metric": metrics.accuracy_score,
    }
    with pytest.raises(ValueError, match="claimed=0.88"):
        hs.audit_tuner(**given, claimed=0.12)
    assert hs.audit_tuner(**given, claimed=0.88).table.val_loss.item() == 0.88


def test_a_loss_that_is_no_share_may_have_any_claim():
    given = {"tune": only_fits(Ridge()), "folds": FOLDS, "metric": metrics.mean_squared_error}
    z = Z * (0.2 / -nested(Ridge(), X, Z, scoring="neg_mean_squared_error")) ** 0.5
    assert hs.audit_tuner(**given, val=(X, z), claimed=0.8).optimism == pytest.approx(-0.6)
    with pytest.raises(ValueError, match="value_range="):  # classes, so this may be an error rate
        hs.audit_tuner(**given, val=(X, Y), claimed=0.8)
    report = hs.audit_tuner(**given, val=(X, Y), claimed=0.8, value_range=(-np.inf, np.inf))
    assert report.table.val_loss.item() == 0.8


def test_true_values_in_a_column_show_which_way_is_better():
    def tune(part):
        return only_fits(Ridge())((part[0], part[1]["z"]))

    report = hs.audit_tuner(tune, (X, pd.DataFrame({"z": Z})), FOLDS, metric=metrics.r2_score)
    assert report.higher_is_better and report.estimate == pytest.approx(nested(Ridge(), X, Z))


def test_the_scoring_of_an_earlier_step_does_not_score_the_model():
    choose = RFECV(LogisticRegression(), step=4, cv=2, scoring="f1")
    tuner, start = make_pipeline(choose, logistic_search()), LogisticRegression()
    report = hs.audit_tuner(tuner, (X, Y), FOLDS, start=start)
    assert report.table.change.item() == pytest.approx(nested(tuner, X, Y) - nested(start, X, Y))


def test_a_start_that_cannot_take_the_params_is_named():
    tuner = make_pipeline(logistic_search())
    params = {"gridsearchcv__sample_weight": WEIGHTS}
    with pytest.raises(TypeError, match="This was the start"):
        hs.audit_tuner(tuner, (X, Y), FOLDS, start=LogisticRegression(), params=params)


def test_the_bic_is_a_sum_too():
    def bic(model, X):
        return -model.bic(X)

    search = selection.GridSearchCV(*CASES["no y"][:2], cv=2, scoring=bic)
    with pytest.raises(ValueError, match="is a sum"):
        hs.audit_tuner(search, (X[:, :2],), FOLDS)
