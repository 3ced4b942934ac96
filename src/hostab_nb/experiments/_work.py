"""The unit of work: advance one run for a while. Plain data in, plain data out, no files."""

import platform
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import cross_entropy

from .._basics import SPLITS, TASK, generator, new_records
from .._engine import Diverged, History, Leaves, Setup, candidates_of, flatten, in_double, prepare
from ..algorithms import Tuner, method_of, record, trained_to_each, ud_states
from ..problem import SGD
from ._networks import Batch
from ._settings import Settings, method_for, task_of
from ._tasks import TASKS, Task

Row = dict[str, float]
Arrays = list[NDArray[Any]]
Versions = dict[str, str]  # by the library's name

_LIBRARIES = ("hostab-nb", "torch", "numpy", "scipy", "pillow")
_MEASURES = ("val_loss", "test_loss", "val_error", "test_error")
_LOSS, _ERROR = 0, 1  # the last axis of `_scores`
_ONE_AT_A_TIME = threading.Lock()  # torch's settings are global, and a Dask worker has threads


@dataclass(frozen=True)
class Progress:
    """How far a run has come. Randomness depends on the step alone, so this is all it takes."""

    step: int = 0
    arrays: Arrays = field(default_factory=list)  # λ and any θ that lives on; CV: the best scores
    rows: list[Row] = field(default_factory=list)
    cpu_seconds: float = 0.0
    versions: list[Versions] = field(default_factory=list)  # of all who worked on it, latest last
    status: str = "running"  # or "finished", or "diverged"
    message: str = ""


class _Milestone(NamedTuple):
    """A point at which a run can be stopped."""

    step: int
    arrays: Arrays  # as in `Progress`
    new_rows: list[Row]


def advance(settings: Settings, progress: Progress, device: str, seconds: float) -> Progress:
    """Continue a run for at least one step, until it ends or ``seconds`` have passed."""
    on_images = TASKS[settings.task].outputs is not None
    if not on_images:
        milestones = _toy_run
    else:
        milestones = {"ud": _ud, "cv": _cv, "sgd": _sgd}[settings.algorithm]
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


def _inner(settings: Settings) -> SGD:
    return SGD(settings.K[-1], settings.inner_lr, settings.inner_decay, settings.batch_size)


def _outer(settings: Settings) -> SGD:
    return SGD(settings.T, settings.outer_lr, settings.outer_decay, settings.batch_size)


def _setup(settings: Settings, task: Task, val: Batch) -> Setup:
    sets = {"train": task.train, "val": val}
    return prepare(task.problem, sets, _inner(settings), settings.seed)


def _is_recorded(settings: Settings, step: int) -> bool:
    # The first few steps are for logarithmic axes.
    return step % settings.record_every == 0 or step in (1, 2, 5, 10, settings.T)


def _joined(*sets: Batch) -> Batch:
    """Several sets of (images, labels) as one."""
    return tuple(torch.cat(members) for members in zip(*sets, strict=True))


def _lane(leaves: Leaves, index: int) -> Leaves:
    return [leaf[index] for leaf in leaves]


def _scores(settings: Settings, lam: Leaves, thetas: list[Leaves], examples: Batch) -> Tensor:
    """For each θ and image, the loss and whether the prediction is wrong: (thetas, images, 2)."""
    outputs = TASKS[settings.task].outputs
    assert outputs is not None
    images, labels = examples
    logits = torch.stack(outputs(lam, thetas, images)).transpose(1, 2)
    losses = cross_entropy(logits, labels.expand(len(thetas), -1), reduction="none")
    wrong = logits.argmax(1) != labels
    return in_double(torch.stack([losses, wrong], dim=-1))


# ---- UD on an image task


def validation_parts(settings: Settings, task: Task) -> dict[str, Batch]:
    """``"val"``, on which UD tunes, and with `Settings.held_out` also ``"held"``, the rest."""
    if not settings.held_out:
        return {"val": task.val}
    size = len(task.val[0])
    count = round(settings.held_out * size)
    if not 0 < count < size:
        raise ValueError(
            f"held_out={settings.held_out} withholds {count} of the {size} validation images: "
            "both parts need at least one"
        )
    order = generator(settings.seed, TASK, 2).permutation(size)
    parts = {"val": np.sort(order[count:]), "held": np.sort(order[:count])}
    return {name: tuple(member[rows] for member in task.val) for name, rows in parts.items()}


