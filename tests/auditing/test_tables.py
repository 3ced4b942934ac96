"""Tables as people keep them: the right value, or a message whose remedy gives it."""

import io
import re

import numpy as np
import pandas as pd
import pytest

import hostab_nb as hs

pytestmark = pytest.mark.filterwarnings("error")
# The second model is the best in every fold, with a mean of 0.1.
ERRORS = [
    [0.20, 0.23, 0.18, 0.21, 0.19],
    [0.10, 0.12, 0.08, 0.11, 0.09],
    [0.41, 0.42, 0.38, 0.44, 0.39],
    [0.31, 0.35, 0.28, 0.30, 0.33],
]
TABLE = pd.DataFrame(ERRORS, ["tree", "ridge", "knn", "svm"]).add_prefix("fold")
BARE = TABLE.reset_index(drop=True)
LONG = TABLE.set_axis(range(5), axis=1).rename_axis(index="model", columns="fold").stack()


def estimate(table, **options):
    return hs.audit_trials(table, higher_is_better=False, **options).estimate


def through_csv(frame, **options):
    return pd.read_csv(io.StringIO(frame.to_csv(**options)))


@pytest.mark.parametrize(
    "table",
    [
        TABLE,
        TABLE.astype(str),
        BARE.rename_axis("id"),
        TABLE.set_axis([" Fold 1", "fold_2", "FOLD3 ", "Fold 4", "fold-5"], axis=1),
        TABLE.set_axis([f"rmse_split{j}" for j in range(5)], axis=1),
        TABLE.set_axis([f"patient {j}" for j in (7, 19, 3, 88, 5)], axis=1),
        through_csv(pd.DataFrame(ERRORS), index=False),
        BARE.reindex(range(6)).assign(**{"Unnamed: 6": np.nan, "notes": " "}),
        LONG.unstack(),
        TABLE.set_axis(["mean", "median", "max", "total"]),  # names of imputers, and no summaries
        *(pd.DataFrame(ERRORS).add_prefix(word) for word in ("score_", "test_", "Runde ")),
        *(TABLE.mask(TABLE == lost) for lost in (0.41, 0.44, 0.33)),  # one fold failed
    ],
)
def test_one_family_of_columns_is_read(table):
    assert estimate(table) == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (through_csv(BARE), "Unnamed: 0"),
        (TABLE.reset_index(names="model"), "model"),
        (BARE.assign(depth=[2, 4, 8, 16]), "depth"),
        (TABLE.assign(mean=TABLE.mean(axis=1)), "mean"),
        (pd.concat([TABLE, TABLE.sum().to_frame("Total").T]), "Total"),
        (pd.concat([TABLE, TABLE.std().to_frame("std").T]), "std"),
        (pd.concat([BARE, BARE.sum().to_frame().T], ignore_index=True), "last row .4. is the sum"),
        (np.c_[ERRORS, np.mean(ERRORS, 1)], "last column is the mean"),
        (np.c_[range(4), ERRORS], "counts the rows"),
        (TABLE.T, "transpose"),
        (TABLE.T.reset_index(drop=True), "transpose"),
        (pd.DataFrame(np.transpose(ERRORS), columns=[2, 4, 8, 16]), "transpose"),
        (LONG.unstack(0).reset_index(), "transpose"),
        (pd.concat([TABLE, TABLE.agg(["mean", "std"]).round(3)]), "standard deviation"),
        (pd.concat([TABLE.sum().round(2).to_frame("Summe").T, TABLE]), "first row.*Summe"),
        (BARE.set_index("fold0"), "'fold0' is the index"),
        (pd.concat([TABLE, TABLE[["fold2"]]], axis=1), "twice"),
    ],
)
def test_anything_else_is_named_with_a_line_that_mends_it(table, cause):
    with pytest.raises(ValueError, match=cause) as error:
        estimate(table)
    line = r"(?:pd\.DataFrame\(table\)|table)(?:\.\w+(?:\([^()]*\)|\[[^\]]*\])?)+"
    mended = eval(re.search(line, str(error.value))[0], {"pd": pd, "table": table})
    if cause == "transpose" and 16 in mended.index:
        mended = mended.rename(index=str)
    assert estimate(mended) == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (TABLE.astype(object).replace(0.44, "#DIV/0!"), "'knn', column 'fold3' holds '#DIV/0!'"),
        (through_csv(BARE, index=False, decimal=","), "decimal="),
        (through_csv(BARE, index=False, sep=";"), "sep="),
        (pd.read_csv(io.StringIO(TABLE.to_csv(sep=";")), index_col=0), "sep="),
        (LONG.reset_index(name="loss"), "pivot"),
        (TABLE.set_axis([f"depth{2**j}" for j in range(5)], axis=1), "not plainly one family"),
        (TABLE.add_prefix("repeat1_"), "not plainly one family"),
        (TABLE.join(TABLE.add_prefix("train_")), "train_fold0"),
        (
            pd.read_csv(io.StringIO("Errors,,,,,\n" + LONG.unstack().to_csv()), index_col=0),
            "skiprows",
        ),
        (LONG.to_frame("loss"), "unstack"),
        (TABLE.mask(TABLE > [1, 1, 0.3, 0.3, 0.3]), "pruned.*audit_tuner"),
        (TABLE.mask(TABLE > [0.3, 1, 0.3, 1, 1]), "pruned.*audit_tuner"),
        ([[0.1, 0.2, 0.3], [0.9]], "pruned need audit_tuner"),
    ],
)
def test_other_refusals_name_their_cause(table, cause):
    with pytest.raises(ValueError, match=cause):
        estimate(table)


def test_empty_rows_and_columns_leave_positions_and_groups_as_they_were():
    gappy = BARE.set_axis([0, 2, 3, 4]).reindex(range(5))
    gappy.insert(1, "Unnamed: 1", np.nan)
    report = hs.audit_trials(gappy, list("abcdef"), start=3, higher_is_better=False)
    assert report.table.equals(hs.audit_trials(BARE, start=2, higher_is_better=False).table)
    assert (report.winner, report.failed) == (2, 0)


def test_a_row_of_each_folds_best_is_found_by_its_values():
    table = pd.DataFrame(np.random.default_rng(0).random((6, 5)), list("abcdef")).add_prefix("fold")
    with pytest.raises(ValueError, match="'best'.*minimum of the others"):
        estimate(pd.concat([table, table.min().to_frame("best").T]))


def test_the_labels_of_another_librarys_table_are_read():
    class Frame:  # the interface of polars
        def __init__(self, frame):
            self.columns, self.frame = frame.columns.tolist(), frame

        def __getitem__(self, name):
            return self.frame[name].tolist()

    assert estimate(Frame(TABLE)) == pytest.approx(0.1)
    with pytest.raises(ValueError, match="columns .'C'. are not folds"):
        estimate(Frame(TABLE.assign(C=[0.01, 1, 10, 100])))


def test_the_report_says_what_it_read():
    said = " ".join(repr(hs.audit_trials(TABLE, higher_is_better=False)).split())
    assert "4 rows were read as trials, and its 5 columns as examples or folds" in said
    assert "fixed in advance" in said and "average over samples" in said
