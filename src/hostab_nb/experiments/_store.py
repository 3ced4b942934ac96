"""A results folder: for each run a JSON file that describes it, and CSV files of its numbers.

The JSON file is written first and replaced last, and every write is atomic. So whenever the
process dies, the folder holds a finished run, or a checkpoint, or the bare claim to a name.
"""

import hashlib
import io
import json
import os
import platform
import re
import zipfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .._basics import warn, whole_number
from ._settings import LATER, Settings, as_json
from ._tasks import TASKS
from ._work import Progress

FORMAT = 2  # a run that uses nothing of it is still written as format 1
Description = dict[str, Any]  # what a run's JSON file says
# The names that we write. Any other file is the user's, unless it proves to describe a run.
_OURS = re.compile(
    rf"({'|'.join(TASKS)})-(ud|cv)-K\d+(-[mn]u[-+.e\d]+)*(-(truncated|implicit)\d+)?(-warm)?"
    r"(-[\da-f]{8})?-seed\d+"
)


def write_atomically(path: Path, content: bytes) -> None:
    """Leave at ``path`` either what was there or all of ``content``."""
    path.parent.mkdir(exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)


def _digest(text: str) -> str:
    """A checksum that line endings and blank last lines do not change."""
    return hashlib.sha256("\n".join(text.rstrip().splitlines()).encode()).hexdigest()


def _damaged(path: Path, why: object) -> ValueError:
    remedy = "restore it, or delete that run's files; load(..., skip_damaged=True) reads the rest"
    return ValueError(f"{path} is damaged ({why}): {remedy}")


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        raise _damaged(path, "it is missing") from None
    except UnicodeDecodeError:
        raise _damaged(path, "it is not UTF-8 text") from None


def _description(path: Path) -> Description:
    text = _text(path)
    try:
        about: Description = json.loads(text)
        newer = whole_number("format", about["format"], 1) > FORMAT
        if not newer:
            Settings(**about["settings"])
            if about["sha256"]["settings"] != _digest(
                json.dumps(about["settings"], sort_keys=True)
            ):
                raise ValueError("its settings do not match their checksum")
            if about["status"] not in ("running", "finished", "diverged"):
                raise ValueError(f"unknown status {about['status']!r}")
            if about["status"] != "running" and "csv" not in about["sha256"]:
                raise KeyError("csv")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise _damaged(path, f"no entry {error}" if type(error) is KeyError else error) from None
    if newer:
        raise ValueError(
            f"{path} has format {about['format']}, newer than the format {FORMAT} that this "
            "version reads: upgrade hostab-nb"
        )
    return about


def descriptions(folder: Path, skip_damaged: bool = False) -> dict[str, Description]:
    """What each run's JSON file says, by the run's name. A copy of a run is not another run."""
    paths = {
        path.with_suffix(".json")
        for path in folder.glob("*/*-seed*")
        if path.suffix in (".csv", ".json")
    }
    found: dict[str, Description] = {}
    for path in sorted(path for path in paths if not path.name.startswith(".")):
        try:
            found[f"{path.parent.name}/{path.stem}"] = _description(path)
        except ValueError as error:
            if _OURS.fullmatch(path.stem):
                skip_or_raise(error, skip_damaged)

    def rank(name: str) -> tuple[bool, bool, int]:  # the one that has ended, or else the original
        about = found[name]
        moved = not name.startswith(about["settings"]["figure"] + "/")
        return about["status"] == "running", moved, len(name)

    kept: dict[str, str] = {}
    for name in sorted(found, key=rank):
        first = kept.setdefault(found[name]["sha256"]["settings"], name)
        if found[name]["status"] != "running" and found[name]["sha256"] != found[first]["sha256"]:
            warn(f"left out {name}, a copy of {first} with other numbers: keep one of them")
    return {name: found[name] for name in sorted(kept.values())}


def skip_or_raise(error: ValueError, skip: bool) -> None:
    """Go on without a damaged run, if that was asked for."""
    if not skip:
        raise error
    warn(f"left out a run, since {error}")


def names_for(runs: list[Settings], stored: dict[str, Description]) -> dict[str, Settings]:
    """Each run under the name that it has in the folder, or else under one that is free."""
    owners = {name: Settings(**about["settings"]) for name, about in stored.items()}
    named = {}
    for s in runs:
        name = next((name for name, other in owners.items() if other == s), s.name)
        if owners.setdefault(name, s) != s:
            mark = _digest(json.dumps(as_json(s) | {"seed": 0}, sort_keys=True))[:8]
            owners[name := re.sub(r"-seed\d+$", rf"-{mark}\g<0>", name)] = s
        named[name] = s
    return named


def read_table(folder: Path, name: str, about: Description, ending: str = "csv") -> pd.DataFrame:
    """One of a run's CSV files, checked against its description."""
    path = folder / f"{name}.{ending}"
    text = _text(path)
    if _digest(text) != about["sha256"][ending]:
        raise _damaged(path, "it does not match its checksum")
    return pd.read_csv(io.StringIO(text))


def save(folder: Path, name: str, settings: Settings, progress: Progress, device: str) -> None:
    """Store a run: as a checkpoint while it is running, and as results once it has ended."""
    stored, checkpoint = as_json(settings), folder / f"{name}.checkpoint.npz"
    if progress.status == "running" and progress.step:
        state = {"settings": stored, "step": progress.step, "rows": progress.rows}
        text = json.dumps(state | {"cpu_seconds": progress.cpu_seconds})
        np.savez(buffer := io.BytesIO(), np.frombuffer(text.encode(), np.uint8), *progress.arrays)
        write_atomically(checkpoint, buffer.getvalue())
        return
    tables = {}
    if progress.status != "running":
        columns = None if progress.rows else ["K", "m", "seed", "step", "val_loss", "test_loss"]
        tables["csv"] = pd.DataFrame(progress.rows, columns=columns).sort_values(
            ["K", "m", "seed", "step"]
        )
    if (progress.status, settings.algorithm) == ("finished", "ud") and TASKS[
        settings.task
    ].keeps_lam:
        tables["lam.csv"] = pd.DataFrame({"lam": progress.arrays[0]})
    digests = {"settings": _digest(json.dumps(stored, sort_keys=True))}
    for ending, table in tables.items():
        text = table.to_csv(index=False, float_format="%.7g", lineterminator="\n")
        write_atomically(folder / f"{name}.{ending}", text.encode())
        digests[ending] = _digest(text)
    about = {
        "format": FORMAT if stored.keys() & LATER else 1,
        "status": progress.status,
        "message": progress.message,
        "settings": stored,
        "versions": {"python": platform.python_version()}
        | {each: version(each) for each in ("hostab-nb", "torch", "numpy", "scipy", "pillow")},
        "device": device,
        "cpu_seconds": round(progress.cpu_seconds, 1),
        "sha256": digests,
    }
    write_atomically(folder / f"{name}.json", (json.dumps(about, indent=2) + "\n").encode())
    checkpoint.unlink(missing_ok=True)


def resume(folder: Path, name: str, settings: Settings) -> Progress:
    """Where an unfinished run stopped."""
    path = folder / f"{name}.checkpoint.npz"
    if not path.exists():
        return Progress()
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            text, *arrays = archive.values()
        state = json.loads(text.tobytes())
        if Settings(**state.pop("settings")) != settings:
            raise ValueError("it belongs to other settings")
        return Progress(arrays=arrays, **state)
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise _damaged(path, error) from None
