"""CV on an image task, one group of candidates at a time."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .._basics import SPLITS, generator, new_records
from .._engine import Diverged, candidates_of
from ..algorithms import trained_to_each
from ._image_scores import ERROR, LOSS, is_recorded, joined, lane_of, scores_of, setup_of
from ._progress import Milestone, Progress, Row
from ._settings import Settings
from ._tasks import TASKS, Task

_MEASURES = ("val_loss", "test_loss", "val_error", "test_error")


def _validation_draws(settings: Settings, labels: NDArray[np.int64], m: int) -> Tensor:
    """Each row is m of the held-out images; the rest are its test set. Row 0 is the task's own."""
    rng = generator(settings.seed, SPLITS)
    draws = np.tile(np.arange(len(labels)), (settings.draws, 1))
    groups = labels if TASKS[settings.task].stratified else np.zeros_like(labels)
    for group in np.unique(groups):
        draws[1:, groups == group] = rng.permuted(draws[1:, groups == group], axis=1)
    return torch.from_numpy(draws[:, :m].copy())


def cv_milestones(settings: Settings, task: Task, so_far: Progress) -> Iterator[Milestone]:
    """`cv` for every K, m and validation draw at once: only the choice depends on the last two."""
    setup = setup_of(settings, task, task.val)
    examples = joined(task.val, task.test)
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
            at_each_K = [lane_of(theta, lane) for theta in thetas]
            scores = scores_of(settings, lane_of(lam, lane), at_each_K, examples)
            _keep_if_better(best, scores, draws, sizes)
            if is_recorded(settings, step):
                rows += _cv_rows(settings, step, sizes.tolist(), best)
        yield Milestone(steps[-1], [best.numpy().copy()], rows)
    if not best.isfinite().all():
        raise Diverged(
            f"all {settings.T} candidates gave a non-finite validation loss: lower inner_lr"
        )


def _keep_if_better(best: Tensor, scores: Tensor, draws: Tensor, sizes: Tensor) -> None:
    """Put one candidate's measures in ``best``, of shape (K, draw, m, measure), where it wins."""
    losses = scores[..., LOSS].contiguous()
    val_losses = losses[:, draws].cumsum(2)[:, :, sizes - 1] / sizes
    better, _ = new_records(val_losses.numpy(), best[..., 0].numpy())

    # Only where a record falls are the other three measures needed.
    which_K, which_draw, which_m = map(torch.from_numpy, better.nonzero())
    val_sums = scores[which_K[:, None], draws[which_draw]].cumsum(1)
    test_size = scores.shape[1] - draws.shape[1]
    test = (scores.sum(1)[which_K] - val_sums[:, -1]) / test_size
    m = sizes[which_m]
    val_loss = val_losses[which_K, which_draw, which_m]
    val_error = val_sums[torch.arange(len(m)), m - 1, ERROR] / m
    measures = [val_loss, test[:, LOSS], val_error, test[:, ERROR]]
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
