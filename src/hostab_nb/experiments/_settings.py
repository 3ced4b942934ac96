"""What one stored run is."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import Field, dataclass, field, fields
from functools import partial
from typing import Any

import numpy as np

from .._basics import MOST_STEPS, rate, whole_number
from ..algorithms import Implicit, Method, Truncated
from ..problem import SGD
from ._tasks import TASKS, Task

_METHODS: dict[str, Callable[[int], Method] | None] = {
    "unrolled": None,
    "truncated": Truncated,
    "implicit": partial(Implicit, exact=False),  # no task here trains to a strict minimum
}
_CHOICES = {"task": TASKS, "algorithm": ("ud", "cv", "sgd"), "method": _METHODS}
_HASH_LENGTH = 12


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Everything that decides the numbers of one stored run.

    Attributes:
        figure: The figure that the run belongs to, which names its folder.
        task: ``"fl"``, ``"dr"`` or ``"toy"``.
        algorithm: ``"ud"``, ``"cv"``, or on an image task ``"sgd"``, the baseline that tunes
            nothing. It trains every layer on both sets for T steps at the inner rate, each on
            a batch that is drawn afresh, and takes ``K=1`` and ``outer_lr=0``.
        K: The inner steps. CV on an image task takes several, since a longer inner run contains
            the shorter ones.
        T: Outer steps, or candidates.
        inner_lr: The inner rate η.
        outer_lr: UD's constant outer rate.
        batch_size: On both levels, in shuffled epochs.
        inner_decay: The inner weight decay ν.
        outer_decay: The outer weight decay μ.
        m: For CV on an image task, the validation sizes to score; by default the task's own.
        draws: For the same, how many validation sets to draw from the held-out images.
        seed: Of the task and of the algorithm.
        task_args: Further arguments of the task's function, such as its sizes.
        record_every: The spacing of the stored rows.
        profile: A label. One folder holds runs of one profile.
        method: UD's hypergradient: ``"unrolled"``, ``"truncated"`` or ``"implicit"``. The last is
            the approximation, ``Implicit(method_steps, exact=False)``.
        method_steps: The ``steps`` of either of the last two.
        warm_start: As in :func:`~hostab_nb.ud`.
        held_out: On an image task, the share of the validation set that UD or SGD never sees.
            The seed picks that part, and the columns ``held_loss`` and ``held_error`` score it.
        resplit: As in :func:`~hostab_nb.ud`, for feature learning. Any held-out part stays out.
        val_only: Whether ``"sgd"`` trains on the validation set alone.
    """

    # A new setting is one line. Its default must do what runs did without it, and never change:
    # files that lack a setting are read with its default, and names leave defaults out.
    # The type and the metadata say how a value is checked.
    figure: str
    task: str
    algorithm: str
    K: tuple[int, ...]
    T: int = field(metadata={"least": 1, "most": MOST_STEPS})
    inner_lr: float
    outer_lr: float
    batch_size: int = field(metadata={"least": 1})
    inner_decay: float = 0.0
    outer_decay: float = 0.0
    m: tuple[int, ...] = ()
    draws: int = field(default=1000, metadata={"least": 1, "most": MOST_STEPS})
    seed: int = 0
    task_args: Mapping[str, Any] = field(default_factory=dict)
    record_every: int = field(default=1, metadata={"least": 1})
    profile: str = "custom"
    method: str = field(default="unrolled", metadata={"of": ["ud"]})
    method_steps: int = 0
    warm_start: bool = field(default=False, metadata={"of": ["ud"]})
    held_out: float = field(default=0.0, metadata={"of": ["ud", "sgd"], "images_only": True})
    resplit: bool = field(default=False, metadata={"of": ["ud"], "images_only": True})
    val_only: bool = field(default=False, metadata={"of": ["sgd"]})

    def __post_init__(self) -> None:
        for setting in fields(self):
            value = _plain(setting, getattr(self, setting.name))
            object.__setattr__(self, setting.name, value)
        if not re.fullmatch(r"\w[\w-]*", self.figure):
            raise ValueError(f"figure must be letters, digits and hyphens, not {self.figure!r}")
        if self.held_out >= 1:
            raise ValueError(f"held_out is a share, and must be below 1, not {self.held_out}")
        _check_combination(self)

    @property
    def name(self) -> str:
        """The run's files within a results folder, without their endings.

        It has the main settings in words, then a hash of all of them but the seed, then the seed.
        A run that a folder holds already keeps the name that it has there.
        """
        return f"{_in_words(self)}-{_hash(self)}-seed{self.seed}"


