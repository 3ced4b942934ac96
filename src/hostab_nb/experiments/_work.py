"""The unit of work: advance one run for a while. Plain data in, plain data out, no files."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import cross_entropy

from .._basics import SPLITS, best_so_far, generator
from .._engine import Diverged, Leaves, Setup, candidates_of, in_double, prepare
from ..algorithms import Tuner, method_of, record, trained_to_each, ud_states
from ..problem import SGD
from ._settings import Settings, method_for, task_of
from ._tasks import TASKS, Task

Row = dict[str, float]
Arrays = list[NDArray[Any]]
_MEASURES = ("val_loss", "test_loss", "val_error", "test_error")
_ONE_AT_A_TIME = threading.Lock()  # torch's settings are global, and a Dask worker has threads


@dataclass(frozen=True)
class Progress:
    """How far a run has come. Randomness depends on the step alone, so this is all it takes."""

    step: int = 0
    arrays: Arrays = field(default_factory=list)  # UD: λ, and a warm θ_0. CV: the best scores.
    rows: list[Row] = field(default_factory=list)
    cpu_seconds: float = 0.0
    status: str = "running"  # or "finished", or "diverged"
    message: str = ""
    slice_seconds: float = 0.0  # on the clock, for the last slice. It is not stored.


def advance(settings: Settings, progress: Progress, device: str, seconds: float) -> Progress:
    """Continue a run for at least one step, until it ends or ``seconds`` have passed."""
    with _ONE_AT_A_TIME, _same_arithmetic():
        begun, start = time.monotonic(), time.thread_time()
        steps = _STEPS[settings.algorithm] if TASKS[settings.task].outputs else _replicas
        task, rows = task_of(settings).to(device), list(progress.rows)
        try:
            for step, arrays, new_rows in steps(settings, task, progress):
                progress = replace(progress, step=step, arrays=arrays)
                rows += new_rows
                if 0 < step < settings.T and time.monotonic() > begun + seconds:
                    break
            else:
                progress = replace(progress, status="finished")
        except Diverged as error:
            progress = replace(progress, status="diverged", message=str(error))
        spent = progress.cpu_seconds + time.thread_time() - start
        return replace(
            progress, rows=rows, cpu_seconds=spent, slice_seconds=time.monotonic() - begun
        )


@contextmanager
def _same_arithmetic() -> Iterator[None]:
    """One thread and no denormals: the fastest setting, and the same numbers in every process."""
    threads = torch.get_num_threads()
    flushing = not (torch.tensor(1e-40, dtype=torch.float32) * 2).item()  # torch has no getter
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
        torch.set_flush_denormal(flushing)


def _optimisers(s: Settings) -> tuple[SGD, SGD]:
    inner = SGD(s.K[-1], s.inner_lr, s.inner_decay, s.batch_size)
    return inner, SGD(s.T, s.outer_lr, s.outer_decay, s.batch_size)


def _setup(s: Settings, task: Task) -> Setup:
    return prepare(task.problem, {"train": task.train, "val": task.val}, _optimisers(s)[0], s.seed)


def _is_recorded(s: Settings, step: int) -> bool:
    # The first few steps are for logarithmic axes.
    return step % s.record_every == 0 or step in (1, 2, 5, 10, s.T)


def _held_out(task: Task) -> tuple[Tensor, Tensor]:
    """The validation images, then the test images."""
    return torch.cat([task.val[0], task.test[0]]), torch.cat([task.val[1], task.test[1]])


def _scores(s: Settings, lam: Leaves, thetas: list[Leaves], x: Tensor, y: Tensor) -> Tensor:
    """For each θ and image, the loss and whether the prediction is wrong: (thetas, images, 2)."""
    logits = TASKS[s.task].outputs
    assert logits is not None
    outputs = torch.stack(logits(lam, thetas, x)).transpose(1, 2)
    losses = cross_entropy(outputs, y.expand(len(thetas), -1), reduction="none")
    return in_double(torch.stack([losses, outputs.argmax(1) != y], dim=-1))


def _ud(s: Settings, task: Task, so_far: Progress) -> Iterator[tuple[int, Arrays, list[Row]]]:
    setup, how = _setup(s, task), (_optimisers(s)[1], method_of(method_for(s)), s.warm_start)
    stored, n = [torch.tensor(x, device=setup.device)[None] for x in so_far.arrays], len(setup.lam0)
    start, warm, held_out, m = stored[:n], stored[n:], _held_out(task), len(setup.val)
    setup = replace(setup, theta0=warm or setup.theta0)
    for state in ud_states(setup, *how, start or setup.lam0, so_far.step):
        lam, rows = [x[0] for x in state.lam], []
        if _is_recorded(s, state.step) and not (start and state.step == so_far.step):
            [scores] = _scores(s, lam, [[x[0] for x in state.theta]], *held_out)
            means = torch.stack([scores[:m].mean(0), scores[m:].mean(0)], dim=1).flatten()
            row = {"K": s.K[0], "m": m, "seed": s.seed, "step": state.step}
            rows = [row | dict(zip(_MEASURES, means.tolist(), strict=True))]
        if not start or state.step > so_far.step:
            yield state.step, [x[0].cpu().numpy() for x in state.lam + warm], rows
        warm = state.theta if s.warm_start else []


def _validation_draws(s: Settings, labels: NDArray[np.int64], m: int) -> Tensor:
    """Each row is m of the held-out images; the rest are its test set. Row 0 is the task's own."""
    rng = generator(s.seed, SPLITS)
    draws = np.tile(np.arange(len(labels)), (s.draws, 1))
    groups = labels if TASKS[s.task].stratified else np.zeros_like(labels)
    for group in np.unique(groups):
        draws[1:, groups == group] = rng.permuted(draws[1:, groups == group], axis=1)
    return torch.from_numpy(draws[:, :m].copy())


