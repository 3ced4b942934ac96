"""What an audit found: its numbers, and the same in words."""

import math
import textwrap
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from ._plot import Names, draw_last_step, draw_steps

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SEARCH, ANY_TUNER = "the search", "your tuner"
_CLOSE_RIVAL = 0.1  # the share of the resamples from which a rival is named
_MOST_RIVALS = 3


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """The result of an audit. Print it, or end a cell with it, for the findings in words.

    Attributes:
        interval: An approximate 95% interval around :attr:`estimate`, within the range of the
            values where that is known. If the held-out values show no spread, and are not zeros
            and ones, it is that whole range. It covers less with heavy tails.
        guarantee: With 95% probability the kept trial is no worse than this. It is proved, for
            trials that were fixed in advance and for independent examples or groups. With groups it
            bounds the mean over groups, in which each counts once. It is None unless
            :func:`audit_trials` had a value for each example, in a known range.
        winner: The kept trial: its parameters, its label or its position. None if the audit did
            not see the tuner's choice on all the data.
        rivals: A Series of each trial's share of the resamples that it won, the largest first.
            Trials that won none are left out. None if the audit cannot name the trials.
        enough: The first step whose held-out loss is within one standard error of the best step's,
            the two being compared on the same points. None if the trials have no order. To stop
            early, take the step with the best held-out loss, and not this one.
        table: One row per ``step``. ``val_loss`` is the tuner's own figure, ``heldout_loss`` the
            loss on points that were not tuned on, and ``optimism`` the second minus the first.
            ``change`` is the held-out loss minus that of the untuned start on the same points,
            with its ``change_stderr`` and the ``margin`` that it must pass for a verdict.
            ``diverged`` counts the folds that are left out of the row, and ``heldout_margin`` is
            the 95% margin that :attr:`interval` starts from. Where higher is better, the losses
            are scores, and ``optimism`` is still positive if the tuner is flattered.
        tuner: ``"UD"``, ``"CV"``, ``"the search"`` or ``"your tuner"``.
        m: The number of validation points.
        points: What ``m`` counts, such as the ``"folds"`` of a search.
        folds: The number of folds.
        tuning_size: How many points each fold's run was tuned on, on average.
        optimisms: The last step's optimism in each repeat. The table has their mean.
        higher_is_better: Whether the table holds scores.
        value_range: The least and the greatest value that is possible, as far as that is known.
        compared_with: What ``change`` is measured from, in words. None without a start.
        conditions: Sentences on what the audit read, and how each fold was fitted.
        groups: How many groups the points form. Exact copies are one group.
        has_claim: Whether the tuner's own figure is known. If not, ``val_loss`` is the loss on the
            points that were tuned on, which for a refitted model is its training loss.
        failed: How many trials of :func:`audit_trials` were skipped.
    """

    table: pd.DataFrame
    tuner: str
    m: int
    folds: int
    tuning_size: int
    optimisms: tuple[float, ...] = ()
    higher_is_better: bool = False
    value_range: tuple[float, float] = (-math.inf, math.inf)
    compared_with: str | None = None
    conditions: tuple[str, ...] = ()
    groups: int = 0
    has_claim: bool = True
    failed: int = 0
    points: str = "validation points"
    interval: tuple[float, float] = (math.nan, math.nan)
    enough: int | None = None
    guarantee: float | None = None
    winner: Any = None
    rivals: "pd.Series[float] | None" = None

    def _last(self, column: str) -> float:
        """NaN if a fold diverged, since the survivors would flatter the tuner."""
        return math.nan if self.table.diverged.iat[-1] else float(self.table[column].iat[-1])

    @property
    def has_start(self) -> bool:
        """Whether an untuned start was given. If not, ``change`` is from the first row."""
        return self.compared_with is not None

    @property
    def estimate(self) -> float:
        """What this way of tuning gives on new data: the last held-out loss.

        It is free of the winner's luck, but not of the luck of the sample.
        """
        return self._last("heldout_loss")

    @property
    def optimism(self) -> float:
        """By how much the tuner's own figure flatters it: an estimate of the mean over samples."""
        return self._last("optimism")

    @property
    def verdict(self) -> Literal["helped", "hurt", "cannot be told"]:
        """What tuning did by the last step. There is none without a start or an estimate."""
        change = self._last("change")
        if not self.has_start or not abs(change) > self._last("margin"):
            return "cannot be told"
        return "helped" if (change > 0) == self.higher_is_better else "hurt"

    @property
    def doubt(self) -> str:
        """Why the estimate is NaN, if it is. Otherwise this is empty."""
        lost = int(self.table.diverged.iloc[-1])
        return f"{lost} of {self.folds} folds diverged, so there is no estimate." if lost else ""

    def plot(self, ax: "Axes | None" = None, *, color: str = "C0") -> "Axes":
        """Draw both losses against the step. The verdict is whether the band clears the start.

        An audit of one step shows the tuner's own figure, the estimate and the start side by side.

        Args:
            ax: Where to draw. The default is a new figure.
            color: The colour of the tuner's values.
        """
        import matplotlib.pyplot as plt

        ax = ax or plt.subplots()[1]
        loss = _value_name(self)
        own = f"validation {loss}" if self.has_claim else f"{loss} on the points tuned on"
        names = Names(loss, own, _step_name(self), has_start=self.has_start)
        if len(self.table) == 1:
            draw_last_step(ax, self.table, names, self.interval, color)
        else:
            draw_steps(ax, self.table, names, self.value_range, color)
        return ax

    def __repr__(self) -> str:
        paragraphs = (f"{each.headline} {each.evidence}" for each in _findings(self))
        return "\n\n".join(textwrap.fill(text, 88, break_on_hyphens=False) for text in paragraphs)

    def _repr_markdown_(self) -> str:
        return "\n>\n".join(f"> **{each.headline}** {each.evidence}" for each in _findings(self))


