"""A results folder: for each run a JSON file that describes it, and CSV files of its numbers.

The JSON file is written first and replaced last, and every write is atomic. So whenever the
process dies, the folder holds a finished run, or a checkpoint, or the bare claim to a name.

Format 3 is written, and formats 1 and 2 are migrated as they are read. They differ in three ways:

- They lack the later settings, which take their defaults.
- Their names have no hash unless two runs collided, so a run is found by its settings.
- Their checkpoints have no versions, which are taken from the JSON file.
"""

import io
import json
import re
import zipfile
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .._basics import warn, whole_number
from ._files import checksum, damaged, read_text, write_atomically
from ._progress import Progress, Versions
from ._settings import Settings
from ._tasks import TASKS

FORMAT = 3
_ROW_KEYS = ["K", "m", "seed", "step"]
# The names that we write. Any other file is the user's, unless it proves to describe a run.
_RUN_NAME = re.compile(
    rf"({'|'.join(TASKS)})-(ud|cv|sgd)-K\d+(-[mn]u[-+.e\d]+)*(-(truncated|implicit)\d+)?(-warm)?"
    r"(-[\da-f]{8,12})?-seed\d+"
)


@dataclass(frozen=True)
class StoredRun:
    """What a run's JSON file says."""

    folder: Path
    name: str
    settings: Settings
    status: str  # as in `Progress`
    message: str
    cpu_seconds: float | None
    versions: Versions
    checksums: dict[str, str]  # of its tables, by their endings

    def table(self, ending: str = "csv") -> pd.DataFrame:
        """One of its CSV files, if that is still as it was written."""
        path = self.folder / f"{self.name}.{ending}"
        text = read_text(path)
        if checksum(text) != self.checksums[ending]:
            raise damaged(path, "it does not match its checksum")
        return pd.read_csv(io.StringIO(text))


class _TooNew(Exception):
    """A later version wrote this file."""


def _settings_checksum(stored: dict[str, Any]) -> str:
    return checksum(json.dumps(stored, sort_keys=True))


def _parse(folder: Path, name: str, about: dict[str, Any]) -> StoredRun:
    if whole_number("format", about["format"], 1) > FORMAT:
        raise _TooNew(f"format {about['format']}, newer than the format {FORMAT} of this version")
    checksums = dict(about["sha256"])
    if checksums.pop("settings") != _settings_checksum(about["settings"]):
        raise ValueError("its settings do not match their checksum")
    unknown = about["settings"].keys() - {setting.name for setting in fields(Settings)}
    if unknown:
        raise _TooNew(f"the setting {min(unknown)}, which this version does not know")
    if about["status"] not in ("running", "finished", "diverged"):
        raise ValueError(f"unknown status {about['status']!r}")
    if about["status"] != "running" and "csv" not in checksums:
        raise KeyError("csv")
    return StoredRun(
        folder=folder,
        name=name,
        settings=Settings(**about["settings"]),
        status=about["status"],
        message=about.get("message", ""),
        cpu_seconds=about.get("cpu_seconds"),
        versions=about.get("versions", {}),
        checksums=checksums,
    )


def _read(folder: Path, name: str) -> StoredRun:
    path = folder / f"{name}.json"
    text = read_text(path)
    try:
        return _parse(folder, name, json.loads(text))
    except _TooNew as error:
        raise ValueError(f"{path} has {error}: upgrade hostab-nb") from None
    except KeyError as error:
        raise damaged(path, f"no entry {error}") from None
    except (ValueError, TypeError, AttributeError) as error:
        raise damaged(path, error) from None


def stored_runs(
    folder: Path, skip_damaged: bool = False, *, within: str = "**"
) -> dict[str, StoredRun]:
    """The runs in the subfolders ``within``, by their names. An exact copy is not another run."""
    paths = [path.relative_to(folder) for path in folder.glob(f"{within}/*-seed*")]
    visible = [path for path in paths if not any(part.startswith(".") for part in path.parts)]
    names = {path.with_suffix("") for path in visible if path.suffix in (".csv", ".json")}
    found = []
    for name in sorted(names):
        try:
            found.append(_read(folder, name.as_posix()))
        except ValueError as error:
            if _RUN_NAME.fullmatch(name.name):
                skip_or_raise(error, skip_damaged)
    originals = sorted(_without_copies(found), key=lambda run: run.name)
    return {run.name: run for run in originals}