def _ud(settings: Settings, task: Task, so_far: Progress) -> Iterator[_Milestone]:
    scored_sets = validation_parts(settings, task) | {"test": task.test}
    setup = _setup(settings, task, scored_sets["val"])

    # A checkpoint has the leaves of λ and then, for a warm start, those of θ.
    stored = [torch.tensor(array, device=setup.device)[None] for array in so_far.arrays]
    lam = stored[: len(setup.lam0)] or setup.lam0
    warm_theta = stored[len(setup.lam0) :]  # where this step's inner run starts, if not at θ_0
    states = ud_states(
        replace(setup, lam0=lam, theta0=warm_theta or setup.theta0),
        _outer(settings),
        method_of(method_for(settings)),
        warm_start=settings.warm_start,
        resplit=settings.resplit,
        done=so_far.step,
    )
    for state in states:
        already_recorded = (
            bool(stored) and state.step == so_far.step
        )  # a resumed run repeats one step
        if not already_recorded:
            rows = []
            if _is_recorded(settings, state.step):
                sets = scored_sets | {"val": state.val.tensors}
                model = _lane(state.lam, 0), _lane(state.theta, 0)
                rows.append(_row(settings, state.step, *model, sets))
            arrays = [leaf.cpu().numpy() for leaf in _lane(state.lam + warm_theta, 0)]
            yield _Milestone(state.step, arrays, rows)
        if settings.warm_start:
            warm_theta = state.theta


def _row(settings: Settings, step: int, lam: Leaves, theta: Leaves, sets: dict[str, Batch]) -> Row:
    """The mean loss and error of each set."""
    examples = _joined(*sets.values())
    [scores] = _scores(settings, lam, [theta], examples)
    sizes = {name: len(labels) for name, (_, labels) in sets.items()}
    parts = scores.split_with_sizes(list(sizes.values()))
    means = {name: part.mean(0).tolist() for name, part in zip(sizes, parts, strict=True)}
    row: Row = {"K": settings.K[0], "m": sizes["val"], "seed": settings.seed, "step": step}
    row |= {f"{name}_loss": mean[_LOSS] for name, mean in means.items()}
    row |= {f"{name}_error": mean[_ERROR] for name, mean in means.items()}
    return row


# ---- No tuning, on an image task


def _sgd(settings: Settings, task: Task, so_far: Progress) -> Iterator[_Milestone]:
    """Plain training on the outer loss. A λ that this loss reads is one more layer."""
    scored_sets = validation_parts(settings, task) | {"test": task.test}
    images, labels = scored_sets["val"]
    if not settings.val_only:
        images, labels = _joined(task.train[:2], scored_sets["val"])

    lam0 = flatten(task.problem.lam0)
    start = so_far.arrays or lam0 + flatten(task.problem.theta0)
    leaves = [torch.as_tensor(x, device=images.device).clone().requires_grad_() for x in start]
    lam, theta = leaves[: len(lam0)], leaves[len(lam0) :]
    optimiser = torch.optim.SGD(leaves, settings.inner_lr, weight_decay=settings.inner_decay)

    for step in range(so_far.step + 1, settings.T + 1):
        batch = generator(settings.seed, TASK, 3, step).permutation(len(labels))
        batch = batch[: settings.batch_size]
        optimiser.zero_grad()
        loss = task.problem.outer_loss(lam, theta, (images[batch], labels[batch])).mean()
        if not loss.isfinite():
            raise Diverged(f"the training loss turned non-finite at step {step}: lower inner_lr")
        torch.autograd.backward(loss)
        optimiser.step()
        rows = []
        if _is_recorded(settings, step):
            with torch.no_grad():
                rows.append(_row(settings, step, lam, theta, scored_sets))
        yield _Milestone(step, [leaf.detach().cpu().numpy() for leaf in leaves], rows)


# ---- CV on an image task


def _validation_draws(settings: Settings, labels: NDArray[np.int64], m: int) -> Tensor:
    """Each row is m of the held-out images; the rest are its test set. Row 0 is the task's own."""
    rng = generator(settings.seed, SPLITS)
    draws = np.tile(np.arange(len(labels)), (settings.draws, 1))
    groups = labels if TASKS[settings.task].stratified else np.zeros_like(labels)
    for group in np.unique(groups):
        draws[1:, groups == group] = rng.permuted(draws[1:, groups == group], axis=1)
    return torch.from_numpy(draws[:, :m].copy())