@dataclass(frozen=True)
class _Finding:
    headline: str
    evidence: str


def _findings(report: Audit) -> list[_Finding]:
    if report.doubt:
        remedy = (
            "A score was NaN or infinite there. Either training failed, or the metric is undefined "
            "on such a fold, as AUC is with one class and R² with one example: use fewer folds."
        )
        if report.tuner not in (SEARCH, ANY_TUNER):
            remedy = "Confine lam with lam_bounds to where training is stable, or lower the rates."
        return [_Finding(report.doubt, remedy), _conditions(report)]
    found = [_estimate(report), _optimism(report)]
    if report.rivals is not None:
        found.append(_winner(report, report.rivals))
    return [*found, _verdict(report), _conditions(report)]


def _value_name(report: Audit) -> str:
    return "score" if report.higher_is_better else "loss"


def _step_name(report: Audit) -> str:
    return {"UD": "outer step", "CV": "candidate"}.get(report.tuner, "trial")


def trial_name(trial: Any) -> str:
    """Parameters as they would be typed, or a label as it is."""
    if not isinstance(trial, dict):
        return str(trial)
    return ", ".join(f"{name}={_setting(value)}" for name, value in trial.items())


def _setting(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _estimate(report: Audit) -> _Finding:
    low, high = report.interval
    interval = f"95% interval: {_value(report, low)} to {_value(report, high)}"
    if not math.isfinite(high - low):
        interval = "no interval, since the held-out values show no spread"
    headline = f"Expect a {_value_name(report)} of {_value(report, report.estimate)} on new data"
    evidence = "Higher is better." if report.higher_is_better else "Lower is better."
    if report.guarantee is not None:
        bounded, units = "the kept trial", "columns are independent examples"
        if report.groups < report.m:
            bounded = "the kept trial's mean over groups, in which each counts once,"
            units = "groups are independent"
        evidence += (
            f" With a probability of at least 95%, {bounded} is no worse than "
            f"{_value(report, report.guarantee)}, if the trials were fixed in advance, the {units} "
            f"and every value lies from {report.value_range[0]:g} to {report.value_range[1]:g}."
        )
    return _Finding(f"{headline} ({interval}).", evidence)


def _conditions(report: Audit) -> _Finding:
    steps = _count(int(report.table.step.iloc[-1]), _step_name(report))
    used = f"{report.tuning_size} of the {report.m} {report.points}"
    if report.tuner == SEARCH:
        method = f"The best of {steps} was chosen again on {used} at a time, and scored on others."
    else:
        runs = _count(report.folds, "fold")
        name = "The tuner" if report.tuner == ANY_TUNER else report.tuner
        length = "" if report.tuner == ANY_TUNER and len(report.table) == 1 else f" with {steps}"
        method = f"{name} ran{length} in {runs}, each on about {used}, and was scored on others."
    sentences = [method, *report.conditions]
    if report.failed:
        sentences.append(f"Skipped as failed: {_count(report.failed, 'trial')}.")
    if report.groups < report.m:
        sentences.append(
            f"Your groups and any exact copies were kept whole: {report.groups} in all."
        )
    return _Finding("How this was measured.", " ".join(sentences))


def _optimism(report: Audit) -> _Finding:
    loss = _value_name(report)
    own = _value(report, report.table.val_loss.iloc[-1])
    is_flattered = report.optimism > 1e-12 * abs(report.estimate)
    if not report.has_claim:
        size = f"{_rounded(report.optimism)} better" if is_flattered else "no better"
        return _Finding(
            f"On the points that were tuned on, the {loss} is {own}, which is {size}.",
            f"If the model was also fitted to them, that is its training {loss}. To check the "
            "figure that the tuner itself reported, give it as claimed=.",
        )
    average = "That estimates an average over samples like yours, and not this one sample's luck."
    if not is_flattered:
        return _Finding(f"The validation {loss} of {own} shows no optimism.", average)
    evidence = f"{average} It does not mean that tuning hurt."
    if len(report.optimisms) > 1:
        ends = f"{_rounded(min(report.optimisms))} to {_rounded(max(report.optimisms))}"
        evidence += f" Over {len(report.optimisms)} random splits the optimism ran from {ends}."
    size = _rounded(report.optimism)
    return _Finding(f"The validation {loss} of {own} is optimistic by about {size}.", evidence)


def _winner(report: Audit, rivals: Any) -> _Finding:
    def named(trial: Any) -> str:
        is_position = isinstance(trial, int)
        return f"row {trial}" if is_position else _as_code(trial_name(trial))

    is_known = report.winner is not None
    kept = report.winner if is_known else rivals.index.tolist()[0]
    headline = f"The {'winner is' if is_known else 'most frequent choice was'} {named(kept)}."
    is_kept = np.array([trial_name(trial) == trial_name(kept) for trial in rivals.index])
    others = rivals[~is_kept]
    close = [
        f"{named(trial)} ({share:.0%})" for trial, share in others.items() if share >= _CLOSE_RIVAL
    ]
    evidence = f"It won {rivals[is_kept].sum():.0%} of the times that the choice was made again."
    if close:
        evidence += f" Close rivals: {'; '.join(close[:_MOST_RIVALS])}."
    elif len(others):
        evidence += f" No rival won {_CLOSE_RIVAL:.0%} of them."
    return _Finding(headline, evidence)


def _verdict(report: Audit) -> _Finding:
    last = report.table.iloc[-1]
    if not report.has_start:
        headline = "Whether tuning helped was not checked."
        has_parameters = isinstance(report.winner, dict)
        default = "the default's parameters" if has_parameters else "the untuned default"
        evidence = f"For a verdict, give {default} as start=."
    else:
        before = _value(report, last.heldout_loss - last.change)
        margin = _rounded(last.margin) if last.change else "0"
        evidence = (
            f"From {before} for {report.compared_with}, the held-out {_value_name(report)} "
            f"changed by {_rounded(last.change, '+')} ± {margin}."
        )
        headline = f"Tuning {report.verdict}."
        if report.verdict == "cannot be told":
            headline = f"Whether tuning helped cannot be told from {report.m} {report.points}."
        elif abs(last.change) < 2 * last.margin:
            evidence += " That is not far beyond the margin, so take it as a hint."

    if report.enough is not None and len(report.table) > 1:  # the steps have an order
        evidence += f" {_when_to_stop(report)}"
    return _Finding(headline, evidence)


def _when_to_stop(report: Audit) -> str:
    """Only a clear turn for the worse is a reason to stop: a flat curve may hide real gains."""
    table = report.table[report.table.diverged == 0]
    held = table.heldout_loss.to_numpy()
    best = table.iloc[int(held.argmax() if report.higher_is_better else held.argmin())]
    last = table.iloc[-1]
    was_best = f"The held-out {_value_name(report)} was best"
    if best.step == last.step:
        return f"{was_best} at the last {_step_name(report)}."
    when = f"after {_count(int(best.step), _step_name(report))}" if best.step else "at the start"
    if abs(last.heldout_loss - best.heldout_loss) > last.margin:
        return f"{was_best} {when}, and is clearly worse at the end: stop there."
    return f"{was_best} {when}, but is not clearly worse at the end."


def _as_code(text: str) -> str:
    """A user's text on one line, and in a span that Markdown leaves as it is."""
    return "`" + " ".join(text.replace("`", "'").split()) + "`"


def _value(report: Audit, value: float) -> str:
    """With as many decimals as show two digits of the interval's half-width."""
    half_width = (report.interval[1] - report.interval[0]) / 2
    if not 0 < half_width < math.inf:
        return f"{value:.3g}"
    decimals = max(0, 1 - math.floor(math.log10(half_width)))
    return f"{value + 0:,.{decimals}f}"


def _rounded(value: float, sign: str = "") -> str:
    two_digits = float(f"{value:.2g}") + 0  # adding 0 turns -0 into 0
    return f"{two_digits:{sign},g}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"