def _preference(run: StoredRun) -> tuple[bool, bool, int]:
    """Among copies, first one that has ended, then one that was neither moved nor renamed."""
    moved = not run.name.startswith(f"{run.settings.figure}/")
    return run.status == "running", moved, len(run.name)


def _without_copies(runs: list[StoredRun]) -> list[StoredRun]:
    """Copies with other numbers all stay: each is a true result, as from another processor."""
    kept: dict[str, list[StoredRun]] = {}
    for run in sorted(runs, key=_preference):
        copies = kept.setdefault(run.settings.name, [])
        is_new = all(run.checksums != copy.checksums for copy in copies)
        if not copies or (is_new and run.status != "running"):
            copies.append(run)
    return [run for copies in kept.values() for run in copies]


def skip_or_raise(error: ValueError, skip: bool) -> None:
    """Go on without a damaged run, if that was asked for."""
    if not skip:
        raise error
    warn(f"left out a run, since {error}")


def names_for(runs: list[Settings], stored: dict[str, StoredRun]) -> dict[str, Settings]:
    """Each run under the name that it has in the folder, or else under its own."""
    preferred_last = sorted(stored.values(), key=_preference, reverse=True)
    in_folder = {run.settings.name: run.name for run in preferred_last}
    named = {in_folder.get(settings.name, settings.name): settings for settings in runs}
    for name in named.keys() & stored.keys():
        if stored[name].settings != named[name]:
            raise ValueError(f"{name} holds a run with other settings: rename or move its files")
    return named


def save(folder: Path, name: str, settings: Settings, progress: Progress, device: str) -> None:
    """Store a run: as a checkpoint while it is running, and as results once it has ended."""
    checkpoint = _checkpoint_path(folder, name)
    if progress.status == "running" and progress.step:
        write_atomically(checkpoint, _checkpoint(settings, progress))
        return
    checksums = {"settings": _settings_checksum(asdict(settings))}
    for ending, table in _tables(settings, progress).items():
        text = table.to_csv(index=False, float_format="%.7g", lineterminator="\n")
        write_atomically(folder / f"{name}.{ending}", text.encode())
        checksums[ending] = checksum(text)
    about = {
        "format": FORMAT,
        "status": progress.status,
        "message": progress.message,
        "settings": asdict(settings),
        "versions": progress.versions[-1] if progress.versions else {},
        "earlier_versions": progress.versions[:-1],
        "device": device,
        "cpu_seconds": round(progress.cpu_seconds, 1),
        "sha256": checksums,
    }
    write_atomically(folder / f"{name}.json", (json.dumps(about, indent=2) + "\n").encode())
    checkpoint.unlink(missing_ok=True)


def _tables(settings: Settings, progress: Progress) -> dict[str, pd.DataFrame]:
    """The CSV files of a run, by their endings."""
    if progress.status == "running":
        return {}
    if progress.rows:
        tables = {"csv": pd.DataFrame(progress.rows).sort_values(_ROW_KEYS)}
    else:
        tables = {"csv": pd.DataFrame(columns=[*_ROW_KEYS, "val_loss", "test_loss"])}
    keeps_lam = settings.algorithm == "ud" and TASKS[settings.task].keeps_lam
    if keeps_lam and progress.status == "finished":
        tables["lam.csv"] = pd.DataFrame({"lam": progress.arrays[0]})
    return tables


def _checkpoint_path(folder: Path, name: str) -> Path:
    return folder / f"{name}.checkpoint.npz"


def _checkpoint(settings: Settings, progress: Progress) -> bytes:
    """An archive whose first array is JSON text. The others are the run's."""
    state = {
        "settings": asdict(settings),
        "step": progress.step,
        "rows": progress.rows,
        "cpu_seconds": progress.cpu_seconds,
        "versions": progress.versions,
    }
    text = np.frombuffer(json.dumps(state).encode(), np.uint8)
    archive = io.BytesIO()
    np.savez(archive, text, *progress.arrays)
    return archive.getvalue()


def resume(folder: Path, name: str, settings: Settings, claim: StoredRun | None) -> Progress:
    """Where an unfinished run stopped. ``claim`` is its JSON file, if it has one."""
    path = _checkpoint_path(folder, name)
    if not path.exists():
        return Progress()
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            text, *arrays = archive.values()
        state = json.loads(text.tobytes())
        if Settings(**state.pop("settings")) != settings:
            raise ValueError("it belongs to other settings")
        if "versions" not in state and claim:  # formats 1 and 2
            state["versions"] = [claim.versions]
        return Progress(arrays=arrays, **state)
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise damaged(path, error) from None