def _cv(settings: Settings, task: Task, so_far: Progress) -> Iterator[_Milestone]:
    """`cv` for every K, m and validation draw at once: only the choice depends on the last two."""
    setup = _setup(settings, task, task.val)
    examples = _joined(task.val, task.test)
    draws = _validation_draws(settings, examples[1].cpu().numpy(), len(setup.val))
    sizes = torch.tensor(settings.m or [len(setup.val)])
    if so_far.arrays:
        best = torch.tensor(so_far.arrays[0])
    else:
        shape = (len(settings.K), settings.draws, len(sizes), len(_MEASURES))
        best = torch.full(shape, torch.inf, dtype=torch.float64)

    for steps, lam in candidates_of(setup, settings.T).in_groups(setup, so_far.step):
        thetas = trained_to_each(setup, lam, steps, settings.K)
        rows: list[Row] = []
        for lane, step in enumerate(steps):
            at_each_K = [_lane(theta, lane) for theta in thetas]
            scores = _scores(settings, _lane(lam, lane), at_each_K, examples)
            _keep_if_better(best, scores, draws, sizes)
            if _is_recorded(settings, step):
                rows += _cv_rows(settings, step, sizes.tolist(), best)
        yield _Milestone(steps[-1], [best.numpy().copy()], rows)
    if not best.isfinite().all():
        raise Diverged(
            f"all {settings.T} candidates gave a non-finite validation loss: lower inner_lr"
        )


def _keep_if_better(best: Tensor, scores: Tensor, draws: Tensor, sizes: Tensor) -> None:
    """Put one candidate's measures in ``best``, of shape (K, draw, m, measure), where it wins."""
    losses = scores[..., _LOSS].contiguous()
    val_losses = losses[:, draws].cumsum(2)[:, :, sizes - 1] / sizes
    better, _ = new_records(val_losses.numpy(), best[..., 0].numpy())

    # Only where a record falls are the other three measures needed.
    which_K, which_draw, which_m = map(torch.from_numpy, better.nonzero())
    val_sums = scores[which_K[:, None], draws[which_draw]].cumsum(1)
    test_size = scores.shape[1] - draws.shape[1]
    test = (scores.sum(1)[which_K] - val_sums[:, -1]) / test_size
    m = sizes[which_m]
    val_loss = val_losses[which_K, which_draw, which_m]
    val_error = val_sums[torch.arange(len(m)), m - 1, _ERROR] / m
    measures = [val_loss, test[:, _LOSS], val_error, test[:, _ERROR]]
    best[which_K, which_draw, which_m] = torch.stack(measures, dim=1)


def _cv_rows(settings: Settings, step: int, sizes: list[int], best: Tensor) -> Iterator[Row]:
    best = best.where(best.isfinite(), torch.nan)
    for K, at_K in zip(settings.K, best, strict=True):
        for m, draws in zip(sizes, at_K.unbind(1), strict=True):
            val_losses, test_losses = draws[:, 0], draws[:, 1]
            gaps = test_losses - val_losses
            row: Row = {"K": K, "m": m, "seed": settings.seed, "step": step}
            row |= dict(zip(_MEASURES, draws[0].tolist(), strict=True))
            row["mean_val_loss"] = val_losses.mean().item()
            row["mean_gap"] = gaps.mean().item()
            row["gap_sd"] = gaps.std(correction=0).item()
            yield row


# ---- Either algorithm on the toy task


def _toy_run(settings: Settings, task: Task, so_far: Progress) -> Iterator[_Milestone]:
    """All replicas in one call, which takes seconds. Each is stored as a seed of its own."""
    replicas = settings.task_args.get("replicas") or 1
    sets = {"train": task.train, "val": task.val, "test": task.test}
    setup = prepare(task.problem, sets, _inner(settings), settings.seed, replicas)
    if settings.algorithm == "cv":
        tuner = Tuner(None, settings.T, None, False)
    else:
        tuner = Tuner(_outer(settings), None, method_for(settings), settings.warm_start)
    states, steps = tuner.states(setup)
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


def _toy_milestone(settings: Settings, setup: Setup, history: pd.DataFrame) -> _Milestone:
    table = history.assign(K=settings.K[0], m=len(setup.val))
    table["seed"] = settings.seed * setup.replicas + table["replica"]
    rows: Any = table[["K", "m", "seed", "step", "val_loss", "test_loss"]].to_dict("records")
    return _Milestone(settings.T, [], rows)
