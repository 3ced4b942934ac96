"""What `draw` puts in one curve, and what lets its figures stand alone."""

import io
import itertools

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex, to_rgb

import hostab_nb as hs
from hostab_nb import display
from hostab_nb.display._plotted import plotted
from hostab_nb.display.figures import curves, draw, explore


def run(level=1.0, **columns):
    """One run, whose test loss is least at step 2."""
    val, test = level + np.array([3.0, 2, 1, 0]), level + np.array([3, 2.5, 2, 2.25])
    rows = dict(figure="mine", task="dr", algorithm="ud", K=64, inner_decay=0.0, outer_decay=0.0)
    rows |= dict(m=10, seed=0, step=range(4), val_loss=val, test_loss=test, gap=test - val)
    return pd.DataFrame(rows | {"diverged": False, "run": str(level)} | columns)


def labels(ax):
    return [text.get_text() for text in ax.texts]


@pytest.fixture(scope="module")
def recorded():
    return hs.experiments.recorded()


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ({}, {"outer_decay": 0.05}, ["no decay", "μ=0.05"]),
        ({}, {"K": 128}, ["K=64", "K=128"]),
        ({}, {"m": 20}, ["m=10", "m=20"]),
        ({}, {"algorithm": "cv"}, ["UD", "CV"]),
        ({"inner_lr": 0.1}, {"inner_lr": 0.1000001}, ["η=0.1", "η=0.1000001"]),
        ({"warm_start": False}, {"warm_start": True}, ["plain", "warm_start=True"]),
        ({"method": r"$\x$"}, {"method": "$"}, [r"method=$\x$", "method=$"]),
        ({}, {"batch_size": 5.0}, ["batch_size=nan", "batch_size=5.0"]),
        ({"args": 4 * [{"n": 1}]}, {"args": 4 * [{}]}, ["args={'n': 1}", "args={}"]),
        ({"held_out": 0.0}, {"held_out": 0.5, "held_loss": 1.0}, ["plain", "held_out=0.5"]),
        (
            {"task_args": '{"hidden": 8, "noise": 0.1}'},
            {"task_args": '{"hidden": 8, "noise": 0.2}'},
            ["noise=0.1", "noise=0.2"],
        ),
        ({"task_args": '{"a": 8}'}, {"task_args": '{"a": 8, "b": 0}'}, ["plain", "b=0"]),
    ],
)
def test_runs_that_differ_in_any_setting_are_never_averaged(first, second, expected):
    fig = draw("mine", pd.concat([run(1, **first), run(5, **second)]))
    assert [line.get_ydata()[-1] for line in fig.axes[0].lines] == [1, 5]
    assert labels(fig.axes[0]) == expected
    assert len({line.get_color() for line in fig.axes[0].lines}) == 2
    fig.savefig(io.BytesIO())  # a label is never read as TeX


def test_the_gap_against_m_keeps_other_settings_apart():
    grid = itertools.product((4, 16), (1, 2))
    runs = [run(figure="g2", m=m, T=T, gap=T / m, mean_gap=T / m) for m, T in grid]
    for ax in draw("g2", pd.concat(runs)).axes:
        points = [line.get_xydata().tolist() for line in ax.lines]
        assert points == [[[0.25, T / 16], [0.5, T / 4]] for T in (1, 2)]


def test_seeds_are_averaged_and_diverged_runs_left_out():
    results = pd.concat([run(1), run(2, seed=1), run(6, seed=2), run(99, seed=3, diverged=True)])
    end = curves("mine", results).iloc[-1]
    assert end[["seeds", "val_loss", "val_loss_low", "val_loss_high"]].tolist() == [3, 3, 1, 6]
    for slide in (False, True):
        fig = draw("mine", results, slide=slide)
        assert fig.subfigs[0].get_suptitle() == "UD on data reweighting, 3 seeds"
        assert fig.get_supxlabel().endswith("flatters the curves: 1 of 4 seeds.")
    assert not draw("mine", run()).get_supxlabel()


