"""What the runs on an image task share: their setup, and the scores of a network."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from .._engine import Leaves, Setup, in_double, prepare
from ._networks import Batch
from ._settings import Settings, inner_of
from ._tasks import TASKS, Task

LOSS, ERROR = 0, 1  # the last axis of `scores_of`


def setup_of(settings: Settings, task: Task, val: Batch) -> Setup:
    sets = {"train": task.train, "val": val}
    return prepare(task.problem, sets, inner_of(settings), settings.seed)


def is_recorded(settings: Settings, step: int) -> bool:
    # The first few steps are for logarithmic axes.
    return step % settings.record_every == 0 or step in (1, 2, 5, 10, settings.T)


def joined(*sets: Batch) -> Batch:
    """Several sets of (images, labels) as one."""
    return tuple(torch.cat(members) for members in zip(*sets, strict=True))


def lane_of(leaves: Leaves, index: int) -> Leaves:
    return [leaf[index] for leaf in leaves]


def scores_of(settings: Settings, lam: Leaves, thetas: list[Leaves], examples: Batch) -> Tensor:
    """For each θ and image, the loss and whether the prediction is wrong: (thetas, images, 2)."""
    outputs = TASKS[settings.task].outputs
    assert outputs is not None
    images, labels = examples
    logits = torch.stack(outputs(lam, thetas, images)).transpose(1, 2)
    losses = cross_entropy(logits, labels.expand(len(thetas), -1), reduction="none")
    wrong = logits.argmax(1) != labels
    return in_double(torch.stack([losses, wrong], dim=-1))