def _cv(s: Settings, task: Task, so_far: Progress) -> Iterator[tuple[int, Arrays, list[Row]]]:
    """`cv` for every K, m and validation draw at once: only the choice depends on the last two."""
    setup, (x, y) = _setup(s, task), _held_out(task)
    draws = _validation_draws(s, y.cpu().numpy(), len(setup.val))
    ms = torch.tensor(s.m or [len(setup.val)])
    best = torch.full((len(s.K), s.draws, len(ms), 4), torch.inf, dtype=torch.float64)
    best = torch.tensor(so_far.arrays[0]) if so_far.arrays else best
    for group, lam in candidates_of(setup, s.T).in_groups(setup, so_far.step):
        thetas, rows = trained_to_each(setup, lam, group, s.K), list[Row]()
        for i, t in enumerate(group):
            at_each_K = [[leaf[i] for leaf in theta] for theta in thetas]
            scores = _scores(s, [leaf[i] for leaf in lam], at_each_K, x, y)
            losses = scores[..., 0].contiguous()
            # Only the draws whose record falls need the other three measures.
            val = losses[:, draws].cumsum(2)[:, :, ms - 1] / ms
            better, _ = best_so_far(val.numpy(), best[..., 0].numpy())
            k, d, j = map(torch.from_numpy, better.nonzero())
            sums = scores[k[:, None], draws[d]].cumsum(1)
            test = (scores.sum(1)[k] - sums[:, -1]) / len(task.test[1])
            error = sums[torch.arange(len(j)), ms[j] - 1, 1] / ms[j]
            best[k, d, j] = torch.stack([val[k, d, j], test[:, 0], error, test[:, 1]], dim=1)
            if _is_recorded(s, t):
                rows += _cv_rows(s, t, ms.tolist(), best.where(best.isfinite(), torch.nan))
        yield group[-1], [best.numpy().copy()], rows
    if not best.isfinite().all():
        raise Diverged(f"all {s.T} candidates gave a non-finite validation loss: lower inner_lr")


def _cv_rows(s: Settings, t: int, ms: list[int], best: Tensor) -> Iterator[Row]:
    for K, at_K in zip(s.K, best, strict=True):
        for m, draws in zip(ms, at_K.unbind(1), strict=True):
            gaps = draws[:, 1] - draws[:, 0]
            yield {
                **{"K": K, "m": m, "seed": s.seed, "step": t},
                **dict(zip(_MEASURES, draws[0].tolist(), strict=True)),
                "mean_val_loss": draws[:, 0].mean().item(),
                "mean_gap": gaps.mean().item(),
                "gap_sd": gaps.std(correction=0).item(),
            }


def _replicas(s: Settings, task: Task, so_far: Progress) -> Iterator[tuple[int, Arrays, list[Row]]]:
    """All replicas in one call, which takes seconds. Each is stored as a seed of its own."""
    inner, outer = _optimisers(s)
    replicas = s.task_args.get("replicas") or 1
    sets, by_cv = {"train": task.train, "val": task.val, "test": task.test}, s.algorithm == "cv"
    setup = prepare(task.problem, sets, inner, s.seed, replicas)
    tuner = Tuner(None if by_cv else outer, s.T if by_cv else None, method_for(s), s.warm_start)
    run = record(setup, *tuner.states(setup), s.record_every, label="")  # the driver has a bar
    table = run.history.assign(K=s.K[0], m=s.task_args.get("n_val", 2))
    table["seed"] = s.seed * replicas + table["replica"]
    rows: Any = table[["K", "m", "seed", "step", "val_loss", "test_loss"]].to_dict("records")
    yield s.T, [], rows
    if lost := replicas - table["seed"].nunique():
        raise Diverged(f"{lost} of {replicas} replicas diverged, and have no rows")


_STEPS = {"ud": _ud, "cv": _cv}