def test_a_curve_that_lost_every_seed_is_named():
    at_once = run(K=128, diverged=True, m=np.nan, val_loss=np.nan).head(1)
    results = pd.concat([run(), run(seed=1), at_once, at_once, at_once.assign(seed=1)])
    assert (
        draw("mine", results).get_supxlabel().split(":")[1].split()
        == "2 of 2 seeds (K=128).".split()
    )


def test_a_toy_run_that_lost_some_replicas_shows_the_others():
    toy = {"task": "toy", "task_args": '{"replicas": 5}', "diverged": True}
    results = pd.concat(run(seed, seed=seed, **toy) for seed in (5, 6, 9))
    assert curves("mine", results).iloc[-1][["seeds", "val_loss_high"]].tolist() == [3, 9]
    assert draw("mine", results).get_supxlabel().endswith("2 of 5 seeds.")


@pytest.mark.parametrize("figure", ["g1-cv", "g2", "g3", "g4", "baselines"])
def test_every_series_of_a_drawn_figure_has_a_name(recorded, figure):
    assert not plotted(draw(figure, recorded)).series.str.startswith("unnamed").any()


def through_csv(results):
    return pd.read_csv(io.StringIO(results.to_csv()))


HABITS = {
    "saved with its index": through_csv,
    "saved twice": lambda rows: through_csv(through_csv(rows)),
    "index reset twice": lambda rows: rows.reset_index().reset_index(),
    "a named index": lambda rows: rows.rename_axis("row").reset_index(),
    "a measure of one's own": lambda rows: rows.assign(is_low=rows.val_loss < 3),
    "one run twice": lambda rows: pd.concat([rows, rows[rows.seed == 0]]),
    "a saved copy too": lambda rows: pd.concat([rows, through_csv(rows)]),
    "an older copy too": lambda rows: pd.concat([rows, rows.drop(columns="outer_decay")]),
    "a copy by another name": lambda rows: pd.concat([rows, rows.assign(run="copy")]),
}


@pytest.mark.parametrize("habit", HABITS)
def test_a_table_as_people_keep_it_gives_the_same_curves(habit):
    results = pd.concat([run(1), run(2, seed=1), run(6, seed=2)], ignore_index=True)
    pd.testing.assert_frame_equal(curves("mine", HABITS[habit](results)), curves("mine", results))


def test_a_saved_index_is_no_setting_where_each_run_has_one_row():
    ends = pd.concat([run(1), run(3, seed=1)], ignore_index=True).query("step == 3")
    assert curves("mine", through_csv(ends))[["seeds", "val_loss"]].to_numpy().tolist() == [[2, 2]]


def test_a_column_of_ones_own_tells_two_results_of_one_run_apart():
    both = pd.concat([run(1, run="a", machine="x"), run(2, run="a", machine="y")])
    assert curves("mine", both).query("step == 3").val_loss.tolist() == [1, 2]
    with pytest.raises(ValueError, match="same settings and the seed 0 have other numbers"):
        curves("mine", both.drop(columns="machine"))


def test_the_final_gap_of_ud_is_the_mean_of_its_last_twentieth(recorded):
    runs = recorded.query("figure == 'g1-ud' and task == 'fl' and step > 9500")
    drawn = draw("g1-ud", recorded).axes[3].lines[0]
    np.testing.assert_allclose(drawn.get_ydata(), runs.groupby("K").gap.mean())


