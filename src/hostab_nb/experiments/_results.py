"""A results folder, read into one table."""

import json
import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd

from .._basics import warn
from ._settings import short_name
from ._store import StoredRun, skip_or_raise, stored_runs

RECORDED = Path(__file__).parent / "recorded"
_FIRST_COLUMNS = ["figure", "task", "algorithm", "K", "inner_lr", "inner_decay", "outer_decay"]
_FIRST_COLUMNS += ["m", "seed", "step", "val_loss", "test_loss", "gap"]


def rows_of(runs: Iterable[StoredRun], skip_damaged: bool = False) -> pd.DataFrame:
    """The rows of those runs that have ended, with their settings as columns."""
    tables, cpu_seconds, causes = [], {}, {}
    for run in runs:
        if run.status == "running":
            continue
        try:
            tables.append(_rows(run))
        except ValueError as error:
            skip_or_raise(error, skip_damaged)
            continue
        cpu_seconds[run.name] = run.cpu_seconds
        if run.status == "diverged":
            causes[run.name] = run.message
    if tables:
        frame = pd.concat(tables, ignore_index=True)
        frame["gap"] = frame["test_loss"] - frame["val_loss"]
        frame = frame[_FIRST_COLUMNS + [name for name in frame if name not in _FIRST_COLUMNS]]
    else:
        frame = pd.DataFrame(columns=[*_FIRST_COLUMNS, "diverged", "run"])
    frame.attrs = {"cpu_seconds": cpu_seconds, "diverged": causes}
    return frame


def _rows(run: StoredRun) -> pd.DataFrame:
    settings = run.settings
    table = run.table()
    if table.empty:  # it diverged before anything was measured, and must still be seen
        first_seed = settings.seed * (settings.task_args.get("replicas") or 1)
        row = {"K": settings.K[-1], "m": np.nan, "seed": first_seed, "step": 0}
        table = pd.DataFrame([row]).assign(val_loss=np.nan, test_loss=np.nan)
    columns = {name: value for name, value in asdict(settings).items() if name not in table}
    columns["task_args"] = json.dumps(settings.task_args, sort_keys=True)
    return table.assign(**columns, diverged=run.status == "diverged", run=run.name)


def load(folder: str | os.PathLike[str], *, skip_damaged: bool = False) -> pd.DataFrame:
    """Read a results folder of ``hostab run``.

    It finds runs at any depth, and leaves out those that have not ended, with a warning. Exact
    copies of a run count once; copies with other numbers are all loaded, with a warning. A run that
    diverged has its rows up to that point, or one row of NaN if it diverged at once.

    Args:
        folder: The folder that was given as ``--out``.
        skip_damaged: Leave out any run that cannot be read, with a warning.

    Returns:
        One row per run and recorded step. The book's page on running the experiments lists the
        columns. ``attrs["cpu_seconds"]`` has the cost of each run, and ``attrs["diverged"]`` the
        cause of each divergence.

    Raises:
        ValueError: If the folder holds no runs, or a file is damaged or of a newer format.
    """
    root = Path(folder).expanduser()
    runs = stored_runs(root, skip_damaged).values()
    if not runs:
        why = "holds no results of hostab run" if root.is_dir() else "is not a folder"
        raise ValueError(f"{root} {why}: give the folder that was passed as --out")
    unfinished = [run.name for run in runs if run.status == "running"]
    if unfinished:
        warn(f"left out unfinished runs: {', '.join(unfinished)}")
    count = Counter(run.settings.name for run in runs)
    copies = [run.name for run in runs if count[run.settings.name] > 1]
    if copies:
        warn(f"copies of a run have other numbers, and are all loaded: {', '.join(copies)}")
    profiles = sorted({run.settings.profile for run in runs})
    if len(profiles) > 1:
        warn(f"{root} mixes the profiles {' and '.join(profiles)}: choose by the column 'profile'")
    return rows_of(runs, skip_damaged)


def recorded() -> pd.DataFrame:
    """The full-size runs that ship with the package, as :func:`load` gives them."""
    return load(RECORDED)


def learned_weights(run: str, folder: str | os.PathLike[str] | None = None) -> pd.Series:
    """The weights ``sigmoid(λ)`` with which UD ended a run of data reweighting.

    Args:
        run: A value of the column ``run``, or a :attr:`Settings.name`. The hash can be left out,
            as in ``"g1-ud/dr-ud-K512-seed0"``, if only one run of the folder then fits.
        folder: A results folder; by default the recorded runs.

    Returns:
        One weight per training image, in the order of the task's training set.
    """
    root = RECORDED if folder is None else Path(folder).expanduser()
    found = _runs_named(run, stored_runs(root))
    if len(found) > 1:
        names = ", ".join(each.name for each in found)
        raise ValueError(f"{run!r} fits several runs of {root}: name one of {names}")
    if not found or "lam.csv" not in found[0].checksums:
        raise ValueError(f"{root} has no finished UD run of data reweighting named {run!r}")
    lam = found[0].table("lam.csv")["lam"]
    return pd.Series(1 / (1 + np.exp(-lam)), name="weight")


def _runs_named(name: str, runs: dict[str, StoredRun]) -> list[StoredRun]:
    if name in runs:
        return [runs[name]]
    return [run for run in runs.values() if name in (run.settings.name, short_name(run.settings))]
