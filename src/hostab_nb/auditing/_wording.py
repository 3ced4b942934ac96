"""An audit's findings in words, for a reader who has not seen the code."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._report import Audit

SEARCH, ANY_TUNER = "the search", "your tuner"
_CLOSE_RIVAL = 0.1  # the share of the resamples from which a rival is named
_MOST_RIVALS = 3


@dataclass(frozen=True)
class Finding:
    headline: str
    evidence: str


def findings(report: "Audit") -> list[Finding]:
    if report.doubt:
        remedy = (
            "A score was NaN or infinite there. Either training failed, or the metric is undefined "
            "on such a fold, as AUC is with one class and R² with one example: use fewer folds."
        )
        if report.tuner not in (SEARCH, ANY_TUNER):
            remedy = "Confine lam with lam_bounds to where training is stable, or lower the rates."
        return [Finding(report.doubt, f"{_method(report)} {remedy}")]
    found = [_estimate(report), _optimism(report)]
    if report.rivals is not None:
        found.append(_winner(report, report.rivals))
    return [*found, _verdict(report)]


def value_name(report: "Audit") -> str:
    return "score" if report.higher_is_better else "loss"


def step_name(report: "Audit") -> str:
    return {"UD": "outer step", "CV": "candidate"}.get(report.tuner, "trial")


def trial_name(trial: Any) -> str:
    """Parameters as they would be typed, or a label as it is."""
    if not isinstance(trial, dict):
        return str(trial)
    return ", ".join(f"{name}={_setting(value)}" for name, value in trial.items())


def _setting(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _estimate(report: "Audit") -> Finding:
    low, high = report.interval
    interval = f"95% interval: {_value(report, low)} to {_value(report, high)}"
    if not math.isfinite(high - low):
        interval = "no interval, since the held-out values show no spread"
    headline = f"Expect a {value_name(report)} of {_value(report, report.estimate)} on new data"
    direction = "Higher is better." if report.higher_is_better else "Lower is better."
    evidence = f"{direction} {_method(report)}"
    if report.guarantee is not None:
        evidence += (
            " If the examples are independent, the kept trial is no worse than "
            f"{_value(report, report.guarantee)} with a probability of at least 95%."
        )
    return Finding(f"{headline} ({interval}).", evidence)


def _method(report: "Audit") -> str:
    steps = _count(int(report.table.step.iloc[-1]), step_name(report))
    used = f"{report.tuning_size} of the {report.m} {report.points}"
    if report.tuner == SEARCH:
        text = f"The best of {steps} was chosen again on {used} at a time, and scored on others."
        if report.failed:
            text += f" Skipped as failed: {_count(report.failed, 'trial')}."
        return text
    runs = _count(report.folds, "fold")
    name = "The tuner" if report.tuner == ANY_TUNER else report.tuner
    length = "" if report.tuner == ANY_TUNER and len(report.table) == 1 else f" with {steps}"
    return f"{name} ran{length} in {runs}, each time on about {used}, and was scored on others."


def _optimism(report: "Audit") -> Finding:
    loss = value_name(report)
    own = _value(report, report.table.val_loss.iloc[-1])
    is_flattered = report.optimism > 1e-12 * abs(report.estimate)
    if not report.has_claim:
        size = f"{_rounded(report.optimism)} better" if is_flattered else "no better"
        return Finding(
            f"On the points that were tuned on, the {loss} is {own}, which is {size}.",
            f"If the model was also fitted to them, that is its training {loss}. To check the "
            "figure that the tuner itself reported, give it as claimed=.",
        )
    if not is_flattered:
        headline = f"The validation {loss} of {own} shows no optimism."
        return Finding(headline, "The held-out data did at least as well.")
    evidence = "Tuning fits some of the luck of its data. That alone does not mean that it hurt."
    if len(report.optimisms) > 1:
        ends = f"{_rounded(min(report.optimisms))} to {_rounded(max(report.optimisms))}"
        evidence += f" Over {len(report.optimisms)} random splits the optimism ran from {ends}."
    size = _rounded(report.optimism)
    return Finding(f"The validation {loss} of {own} is optimistic by about {size}.", evidence)


def _winner(report: "Audit", rivals: Any) -> Finding:
    def named(trial: Any) -> str:
        is_position = isinstance(trial, int)
        return f"row {trial}" if is_position else _as_code(trial_name(trial))

    if report.winner is None:
        headline = f"The most frequent choice was {named(rivals.index.tolist()[0])}."
        kept = trial_name(rivals.index[0])
    else:
        headline = f"The winner is {named(report.winner)}."
        kept = trial_name(report.winner)
    shares = list(zip(rivals.index.tolist(), rivals.tolist(), strict=True))
    won = sum(share for trial, share in shares if trial_name(trial) == kept)
    others = [(trial, share) for trial, share in shares if trial_name(trial) != kept]
    close = [f"{named(trial)} ({share:.0%})" for trial, share in others if share >= _CLOSE_RIVAL]
    evidence = f"It won {won:.0%} of the times that the choice was made again."
    if close:
        evidence += f" Close rivals: {'; '.join(close[:_MOST_RIVALS])}."
    elif others:
        evidence += f" No rival won {_CLOSE_RIVAL:.0%} of them."
    return Finding(headline, evidence)


def _verdict(report: "Audit") -> Finding:
    last = report.table.iloc[-1]
    if not report.has_start:
        headline = "Whether tuning helped was not checked."
        evidence = f"For a verdict, give {_default(report)} as start=."
    else:
        before = _value(report, last.heldout_loss - last.change)
        margin = _rounded(last.margin) if last.change else "0"
        evidence = (
            f"From {before} at the untuned start, the held-out {value_name(report)} changed by "
            f"{_rounded(last.change, '+')} ± {margin}."
        )
        headline = f"Tuning {report.verdict}."
        if report.verdict == "cannot be told":
            headline = f"Whether tuning helped cannot be told from {report.m} {report.points}."
        elif abs(last.change) < 2 * last.margin:
            evidence += " That is not far beyond the margin, so take it as a hint."

    if report.enough is not None and report.enough < last.step:
        after = _count(report.enough, step_name(report)) if report.enough else "the start"
        evidence += f" More tuning did not measurably pay after {after}."
    elif report.enough is not None and len(report.table) > 1:
        evidence += f" Tuning was still paying at the last {step_name(report)}."
    return Finding(headline, evidence)


def _default(report: "Audit") -> str:
    """How this audit takes the untuned default."""
    if isinstance(report.winner, dict) or (report.tuner == ANY_TUNER and report.rivals is not None):
        return "the default's parameters"
    if report.tuner == ANY_TUNER:
        return "the untuned default"
    return "the default's row number" if isinstance(report.winner, int) else "the default's label"


def _as_code(text: str) -> str:
    """A user's text on one line, and in a span that Markdown leaves as it is."""
    return "`" + " ".join(text.replace("`", "'").split()) + "`"


def _value(report: "Audit", value: float) -> str:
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
