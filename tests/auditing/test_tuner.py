"""audit_tuner against plain loops and scikit-learn's cross-validation."""

import itertools
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from scipy import sparse, stats
from sklearn import model_selection as selection
from sklearn.linear_model import Ridge
from sklearn.metrics import get_scorer
from sklearn.preprocessing import PolynomialFeatures

import hostab_nb as hs

pytestmark = pytest.mark.filterwarnings("error")
RNG = np.random.default_rng(0)
X, Z, Y = RNG.normal(size=(30, 3)), RNG.normal(size=30), np.arange(30) % 3 == 0
GROUPS = np.array(list("zyxwvutsrq"))[np.arange(30) ** 2 // 90]


def tune(part):
    guess = part[0].mean()
    return lambda other: (other[0] - guess) ** 2


def words(report):
    return " ".join(repr(report).split())


@pytest.mark.parametrize(
    ("splitter", "groups"),
    [
        (selection.KFold(4), None),
        (selection.StratifiedKFold(5, shuffle=True, random_state=0), None),
        (selection.GroupKFold(3), GROUPS),
        (selection.LeaveOneGroupOut(), np.arange(30)),
        (selection.TimeSeriesSplit(4, gap=2, max_train_size=10), None),
        (selection.RepeatedKFold(n_splits=3, n_repeats=2, random_state=0), None),
    ],
    ids=lambda x: type(x).__name__,
)
def test_it_equals_the_splitters_own_loop(splitter, groups):
    pairs, seen = list(splitter.split(Z, Y, groups)), []
    report = hs.audit_tuner(lambda p: seen.append(p[0]) or tune(p), (Z, Y), splitter, groups)
    assert [x.tolist() for x in seen] == [Z[a].tolist() for a, _ in pairs]
    held = np.concatenate([(Z[b] - Z[a].mean()) ** 2 for a, b in pairs])
    tuned = np.concatenate([[Z[a].var()] * len(b) for a, b in pairs])
    assert (report.estimate, report.optimism) == pytest.approx((held.mean(), (held - tuned).mean()))


def test_a_time_series_has_only_as_many_degrees_of_freedom_as_folds():
    level = np.arange(30) // 6 % 2 + 1.0  # constant within a fold
    report = hs.audit_tuner(lambda _: lambda z: z, level, selection.TimeSeriesSplit(4))
    wanted = stats.t.interval(0.95, 3, 1.5, 2**0.5 * stats.sem([1, 0, 1, 0]))
    assert report.interval == pytest.approx(wanted)


def test_a_real_search_on_frames_equals_nested_cross_validation():
    frame, y = pd.DataFrame(X, index=range(90, 0, -3)), pd.Series(Z, index=range(90, 0, -3))
    search, folds = selection.GridSearchCV(Ridge(), {"alpha": [1, 99]}, cv=2), selection.KFold(3)

    def tune(part):  # every run refits the one object
        search.fit(*part)
        return lambda other: (search.predict(other[0]) - other[1]) ** 2

    wanted = ((selection.cross_val_predict(search, frame, y, cv=folds) - y) ** 2).mean()
    assert hs.audit_tuner(tune, (frame, y), folds).estimate == pytest.approx(wanted)


def test_a_fixed_list_of_trials_gives_what_audit_trials_gives():
    losses = np.random.default_rng(1).normal(size=(30, 8))

    def search(part):
        best = [part.mean(0)[:t].argmin() for t in range(1, 9)]
        return [lambda other, t=t: other[:, t] for t in best]

    for start, score in [(None, None), (2, lambda part: part[:, 2])]:
        options = {"seed": 3, "repeats": 2, "higher_is_better": False}
        rerun = hs.audit_tuner(search, losses, start=score, **options).table
        chosen = hs.audit_trials(losses.T, start=start, **options).table
        columns = ["step", "heldout_loss", "change", "margin", "heldout_margin"]
        pd.testing.assert_frame_equal(rerun[columns], chosen[columns])


def test_parts_keep_their_types_and_their_rows_together():
    rows = np.arange(30)
    val = [rows, torch.tensor(rows), pd.Series(rows), pd.DataFrame(rows), rows.tolist()]
    val += [
        tuple(map(str, rows)),
        sparse.coo_matrix(rows[:, None]),
        sparse.csc_array(rows[:, None]),
    ]

    def score(part):
        assert list(map(type, part)) == list(map(type, val))
        for x in part:
            x = x.toarray() if sparse.issparse(x) else x
            assert np.ravel(x).astype(int).tolist() == part[0].tolist()
        return part[1].to(torch.bfloat16).requires_grad_()

    assert hs.audit_tuner(lambda part: score, tuple(val)).estimate == 14.5


def test_no_group_is_on_both_sides():
    def tune(part):
        return lambda other: np.isin(other[0], part[0])

    assert hs.audit_tuner(tune, (GROUPS,), groups=GROUPS, repeats=3).estimate == 0
    assert hs.audit_tuner(tune, (GROUPS,)).estimate > 0.5


def test_a_tuner_that_ignores_its_data_has_no_optimism():
    report = hs.audit_tuner(lambda _: lambda z: z, Z)
    assert (report.estimate, report.optimism) == pytest.approx((Z.mean(), 0))
    assert report.enough is None


@pytest.mark.parametrize(("higher", "verdict"), [(False, "helped"), (True, "hurt")])
def test_the_verdict_and_its_picture(higher, verdict):
    report = hs.audit_tuner(tune, (Z + 5,), start=lambda p: p[0] ** 2, higher_is_better=higher)
    assert report.verdict == verdict and (report.optimism > 0) != higher
    ax = report.plot(Figure().subplots())
    own, held, bar, start = ax.lines
    assert [line.get_xdata()[0] for line in ax.lines] == [0, 1, 1, 2]
    assert [label.get_text() for label in ax.get_xticklabels()][-1] == "untuned start"
    assert (
        own.get_ydata() == report.table.val_loss.item() and held.get_ydata()[0] == report.estimate
    )
    assert start.get_ydata() == pytest.approx([np.mean((Z + 5) ** 2)])
    assert (tuple(bar.get_ydata()), bar.get_label()) == (report.interval, "95% interval")


@pytest.mark.parametrize("trials", [1, 6])
def test_no_band_leaves_the_range_of_the_values(trials):
    right = np.random.default_rng(1).random((trials, 20)) < 0.9
    report = hs.audit_trials(right, higher_is_better=True)
    assert (report.table.heldout_loss + report.table.heldout_margin).max() > 1
    assert report.plot(Figure().subplots()).dataLim.ymax <= 1


def test_runs_may_stop_early_or_begin_with_a_failed_trial():
    fold = itertools.count()

    def uneven(part):
        return [lambda p: p[0] * np.nan, tune(part)] if next(fold) == 2 else [tune(part)]

    report = hs.audit_tuner(uneven, (Z,))
    assert report.table.diverged.tolist() == [1, 0]
    assert report.interval == pytest.approx(hs.audit_tuner(tune, (Z,)).interval)


def test_a_fold_without_a_finite_score_leaves_no_estimate():
    report = hs.audit_tuner(lambda p: lambda z: z + (0 if Z[0] in p else np.nan), Z)
    assert np.isnan(report.estimate) and "1 of 5 folds" in words(report) and "NaN" in words(report)


@pytest.mark.parametrize(("done", "folds"), [(0, None), (1, 1), (3, 3), (7, 5)])
def test_ctrl_c_keeps_the_finished_folds(done, folds):
    held = []

    def interrupted(part):
        if len(held) == done:
            raise KeyboardInterrupt
        held.append(tune(part)((np.setdiff1d(Z, part[0]),)))
        return tune(part)

    with pytest.raises(KeyboardInterrupt) as error:
        hs.audit_tuner(interrupted, (Z,), repeats=2)
    if (report := error.value.run) or folds:
        assert (report.folds, report.estimate) == (folds, pytest.approx(np.mean(held[:folds])))
        assert f"{folds} fold" in words(report) and "nan" not in words(report)


def test_a_slow_tuner_shows_a_bar(monkeypatch, capsys):
    from hostab_nb import _basics

    monkeypatch.delenv("TQDM_DISABLE", raising=False)
    bar = _basics.tqdm
    monkeypatch.setattr(_basics, "tqdm", lambda *args, **kw: bar(*args, **kw | {"delay": 0}))
    hs.audit_tuner(tune, (Z,), repeats=2)
    assert "folds:" in (shown := capsys.readouterr().err) and "/10" in shown


TWICE = np.arange(30) % 15
TEXTS = [f"The review of the film with the number {i}." for i in TWICE]


@pytest.mark.parametrize(
    "val",
    [
        (X[TWICE], Z[TWICE]),
        (Z[TWICE], Z[TWICE] ** 3),
        (torch.tensor(X[TWICE]).float(),),
        (pd.DataFrame(X[TWICE]).assign(city="Oslo"), Y[TWICE]),
        (sparse.csr_array(X[TWICE]),),
        (np.random.default_rng(1).integers(2, size=(15, 60))[TWICE],),
        (TEXTS, Y[TWICE]),
        ([text.split()[: 5 + i] + [i / 7] for i, text in zip(TWICE, TEXTS, strict=True)],),
        ([torch.tensor(X[i]) for i in TWICE],),
        (sparse.random_array((15, 10**6), density=3e-6, rng=0).tocsr()[TWICE],),
        (np.repeat(X[TWICE].astype("float16"), 120_000, axis=1),),
    ],
)
def test_exact_copies_stay_in_one_fold_or_are_refused(val):
    def memorise(part):
        return lambda other: 1.0 * np.isin(other[-1], part[-1])

    given = *val, TWICE
    assert hs.audit_tuner(memorise, given).estimate == 0
    assert hs.audit_tuner(memorise, given, groups=np.arange(30) // 3).estimate == 0
    with pytest.raises(ValueError, match="exact copies.*give folds a number"):
        hs.audit_tuner(memorise, given, selection.KFold(5))


@pytest.mark.parametrize("m", [20, 300])
@pytest.mark.parametrize(
    "encode",
    [
        lambda x: x,
        lambda x: x[:, 0] * 5 + x[:, 1],
        lambda x: (x - x.mean(0)) / x.std(0),
        lambda x: np.eye(5)[x].reshape(len(x), -1),
        lambda x: sparse.csr_array(np.eye(5)[x[:, 0]]),
        lambda x: np.array(["north", "south", "east", "west", "abroad"])[x],
        lambda x: PolynomialFeatures(2).fit_transform(x),
        lambda x: np.sin(np.arange(5)[:, None] + np.arange(40))[x[:, 0]],  # an embedding
    ],
)
def test_honest_discrete_data_raises_no_alarm(encode, m):
    rng = np.random.default_rng(m)
    x = rng.integers(5, size=(m, 3))
    val = encode(x), rng.random(m) < 0.1 + x[:, 0] / 5
    report = hs.audit_tuner(lambda _: lambda part: part[1], val, selection.KFold(5))  # or refused
    assert report.estimate == pytest.approx(val[1].mean())


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"folds": selection.KFold(), "groups": GROUPS}, ValueError, "KFold leaks.*GroupKFold"),
        ({"folds": selection.GroupKFold()}, ValueError, "groups"),
        ({"folds": selection.ShuffleSplit(1)}, ValueError, "at least 2 splits"),
        ({"folds": selection.KFold(), "repeats": 2}, ValueError, "its own repeating"),
        ({"folds": 1}, ValueError, "at least 2"),
        ({"groups": Y}, ValueError, r"fewer groups \(2\) than folds \(5\)"),
        ({"groups": Y[1:]}, ValueError, "one label for each of 30"),
        ({"tune": lambda _: lambda p: 0.5}, ValueError, "one number for 24 examples"),
        ({"tune": lambda _: lambda p: Z}, ValueError, r"shape \(30,\) for 24 examples"),
        ({"tune": lambda _: lambda p: p[0][:, None]}, ValueError, r"shape \(24, 1\)"),
        ({"tune": lambda _: Ridge()}, TypeError, "must return a function"),
        ({"tune": lambda _: []}, TypeError, "must return a function"),
        ({"tune": 3}, TypeError, "scikit-learn search, or a function.*Optuna"),
        ({"start": 0}, TypeError, "start must be an estimator, or a function"),
        ({"start": Ridge()}, TypeError, "give metric="),
        ({"metric": max}, ValueError, "must end with the true values"),
        ({"claimed": "0.5"}, TypeError, "claimed must be one finite number"),
        ({"claimed": -0.5, "higher_is_better": False}, ValueError, "other sign.*claimed=0.5"),
        ({"claimed": 0.5}, ValueError, r"claimed=\.\.\., higher_is_better=False\)"),
        ({"metric": "accuracy"}, TypeError, "metric=sklearn.metrics.accuracy_score"),
        ({"metric": get_scorer("f1")}, TypeError, "not a name or a scorer.*metric=sklearn"),
        ({"tune": lambda _: Ridge().predict}, TypeError, r"model.predict\(other\[0\]\)"),
        ({"params": {"sample_weight": Z}}, ValueError, "for a search"),
        ({"response_method": "predict"}, ValueError, "an estimator as start"),
        ({"value_range": (0, 1)}, ValueError, "outside value_range"),
        ({"folds": [([0, 1], [1, 2])] * 2}, ValueError, "list of splits leaks"),
        ({"folds": [([0, 1], [30])] * 2}, ValueError, "positions below 30"),
        ({"folds": [0, 1] * 15}, ValueError, "must be a pair"),
        ({"start": lambda p: p[0] * np.nan}, ValueError, "start gives a loss that is not finite"),
        ({"val": (Z, Z[1:])}, ValueError, "equally long"),
        ({"val": {"z": Z}}, ValueError, "tuple of"),
        ({"val": TEXTS}, ValueError, r"\(texts,\)"),
        ({"val": ()}, ValueError, "tuple of"),
    ],
)
def test_bad_arguments(change, error, message):
    warnings.filterwarnings("ignore", "The groups parameter is ignored")  # from scikit-learn
    with pytest.raises(error, match=message):
        hs.audit_tuner(**{"tune": tune, "val": (Z,)} | change)


