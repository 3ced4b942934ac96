"""From a table of results to curves: one for each choice of settings, over its seeds."""

import json
import re
from dataclasses import MISSING, fields
from typing import Any

import numpy as np
import pandas as pd

from hostab_nb.experiments import Settings

MEASURES = dict(val_loss="validation loss", test_loss="test loss", gap="gap", mean_gap="mean gap")
_OTHER_MEASURES = ("val_error", "test_error", "held_loss", "held_error", "mean_val_loss", "gap_sd")
_NOT_SETTINGS = (*MEASURES, *_OTHER_MEASURES, "seed", "step", "run", "diverged")
_KNOWN_SETTINGS = [setting.name for setting in fields(Settings) if setting.name != "seed"]
_DEFAULTS = {
    setting.name: setting.default
    for setting in fields(Settings)
    if setting.default not in (MISSING, ()) and setting.name != "seed"
}
_SAVED_INDEX = re.compile(r"Unnamed: \d+(\.\d+)?|index|level_0")  # as pandas names one
_DECAYS = {"inner_decay": "ν", "outer_decay": "μ"}
_SYMBOLS = _DECAYS | {"inner_lr": "η", "outer_lr": "α"}
_MANY_SEEDS = 20  # past which a band is an interval of the mean, and not a range
_WINDOWS = 20  # UD's losses are noisy, so its final values are means over the last of so many


def curves(figure: str, results: pd.DataFrame) -> pd.DataFrame:
    """The numbers that :func:`draw` plots, given the same arguments. They are of the survivors.

    Runs that differ in any setting are never averaged, and a run that the table holds twice counts
    once. A column of your own is a setting too, unless it changes along a run or is a saved index.

    Returns:
        One row for each choice of settings and each step: the settings, ``step``, the number of
        ``seeds``, and each measure's mean and band, as in ``gap``, ``gap_low`` and ``gap_high``.
        The band is the range of the seeds, or past 20 seeds a 95% interval of their mean.

    Raises:
        ValueError: If two runs have the same settings and seed, but other numbers.
    """
    return over_seeds(runs_of(figure, results))


def survived(results: pd.DataFrame) -> pd.Series:
    """Which rows are of a seed that ran to its end. A toy run has rows for its survivors only."""
    of_a_replica = (results["task"] == "toy") & results["val_loss"].notna()
    return ~results["diverged"].astype(bool) | of_a_replica


def runs_of(figure: str, results: pd.DataFrame) -> pd.DataFrame:
    """A figure's surviving seeds, each once: their settings, ``step``, ``seed`` and measures."""
    if not {"figure", "task", "diverged"} <= set(getattr(results, "columns", [])):
        raise ValueError(
            "results must be a table from hs.experiments: load, recorded or run. To draw a run of "
            'hs.ud or hs.cv, use run.history.plot(x="step", y=["val_loss", "test_loss"])'
        )
    rows = results[(results["figure"] == figure) & survived(results)]
    if rows.empty:
        held = ", ".join(results["figure"].unique()) or "none"
        raise ValueError(f"the results hold no finished run of {figure!r}; their figures: {held}")
    rows = _tidied(rows)
    settings = [name for name in rows.columns if _is_setting(name, rows)]
    return _each_once(rows, [*settings, "step", "seed"])


