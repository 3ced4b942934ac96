"""The unit of work: advance one run for a while. Plain data in, plain data out, no files."""

import platform
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from importlib.metadata import version

import torch

from .._engine import Diverged
from ._image_search import cv_milestones
from ._image_training import sgd_milestones, ud_milestones
from ._progress import Progress, Versions
from ._settings import Settings, task_of
from ._tasks import TASKS
from ._toy_run import toy_milestones

_LIBRARIES = ("hostab-nb", "torch", "numpy", "scipy", "pillow")
_ONE_AT_A_TIME = threading.Lock()  # torch's settings are global, and a Dask worker has threads


def advance(settings: Settings, progress: Progress, device: str, seconds: float) -> Progress:
    """Continue a run for at least one step, until it ends or ``seconds`` have passed."""
    on_images = TASKS[settings.task].outputs is not None
    if not on_images:
        milestones = toy_milestones
    else:
        milestones = {"ud": ud_milestones, "cv": cv_milestones, "sgd": sgd_milestones}[
            settings.algorithm
        ]
    with _ONE_AT_A_TIME, _same_arithmetic(device):
        deadline = time.monotonic() + seconds
        cpu_at_start = time.thread_time()
        task = task_of(settings).to(device)
        rows = list(progress.rows)
        try:
            for reached in milestones(settings, task, progress):
                progress = replace(progress, step=reached.step, arrays=reached.arrays)
                rows += reached.new_rows
                if 0 < reached.step < settings.T and time.monotonic() > deadline:
                    break
            else:
                progress = replace(progress, status="finished")
        except Diverged as error:
            progress = replace(progress, status="diverged", message=str(error))
        cpu_seconds = progress.cpu_seconds + time.thread_time() - cpu_at_start
    others = [each for each in progress.versions if each != _versions()]
    return replace(progress, rows=rows, cpu_seconds=cpu_seconds, versions=[*others, _versions()])


@cache
def _versions() -> Versions:
    """Those of this process, which on a cluster need not be the driver's."""
    return {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}


@contextmanager
def _same_arithmetic(device: str) -> Iterator[None]:
    """The same numbers in every process, whatever modes of torch the caller is in.

    One thread and no denormals are also the fastest setting.
    """
    threads = torch.get_num_threads()
    flushing = not (torch.tensor(1e-40, dtype=torch.float32) * 2).item()  # torch has no getter
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    no_autocast = torch.autocast(torch.device(device).type, enabled=False)
    try:
        with torch.inference_mode(False), torch.enable_grad(), no_autocast:
            yield
    finally:
        torch.set_num_threads(threads)
        torch.set_flush_denormal(flushing)