def test_a_seed_fixes_a_shuffling_splitter_and_its_splits_do_as_well():
    splitter, state = selection.KFold(4, shuffle=True), np.random.get_state()[1].copy()
    first, again, other = (hs.audit_tuner(tune, (Z,), splitter, seed=s).estimate for s in (1, 1, 2))
    assert first == again != other
    assert splitter.random_state is None and (np.random.get_state()[1] == state).all()
    pairs = selection.KFold(4, shuffle=True, random_state=1).split(Z)
    assert hs.audit_tuner(tune, (Z,), list(pairs)).estimate == first


def test_a_result_that_is_worse_than_the_start_where_it_tuned_raises_the_question():
    def scored(part):
        return lambda other: -tune(part)(other)

    given = {"tune": scored, "val": (Z + 5,), "start": lambda part: -(part[0] ** 2)}
    with pytest.raises(ValueError, match="very points.*higher_is_better=True"):
        hs.audit_tuner(**given)
    assert hs.audit_tuner(**given, higher_is_better=True).verdict == "helped"


def test_optimism_is_measured_from_the_claim_or_is_called_something_else():
    unclaimed = hs.audit_tuner(tune, (Z,))
    claimed = hs.audit_tuner(tune, (Z,), claimed=0.25, higher_is_better=False)
    assert claimed.optimism == pytest.approx(unclaimed.estimate - 0.25)
    assert "validation loss of 0.25 is optimistic" in words(claimed)
    assert "validation" not in words(unclaimed) and "claimed=" in words(unclaimed)


