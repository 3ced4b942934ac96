"""UD on an image task, and plain training with no tuning, one outer step at a time."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from .._basics import TASK, generator
from .._engine import Diverged, Leaves, flatten
from ..algorithms import method_of, ud_states
from ._image_scores import ERROR, LOSS, is_recorded, joined, lane_of, scores_of, setup_of
from ._networks import Batch
from ._progress import Milestone, Progress, Row
from ._settings import Settings, method_for, outer_of
from ._tasks import Task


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


def ud_milestones(settings: Settings, task: Task, so_far: Progress) -> Iterator[Milestone]:
    scored_sets = validation_parts(settings, task) | {"test": task.test}
    setup = setup_of(settings, task, scored_sets["val"])

    # A checkpoint has the leaves of λ and then, for a warm start, those of θ.
    stored = [torch.tensor(array, device=setup.device)[None] for array in so_far.arrays]
    lam = stored[: len(setup.lam0)] or setup.lam0
    warm_theta = stored[len(setup.lam0) :]  # where this step's inner run starts, if not at θ_0
    states = ud_states(
        replace(setup, lam0=lam, theta0=warm_theta or setup.theta0),
        outer_of(settings),
        method_of(method_for(settings)),
        warm_start=settings.warm_start,
        resplit=settings.resplit,
        done=so_far.step,
    )
    for state in states:
        # A resumed run repeats one step.
        already_recorded = bool(stored) and state.step == so_far.step
        if not already_recorded:
            rows = []
            if is_recorded(settings, state.step):
                sets = scored_sets | {"val": state.val.tensors}
                model = lane_of(state.lam, 0), lane_of(state.theta, 0)
                rows.append(_row(settings, state.step, *model, sets))
            arrays = [leaf.cpu().numpy() for leaf in lane_of(state.lam + warm_theta, 0)]
            yield Milestone(state.step, arrays, rows)
        if settings.warm_start:
            warm_theta = state.theta


def _row(settings: Settings, step: int, lam: Leaves, theta: Leaves, sets: dict[str, Batch]) -> Row:
    """The mean loss and error of each set."""
    examples = joined(*sets.values())
    [scores] = scores_of(settings, lam, [theta], examples)
    sizes = {name: len(labels) for name, (_, labels) in sets.items()}
    parts = scores.split_with_sizes(list(sizes.values()))
    means = {name: part.mean(0).tolist() for name, part in zip(sizes, parts, strict=True)}
    row: Row = {"K": settings.K[0], "m": sizes["val"], "seed": settings.seed, "step": step}
    row |= {f"{name}_loss": mean[LOSS] for name, mean in means.items()}
    row |= {f"{name}_error": mean[ERROR] for name, mean in means.items()}
    return row


def sgd_milestones(settings: Settings, task: Task, so_far: Progress) -> Iterator[Milestone]:
    """Plain training on the outer loss. A λ that this loss reads is one more layer."""
    scored_sets = validation_parts(settings, task) | {"test": task.test}
    images, labels = scored_sets["val"]
    if not settings.val_only:
        images, labels = joined(task.train[:2], scored_sets["val"])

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
        if is_recorded(settings, step):
            with torch.no_grad():
                rows.append(_row(settings, step, lam, theta, scored_sets))
        yield Milestone(step, [leaf.detach().cpu().numpy() for leaf in leaves], rows)
