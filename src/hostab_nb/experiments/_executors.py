"""Where the work runs: in this process, in local processes, or on a Dask cluster."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Future, ProcessPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from tqdm import tqdm

from ._data import DataUnavailable

_PATIENCE = 10  # seconds to wait for a scheduler, and for its first worker
_DESERTED = 115  # seconds to wait once no worker takes work, so that we end within two minutes


class Pool(NamedTuple):
    submit: Callable[..., Future[Any]]
    width: Callable[[], int]  # how many slices it can do at once, now


def _here(function: Callable[..., Any], *args: Any) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_result(function(*args))
    return future


def _exit_with_driver(lifeline: Connection) -> None:
    """Make this worker exit with the driver, even if the driver is killed."""

    def exit_when_cut() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv()
        os._exit(0)

    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which os._exit would leak
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the driver's to handle
    threading.Thread(target=exit_when_cut, daemon=True).start()


@contextmanager
def pool(jobs: int, scheduler: str | None, check: Callable[[], None]) -> Iterator[Pool]:
    """A scheduler's workers, or ``jobs`` processes, or this one, if they pass ``check``."""
    if scheduler:
        yield from _cluster(scheduler, check)
        return
    check()
    if jobs > 1:
        yield from _processes(jobs)
    else:
        yield Pool(_here, lambda: 1)


def _processes(jobs: int) -> Iterator[Pool]:
    context = multiprocessing.get_context("spawn")  # torch does not survive a fork
    lifeline, drivers_end = context.Pipe(duplex=False)
    workers = ProcessPoolExecutor(
        jobs, context, initializer=_exit_with_driver, initargs=(lifeline,)
    )
    try:
        yield Pool(workers.submit, lambda: jobs)
    except BrokenExecutor as error:
        raise BrokenExecutor("a worker process died (out of memory, or killed?)") from error
    finally:
        drivers_end.close()
        workers.shutdown(cancel_futures=True)
        lifeline.close()


def _on_worker(function: Callable[..., Any], *args: Any) -> Any:
    """Call ``function``, and name the worker if it lacks something. One may join at any time."""
    from distributed import get_worker

    try:
        return function(*args)
    except (DataUnavailable, ValueError) as error:
        raise ValueError(
            f"the worker {get_worker().address} cannot do these runs: {error}"
        ) from None


def _cluster(address: str, check: Callable[[], None]) -> Iterator[Pool]:
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise ValueError("a scheduler needs Dask: pip install 'hostab-nb[cluster]'") from None
    try:
        client: Any = Client(address, timeout=_PATIENCE, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError):
        raise ConnectionError(f"no Dask scheduler answers at {address}") from None
    with client:
        submit = partial(client.get_executor(pure=False).submit, _on_worker)
        width = _Width(client, address)
        try:
            while not width(_PATIENCE):
                time.sleep(0.1)
            # Dask deals these out. One that was tied to a worker would wait for it for ever.
            checks = [submit(check) for _ in range(width())]
            while wait(checks, timeout=1).not_done:
                width()
            for each in checks:
                each.result()
            yield Pool(submit, width)
        except KilledWorker as error:
            raise BrokenExecutor(
                "one slice of work has killed every worker that took it (out of memory?)"
            ) from error
        except CancelledError as error:  # the client does so to all work when its connection ends
            raise _scheduler_lost(address) from error


def _scheduler_lost(address: str) -> BrokenExecutor:
    return BrokenExecutor(f"lost the connection to the Dask scheduler at {address}")


class _Width:
    """Counts the workers that take work, and gives up if there has long been none."""

    def __init__(self, client: Any, address: str) -> None:
        self.client = client
        self.address = address
        self.last_seen = time.monotonic()

    def __call__(self, patience: float | None = None) -> int:
        if self.client.status != "running":
            raise _scheduler_lost(self.address)
        try:
            workers = self.client.scheduler_info(n_workers=-1)["workers"].values()
        except OSError as error:
            raise _scheduler_lost(self.address) from error
        statuses = [worker["status"] for worker in workers]
        if "running" in statuses:
            self.last_seen = time.monotonic()
        elif time.monotonic() - self.last_seen > (patience or _DESERTED):
            cause = "has no workers" if patience else "has no workers left"
            if "paused" in statuses:
                cause = (
                    "has paused all its workers, which are short of memory: raise --memory-limit"
                )
            raise BrokenExecutor(f"the Dask scheduler at {self.address} {cause}")
        return statuses.count("running")
