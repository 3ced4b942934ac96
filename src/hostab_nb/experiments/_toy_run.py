"""UD or CV on the toy task."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from .._engine import Diverged, History, Setup, prepare
from ..algorithms import Algorithm, record
from ._progress import Milestone, Progress
from ._settings import Settings, inner_of, method_for, outer_of
from ._tasks import Task


def toy_milestones(settings: Settings, task: Task, so_far: Progress) -> Iterator[Milestone]:
    """All replicas in one call, which takes seconds. Each is stored as a seed of its own."""
    replicas = settings.task_args.get("replicas") or 1
    sets = {"train": task.train, "val": task.val, "test": task.test}
    setup = prepare(task.problem, sets, inner_of(settings), settings.seed, replicas)
    if settings.algorithm == "cv":
        algorithm = Algorithm(None, settings.T, None, False)
    else:
        algorithm = Algorithm(outer_of(settings), None, method_for(settings), settings.warm_start)
    states, steps = algorithm.states(setup)
    history = History(setup, steps[-1], settings.record_every)
    try:
        run = record(states, history, len(steps), label="")  # the driver has a bar
    except Diverged as error:
        yield _toy_milestone(settings, setup, error.run.history)
        raise
    yield _toy_milestone(settings, setup, run.history)
    lost = replicas - run.history["replica"].nunique()
    if lost:
        raise Diverged(f"{lost} of {replicas} replicas diverged, and have no rows")


def _toy_milestone(settings: Settings, setup: Setup, history: pd.DataFrame) -> Milestone:
    table = history.assign(K=settings.K[0], m=len(setup.val))
    table["seed"] = settings.seed * setup.replicas + table["replica"]
    rows: Any = table[["K", "m", "seed", "step", "val_loss", "test_loss"]].to_dict("records")
    return Milestone(settings.T, [], rows)
