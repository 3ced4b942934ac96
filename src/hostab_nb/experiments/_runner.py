"""The driver: it hands out slices of work, and is the only process that writes."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import filelock
import pandas as pd
import torch
from tqdm import tqdm

from .._basics import whole_number
from . import _executors, _store
from ._files import write_atomically
from ._image_training import validation_parts
from ._progress import Progress
from ._results import rows_of
from ._settings import Settings, task_of
from ._work import advance

_SLICE = 30.0  # seconds of work between two checkpoints of a run
_SCORING_STEPS = 12  # drawing and scoring a λ takes about as long as so many inner steps
_BAR = "{percentage:3.0f}%|{bar}| {elapsed} spent, about {remaining} left{postfix}"


@dataclass
class _Job:
    """A run that has not ended, under its name in the folder."""

    name: str
    settings: Settings
    progress: Progress

    def work_left(self) -> int:
        """In inner steps. The bar measures how long they take."""
        if self.progress.status != "running":
            return 0
        per_step = self.settings.K[-1] + _SCORING_STEPS * len(self.settings.K)
        return per_step * (self.settings.T - self.progress.step)


def _load_and_check_tasks(runs: list[Settings], device: str) -> None:
    """Refuse a device, data or sizes that this machine cannot provide."""
    try:
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError):
        raise ValueError(f"torch cannot use the device {device!r} here: try cpu") from None
    by_sizes = {str((each.task, each.task_args, each.m, each.held_out)): each for each in runs}
    for settings in by_sizes.values():
        val = validation_parts(settings, task_of(settings))["val"]
        if settings.m and settings.m[-1] > len(val[0]):
            raise ValueError(
                f"m={settings.m[-1]} is more than the task's {len(val[0])} validation points"
            )


@contextmanager
def _sole_use(folder: Path) -> Iterator[None]:
    lock = filelock.FileLock(folder / ".lock", timeout=0)  # the system frees it if we are killed
    try:
        folder.mkdir(parents=True, exist_ok=True)
        write_test = folder / f".trial-{os.getpid()}"
        write_atomically(write_test, b"")
        write_test.unlink()
        lock.acquire()
    except filelock.Timeout:
        raise ValueError(
            f"{folder} is in use by another hostab run, which holds {lock.lock_file}: wait for it, "
            "or use another folder"
        ) from None
    except OSError as error:
        raise ValueError(f"cannot write to the folder {folder}: {error.strerror}") from None
    try:
        yield
    finally:
        lock.release()


def run(
    runs: Iterable[Settings],
    out: str | os.PathLike[str],
    *,
    jobs: int = 1,
    scheduler: str | None = None,
    device: str = "cpu",
    quiet: bool = False,
) -> pd.DataFrame:
    """Do some runs and store them, resuming any that were interrupted. ``hostab run`` calls this.

    Args:
        runs: The runs, for example from :func:`grid`. They start in this order.
        out: The results folder. Runs that it holds already are not done again. Runs that differ
            in any setting get different names.
        jobs: How many processes to use. With more than one, a script needs the usual
            ``if __name__ == "__main__":`` guard.
        scheduler: The address of a Dask scheduler, whose workers then do the work.
        device: Where torch computes.
        quiet: Print neither the plan nor the progress.

    Returns:
        The rows of these runs, as :func:`load` gives them. Where a run diverged, the column
        ``diverged`` says so, and ``attrs["diverged"]`` maps its name to the cause.

    Raises:
        ValueError: Before any work, if the folder is in use, unwritable, damaged, or holds runs
            of another profile.
    """
    runs = list(runs)
    if not all(isinstance(settings, Settings) for settings in runs):
        raise TypeError("runs must be a list of Settings, such as grid('g2', 'quick')")
    folder = Path(out).expanduser()
    jobs = whole_number("jobs", jobs, 1)
    with _sole_use(folder):
        stored = _store.stored_runs(folder, within="*")  # a deeper folder may be another command's
        _require_one_profile(folder, runs + [each.settings for each in stored.values()])
        named = _store.names_for(runs, stored)
        todo = _unfinished(folder, named, stored)
        if not quiet:
            _print_plan(len(named), todo)
        if todo:
            check = partial(_load_and_check_tasks, [job.settings for job in todo], device)
            with _executors.pool(min(jobs, len(todo)), scheduler, check) as pool:
                _complete(folder, todo, pool, device, quiet)
        stored = _store.stored_runs(folder, within="*")
        return rows_of(stored[name] for name in named)


def _require_one_profile(folder: Path, runs: list[Settings]) -> None:
    profiles = sorted({settings.profile for settings in runs})
    if len(profiles) > 1:
        mixed = " and ".join(profiles)
        raise ValueError(f"{folder} would mix the profiles {mixed}: use another folder")


def _unfinished(
    folder: Path, named: dict[str, Settings], stored: dict[str, _store.StoredRun]
) -> list[_Job]:
    todo = []
    for name, settings in named.items():
        found = stored.get(name)
        if found and found.status != "running":
            found.table()  # find damage now, and not after hours of work
        else:
            todo.append(_Job(name, settings, _store.resume(folder, name, settings, found)))
    return todo


def _print_plan(total: int, todo: list[_Job]) -> None:
    begun = sum(job.progress.step > 0 for job in todo)
    ending = f" ({begun} of them begun):" if todo else "."
    print(f"{total - len(todo)} runs done, {len(todo)} left{ending}", flush=True)
    for job in todo:
        print(f"  {job.name:56} step {job.progress.step} of {job.settings.T}", flush=True)


def _complete(
    folder: Path, todo: list[_Job], pool: _executors.Pool, device: str, quiet: bool
) -> None:
    for job in todo:
        if not job.progress.step:  # claim its name
            _store.save(folder, job.name, job.settings, job.progress, device)
    total = sum(job.work_left() for job in todo)
    # Without smoothing the estimate goes by the mean pace, and not by that of the last slice.
    with tqdm(total=total, bar_format=_BAR, smoothing=0, disable=quiet) as bar:
        for job in _slices(pool, todo, device):
            progress = job.progress
            _store.save(folder, job.name, job.settings, progress, device)
            bar.set_postfix_str(f"{job.name} {progress.status} at {progress.step}", refresh=False)
            done = total - sum(each.work_left() for each in todo)
            bar.update(done - bar.n)


def _slices(pool: _executors.Pool, todo: list[_Job], device: str) -> Iterator[_Job]:
    """Keep the pool busy, and yield a job each time that it has advanced."""
    waiting = deque(todo)
    in_pool: dict[Future[Progress], _Job] = {}
    while waiting or in_pool:
        width = max(pool.width(), 1)
        while waiting and len(in_pool) < width:
            job = waiting.popleft()
            in_pool[pool.submit(advance, job.settings, job.progress, device, _SLICE)] = job
        for future in wait(in_pool, timeout=1, return_when=FIRST_COMPLETED).done:
            job = in_pool.pop(future)
            job.progress = future.result()
            yield job
            if job.progress.status == "running":
                waiting.appendleft(job)  # a run that has begun goes first