@pytest.mark.parametrize("fault", [{"claimed": -0.8}, {"value_range": (0, 0.1)}])
def test_an_error_after_the_runs_keeps_their_work(fault):
    with pytest.raises(ValueError) as error:
        hs.audit_tuner(tune, (Z,), higher_is_better=False, **fault)
    assert error.value.run.table.equals(hs.audit_tuner(tune, (Z,)).table)


def test_a_tuner_that_fails_late_keeps_the_finished_folds():
    fold = itertools.count(-3)
    with pytest.raises(ZeroDivisionError) as error:
        hs.audit_tuner(lambda part: 1 / next(fold) and tune(part), (Z,))
    assert error.value.run.folds == 3


def test_many_copies_of_few_rows_raise_the_question():
    kind = np.arange(120) % 12

    def memorise(part):
        return lambda other: 1.0 * np.isin(other[0], part[0])

    with pytest.raises(ValueError, match=r"only 12 of the 120.*groups=range\(120\)"):
        hs.audit_tuner(memorise, (Z[kind],))
    assert hs.audit_tuner(memorise, (Z[kind],), groups=range(120)).estimate == 1
    report = hs.audit_tuner(memorise, (Z[kind],), groups=kind)
    assert report.estimate == 0 and "kept whole: 12 in all" in words(report)