def seeds_lost(figure: str, results: pd.DataFrame) -> list[str]:
    """For each choice of settings that lost some, how many, as in "1 of 3 seeds (K=64)"."""
    rows = results[results["figure"] == figure]
    if not rows["diverged"].astype(bool).any():
        return []
    rows = _tidied(rows.drop(columns="m", errors="ignore"))  # a run that is lost at once has no m
    settings = [name for name in rows.columns if _is_setting(name, rows)]
    varied = differing(rows[[*settings, "step"]])
    lost = []
    for _, curve in rows.groupby(settings, dropna=False):
        first = curve.iloc[0]
        per_run = 1
        if first["task"] == "toy":
            per_run = json.loads(first.get("task_args", "{}")).get("replicas") or 1
        begun = per_run * (curve["seed"] // per_run).nunique()
        ended = curve["seed"][survived(curve)].nunique()
        if ended < begun:
            which = f" ({label(first, varied, rows)})" if varied else ""
            lost.append(f"{begun - ended:,} of {begun:,} seeds{which}")
    return lost


def _tidied(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows as `load` gave them, however they were saved and joined since."""
    rows = rows.reset_index(drop=True).dropna(axis=1, how="all")
    for name in _DEFAULTS.keys() & set(rows):  # a table saved by an earlier version lacks some
        if rows[name].hasnans:
            rows[name] = [_DEFAULTS[name] if pd.isna(value) else value for value in rows[name]]
    rows = rows.infer_objects()
    if "m" in rows and not rows["m"].hasnans:  # a diverged run's NaN may have made it float
        rows["m"] = rows["m"].astype(int)
    for name in rows.select_dtypes(exclude=["number", "bool", "string"]).columns:
        rows[name] = rows[name].map(str, na_action="ignore")  # a dict cannot be grouped by
    return rows


def _is_setting(name: str, rows: pd.DataFrame) -> bool:
    if name in _KNOWN_SETTINGS:
        return True
    if name in _NOT_SETTINGS or _SAVED_INDEX.fullmatch(str(name)):
        return False
    # Splitting the runs by a setting leaves each of them with all its steps.
    run = [column for column in (*_KNOWN_SETTINGS, "seed", "run") if column in rows]
    steps = rows.groupby(run, dropna=False)["step"].transform("nunique")
    steps_after_split = rows.groupby([*run, name], dropna=False)["step"].transform("nunique")
    return bool(steps.equals(steps_after_split))


def _each_once(rows: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    measures = [name for name in MEASURES if name in rows]
    first = rows.groupby(keys, dropna=False)[measures].transform("first")
    rounding = 1e-6 * (1 + first.abs())
    is_other = ((rows[measures] - first).abs() > rounding).any(axis=1)
    if is_other.any():
        row = rows[is_other].iloc[0]
        copy = f" (one is {row['run']})" if "run" in row else ""
        raise ValueError(
            f"two runs with the same settings and the seed {row['seed']} have other numbers at "
            f"step {row['step']}{copy}: keep one of them, or add a column that tells them apart"
        )
    return rows.drop_duplicates(keys)[keys + measures]


def _settings_of(table: pd.DataFrame) -> list[str]:
    """In these tables, the columns before ``step``."""
    columns = list(table.columns)
    return columns[: columns.index("step")]


def over_seeds(runs: pd.DataFrame) -> pd.DataFrame:
    """The table of `curves`, from that of `runs_of`."""
    measures = [name for name in MEASURES if name in runs]
    groups = runs.groupby([*_settings_of(runs), "step"], dropna=False)[measures]
    seeds = groups.size().rename("seeds")
    mean = groups.mean()
    half_width = 1.96 * groups.sem()
    low = groups.min().mask(seeds > _MANY_SEEDS, mean - half_width, axis=0)
    high = groups.max().mask(seeds > _MANY_SEEDS, mean + half_width, axis=0)
    parts: list[Any] = [seeds, mean, low.add_suffix("_low"), high.add_suffix("_high")]
    table: pd.DataFrame = pd.concat(parts, axis=1)
    return table.reset_index()


def window(steps: pd.Series, last_step: Any) -> Any:
    """In which twentieth of its run each step lies, from 1 to 20."""
    return np.ceil(_WINDOWS * steps / last_step)


def final_values(runs: pd.DataFrame) -> pd.DataFrame:
    """One row for each curve: CV's last step, or UD's mean over its last twentieth."""
    settings = _settings_of(runs)
    last_step = runs.groupby(settings, dropna=False)["step"].transform("max")
    in_window = (runs["algorithm"] == "ud") & (window(runs["step"], last_step) == _WINDOWS)
    final = runs.assign(step=last_step)[in_window | (runs["step"] == last_step)]
    by_seed = final.groupby([*settings, "step", "seed"], dropna=False).mean()
    return over_seeds(by_seed.reset_index())


def differing(table: pd.DataFrame) -> list[str]:
    """The settings that tell the curves of a table apart."""
    return [name for name in _settings_of(table) if table[name].nunique(dropna=False) > 1]


def apart(table: pd.DataFrame, along: str) -> list[pd.DataFrame]:
    """Split a table into curves that run along the steps, or along one setting."""
    settings = [name for name in differing(table) if name != along]
    return [rows for _, rows in table.groupby(settings or ["figure"], dropna=False)]


def label(curve: pd.Series, names: list[str], table: pd.DataFrame) -> str:
    """Name one of a table's curves by some settings, as in "UD, K=64". Defaults go unsaid."""
    words = [curve["algorithm"].upper()] if "algorithm" in names else []
    for name in names:
        value = curve[name]
        is_default = name in _DEFAULTS and value == _DEFAULTS[name]
        if name == "task_args":
            words += _own_task_args(value, list(table["task_args"].unique()))
        elif name != "algorithm" and not is_default:
            words.append(f"{_SYMBOLS.get(name, name)}={value}")
    if words or not names:
        return ", ".join(words)
    return "no decay" if set(names) <= _DECAYS.keys() else "plain"


def _own_task_args(own: str, everyones: list[str]) -> list[str]:
    """Those arguments of the task that not all curves share."""
    try:
        arguments = json.loads(own)
        others = [json.loads(each) for each in everyones]
    except (ValueError, TypeError):  # the column is not as `load` made it
        return [f"task_args={own}"]
    return [
        f"{name}={value}"
        for name, value in arguments.items()
        if any(other.get(name, MISSING) != value for other in others)
    ]