def test_figure_4_names_its_rate_and_shows_its_rise(recorded):
    fig = draw("g3", recorded)
    assert fig.subfigs[0].get_suptitle() == "UD on data reweighting, η = 0.1, 5 seeds"
    longest = recorded.query("figure == 'g3' and K == 1024 and step > 10")
    means = longest.groupby((longest.step - 1) // 250).test_loss.mean()
    rise = means.iloc[-1] - means.min()
    ax = fig.axes[2]
    [line] = [line for line in ax.lines if line.get_label() == "K=1024"]
    assert line.get_ydata()[-1] == pytest.approx(rise) and rise > np.ptp(ax.get_ylim()) / 3


@pytest.mark.parametrize("figure", ["g1-ud", "g1-cv", "g2", "g3"])
def test_a_slide_has_the_same_curves_at_16_to_9(recorded, figure):
    page, slide = draw(figure, recorded), draw(figure, recorded, slide=True)
    assert slide.get_figwidth() / slide.get_figheight() == pytest.approx(16 / 9)
    for ours, theirs in zip(slide.axes, page.axes, strict=True):
        assert [x.get_xydata().tolist() for x in ours.lines] == [
            x.get_xydata().tolist() for x in theirs.lines
        ]
    slide.draw_without_rendering()
    for ax in slide.axes:
        texts = [text.get_window_extent().padded(-1) for text in ax.texts if text.get_text()]
        assert not any(a.overlaps(b) for a, b in itertools.combinations(texts, 2))


def test_a_drawn_figure_offers_its_slide(outputs):
    display.show(draw("mine", run()), "A caption.", alt="Mine.")
    assert 'download="mine-slide.pdf"' in outputs[-1]["data"]["text/markdown"]


def test_many_seeds_get_an_interval_of_their_mean():
    end = curves("mine", pd.concat(run(seed % 2, seed=seed) for seed in range(26))).iloc[-1]
    assert [end.val_loss_low, end.val_loss_high] == pytest.approx([0.5 - 0.196, 0.5 + 0.196])


def test_the_least_test_loss_is_marked_and_the_final_gap_drawn_against_k():
    _, test, _, final = draw("mine", pd.concat([run(), run(2, K=256, gap=7.0)])).axes
    marks = [each.get_offsets().tolist() for each in test.collections if each.get_zorder() == 3]
    assert marks == [[[2, 3]], [[2, 4]]]
    assert final.lines[0].get_xydata().tolist() == [[64, 2.25], [256, 7]]


def test_each_recorded_k_has_one_colour_far_from_the_others(recorded):
    everywhere = display.k_colours(recorded.K)
    for figure in ("g1-ud", "g1-cv", "g3"):
        for part in draw(figure, recorded).subfigs:
            for text, line in zip(part.axes[0].texts, part.axes[0].lines, strict=True):
                K = int(text.get_text().removeprefix("K="))
                assert to_hex(text.get_color()) == to_hex(line.get_color()) == everywhere[K]
    pairs = itertools.combinations(map(to_rgb, everywhere.values()), 2)
    assert min(np.linalg.norm(np.subtract(*pair)) for pair in pairs) > 0.3


@pytest.mark.parametrize("figure", ["g1-ud", "g1-cv", "g2", "g3", "g4", "decay"])
def test_a_recorded_figure_fits_a_phone_and_no_labels_overlap(recorded, figure):
    fig = draw(figure, recorded)
    fig.draw_without_rendering()
    assert fig.get_figwidth() <= 6
    boxes = [ax.get_window_extent() for ax in fig.axes]
    assert max(sum(b.y0 < a.y0 + a.height / 2 < b.y1 for b in boxes) for a in boxes) <= 2
    for ax in fig.axes:
        texts = [text.get_window_extent().padded(-1) for text in ax.texts if text.get_text()]
        assert not any(a.overlaps(b) for a, b in itertools.combinations(texts, 2))
        assert all(box.x1 <= fig.bbox.x1 for box in texts)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: draw("g3", run()), "no finished run of 'g3'; their figures: mine"),
        (lambda: draw("mine", run()[["step", "val_loss"]]), r"run\.history\.plot\(x="),
        (lambda: draw("mine", run(diverged=True)), "no finished run"),
        (lambda: draw("mine", pd.concat(run(trial=i) for i in range(31))), r"in \['trial'\]"),
        (lambda: explore("A caption.", task="dr", K=1), "choose from"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
