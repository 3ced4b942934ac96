"""One trial call of each loss, to learn how a run must call it.

It finds the generators that a loss draws from, the buffers among θ, and layers that occur twice.
"""

import pickle
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch

from .._basics import CHECKS
from .data import Data
from .lanes import OverLanes
from .modules import buffers_frozen, buffers_restored, shared_layers_noted
from .sandbox import TorchState, numpy_and_python_seeded, numpy_and_python_states
from .setup import Setup
from .tree import Leaves, flatten


class Trial(NamedTuple):
    """A loss, with a set that a run gives it."""

    name: str
    loss: OverLanes
    data_name: str
    data: Data
    batch_size: int
    tracks_lam: bool
    tracks_theta: bool

    def arguments(self, setup: Setup, lane: int = 0) -> tuple[Leaves, Leaves, Data]:
        """Copies of one replica's λ, θ and first batch, with no lane axis."""
        lam = [x[lane].detach().clone().requires_grad_(self.tracks_lam) for x in setup.lam0]
        theta = [x[lane].detach().clone().requires_grad_(self.tracks_theta) for x in setup.theta0]
        members = [x[lane] if self.data.per_lane else x for x in self.data.tensors]
        return lam, theta, Data(tuple(x[: self.batch_size].detach().clone() for x in members))

    @contextmanager
    def harmless(self, setup: Setup) -> Iterator[None]:
        """For calling the loss as a run would, and leaving the caller's model as it was."""
        needs_graph = self.tracks_lam or self.tracks_theta
        try:
            with torch.set_grad_enabled(needs_graph), setup.sandbox.at(CHECKS, 0):
                with buffers_restored():
                    yield
        except Exception as error:
            shapes = [f"{(self.batch_size, *x.shape)} {x.dtype}" for x in self.data.example()]
            given = f"a batch of {self.data_name}, the tuple ({', '.join(shapes)})"
            if isinstance(error, RuntimeError) and re.search("dtype|scalar type", str(error)):
                raise ValueError(
                    f"{self.name} was given {given}, and met mismatched dtypes ({error}): convert "
                    "features, and any tensor that the loss holds, to theta0's float type, and "
                    "class labels to int64"
                ) from error
            error.add_note(f"{self.name} was given {given}")
            raise


def trials(setup: Setup) -> dict[str, Trial]:
    """The trial of ``"train"``, and of ``"val"`` and ``"test"`` if the run has them."""
    tracks = setup.order > 0
    train = Trial(
        "inner_loss", setup.inner_loss, "train", setup.train, setup.batch_size, tracks, True
    )
    found = {"train": train}
    for name, data in [("val", setup.val), ("test", setup.test)]:
        if isinstance(data, OverLanes):
            one_example = Data((torch.zeros(1),))
            found[name] = Trial(name, data, "one example", one_example, 1, False, False)
        elif data is not None and data is not setup.train:
            found[name] = Trial(
                "outer_loss", setup.outer_loss, name, data, len(data), tracks, tracks
            )
    return found


def survey(setup: Setup) -> None:
    """Make each trial, and note in ``setup`` what it shows."""
    # A buffer that asks for a gradient is to be trained. Any other is a constant.
    asks = [getattr(x, "requires_grad", False) for x in flatten(setup.Theta.template)]
    for trial in trials(setup).values():
        lam, theta, batch = trial.arguments(setup)
        possible_buffers = {id(x): i for i, x in enumerate(theta) if not asks[i]}
        with (
            trial.harmless(setup),
            _randomness_noted(trial.loss, setup.device),
            buffers_frozen(possible_buffers, setup.Theta.frozen),
            shared_layers_noted(setup.sandbox.shared_layers),
        ):
            trial.loss.single(lam, theta, batch)


@contextmanager
def _randomness_noted(loss: OverLanes, device: torch.device) -> Iterator[None]:
    """Tell ``loss`` from which global generators its function draws."""
    with numpy_and_python_seeded(0):
        torch_before = TorchState(device)
        others_before = pickle.dumps(numpy_and_python_states())
        yield
        loss.draws_outside_torch |= pickle.dumps(numpy_and_python_states()) != others_before
        loss.is_random |= loss.draws_outside_torch or torch_before.has_changed()