def _plain(setting: Field[Any], value: Any) -> Any:
    """The value of one setting, checked, and in a type that JSON can store."""
    name, limits = setting.name, setting.metadata
    if name in _CHOICES and value not in _CHOICES[name]:
        raise ValueError(f"{name} must be one of {', '.join(_CHOICES[name])}, not {value!r}")
    if setting.type is bool:
        if value not in (True, False):
            raise TypeError(f"{name} must be True or False, not {value!r}")
        return bool(value)
    if setting.type is int:
        return whole_number(name, value, limits.get("least", 0), limits.get("most", np.inf))
    if setting.type is float:
        return rate(name, value)
    if setting.type == tuple[int, ...]:
        sizes = {whole_number(name, x, 1, MOST_STEPS) for x in np.atleast_1d(value).tolist()}
        return tuple(sorted(sizes))
    if name == "task_args":
        for key, argument in value.items():
            if np.size(argument) != 1:
                raise ValueError(f"task_args[{key!r}] must be one value, not {argument!r}")
        return {key: np.asarray(argument).item() for key, argument in value.items()}
    return value


def _check_combination(settings: Settings) -> None:
    on_images = TASKS[settings.task].outputs is not None
    takes_several = settings.algorithm == "cv" and on_images
    has_several = len(settings.K) > 1 or settings.m
    if not settings.K or (has_several and not takes_several):
        raise ValueError("a run takes one K and no m; only CV on an image task takes several")
    for setting in fields(settings):
        if getattr(settings, setting.name) == setting.default:
            continue
        owners = setting.metadata.get("of", [settings.algorithm])
        if settings.algorithm not in owners:
            names = " and ".join(owner.upper() for owner in owners)
            raise ValueError(
                f"{setting.name} belongs to {names}, not to {settings.algorithm.upper()}"
            )
        if setting.metadata.get("images_only") and not on_images:
            raise ValueError(f"{setting.name} belongs to the image tasks, fl and dr")
    has_two_levels = settings.K != (1,) or settings.outer_lr or settings.outer_decay
    if settings.algorithm == "sgd" and (has_two_levels or not on_images):
        raise ValueError(
            "sgd trains an image task on one level: give K=1, outer_lr=0, no outer_decay"
        )
    if settings.resplit and settings.task == "dr":
        raise ValueError("resplit does not apply to dr, whose λ belongs to the training images")
    method_for(settings)  # which checks method_steps


def _in_words(settings: Settings) -> str:
    words = [settings.task, settings.algorithm, f"K{settings.K[-1]}"]
    if settings.inner_decay:
        words.append(f"nu{settings.inner_decay:g}")
    if settings.outer_decay:
        words.append(f"mu{settings.outer_decay:g}")
    if settings.method != "unrolled":
        words.append(f"{settings.method}{settings.method_steps}")
    if settings.warm_start:
        words.append("warm")
    return f"{settings.figure}/{'-'.join(words)}"


def _hash(settings: Settings) -> str:
    chosen = {
        setting.name: getattr(settings, setting.name)
        for setting in fields(settings)
        if setting.name != "seed" and getattr(settings, setting.name) != setting.default
    }
    chosen["task_args"] = {  # noise=0 and noise=0.0 are one run
        key: float(value) if isinstance(value, int) else value
        for key, value in settings.task_args.items()
    }
    text = json.dumps(chosen, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:_HASH_LENGTH]


def short_name(settings: Settings) -> str:
    """The run's name without the hash. Other runs can share it."""
    return f"{_in_words(settings)}-seed{settings.seed}"


def inner_of(settings: Settings) -> SGD:
    """The argument ``inner``, for the largest K."""
    return SGD(settings.K[-1], settings.inner_lr, settings.inner_decay, settings.batch_size)


def outer_of(settings: Settings) -> SGD:
    """The argument ``outer`` of `ud`."""
    return SGD(settings.T, settings.outer_lr, settings.outer_decay, settings.batch_size)


def method_for(settings: Settings) -> Method | None:
    """The argument ``method`` of `ud`."""
    make = _METHODS[settings.method]
    return make(settings.method_steps) if make else None


def task_of(settings: Settings) -> Task:
    """The run's problem and data."""
    return TASKS[settings.task].build(settings.seed, **settings.task_args)
