"""The runs behind each figure, as data."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ._settings import Settings

FIGURES = ("g2", "g4", "g1-ud", "g1-cv", "g3", "decay")  # the appendix, in the order that it is run


def _even_in_root(least: int, most: int, count: int) -> tuple[int, ...]:
    """Validation sizes that are evenly spaced in 1/√m."""
    sizes = np.linspace(least**-0.5, most**-0.5, count) ** -2
    return tuple(int(m + 0.5) for m in sizes.round(6))  # one is 62.5: it rounds up on every machine


_FL = {"task": "fl", "inner_lr": 0.1, "outer_lr": 0.1, "batch_size": 50}
_DR = {"task": "dr", "inner_lr": 0.3, "outer_lr": 10, "batch_size": 100}
_TOY = {"task": "toy", "inner_lr": 0.1, "outer_lr": 0.01, "batch_size": 1, "K": (16,)}
# (ν, μ)
_DECAYS = [(0, 0), (0, 0.01), (0, 0.1), (0.01, 0), (0.1, 0), (0.01, 0.01), (0.03, 0), (0, 0.001)]
# Each method's rates go on until the best is not the largest.
_OUTER_RATES = (10, 60, 300, 1500, 7500)
_METHODS: list[tuple[dict[str, Any], tuple[int, ...]]] = [
    ({}, _OUTER_RATES),
    ({"method": "truncated", "method_steps": 20}, (*_OUTER_RATES, 37_500)),
    ({"warm_start": True, "K": (2,)}, _OUTER_RATES),
]
# What "decay" and "g1-ud" do not hold already. DR's μ is the middle of the authors' grid.
_REMEDIES: dict[str, list[dict[str, Any]]] = {
    "fl": [{"resplit": True}, {"held_out": 0.5}, {"resplit": True, "held_out": 0.5}],
    "dr": [{"held_out": 0.5}, {"outer_decay": 3e-5}],
}
# No tuning. Each has a twin with held-out points, which choose its length.
_BASELINES: list[tuple[str, bool]] = [("fl", False), ("dr", False), ("dr", True)]  # task, val_only

# For each profile: the three tasks, then what G.2, G.3 and the other figures change in them.
_PROFILES: dict[str, dict[str, dict[str, Any]]] = {
    "paper": {
        "fl": _FL | {"T": 10_000, "K": (1, 4, 16, 64, 128, 256), "seeds": 4},
        "dr": _DR | {"T": 5000, "K": (64, 128, 256, 512), "seeds": 5},
        "toy": _TOY | {"T": 1000, "task_args": {"replicas": 1000}},
        "g2": {"T": 1000, "K": (64,), "m": _even_in_root(10, 1000, 10)},
        "g3": {"inner_lr": 0.1, "K": (64, 256, 1024)},
        "decay": {"T": 2000, "K": (256,)},
        "methods": {"T": 1000, "K": (128,), "seeds": 3},
        "fl remedies": {"T": 1000, "K": (256,), "record_every": 10},  # the rows of "decay"
        "dr remedies": {"T": 3500, "K": (512,), "record_every": 25},  # and of "g1-ud"
        "fl baselines": {"T": 2000, "record_every": 20},
        "dr baselines": {"T": 1000, "record_every": 10},
    },
    "quick": {
        "fl": _FL
        | {"T": 100, "K": (1, 4, 16, 64)}
        | {"task_args": {"dataset": "mnist", "test_per_class": 50, "features": 64, "hidden": 32}},
        "dr": _DR
        | {"T": 100, "K": (8, 16, 32)}
        | {"task_args": {"n_train": 400, "n_val": 50, "n_test": 500, "hidden": 32}},
        "toy": _TOY | {"T": 200, "task_args": {"replicas": 100}},
        "g2": {"K": (16,), "m": _even_in_root(10, 500, 6)},
        "g3": {"inner_lr": 0.1, "K": (8, 32, 96)},
        "decay": {"T": 50, "K": (64,)},
        "methods": {"T": 30, "K": (32,)},
        "fl remedies": {"T": 30, "K": (16,)},
        "dr remedies": {"T": 30, "K": (16,)},
        "fl baselines": {"T": 100},
        "dr baselines": {"T": 100},
    },
}


def _families(figure: str, sizes: dict[str, dict[str, Any]]) -> list[dict[str, Any]]:
    """The settings of a figure's runs, each to be done with several seeds."""
    fl, dr = sizes["fl"], sizes["dr"]
    ud, cv = {"algorithm": "ud"}, {"algorithm": "cv"}
    sgd = {"algorithm": "sgd", "K": (1,), "outer_lr": 0}
    pool = {"task_args": dr.get("task_args", {}) | {"n_val": max(sizes["g2"]["m"])}}
    decays = [{"inner_decay": nu, "outer_decay": mu} for nu, mu in _DECAYS]
    return {
        "g1-ud": [task | ud | {"K": (K,)} for task in (fl, dr) for K in task["K"]],
        "g1-cv": [fl | cv, dr | cv],
        "g2": [dr | cv | sizes["g2"] | pool],
        "g3": [dr | ud | sizes["g3"] | {"K": (K,)} for K in sizes["g3"]["K"]],
        "g4": [sizes["toy"] | ud, sizes["toy"] | cv],
        "decay": [fl | ud | sizes["decay"] | decay for decay in decays],
        "methods": [
            dr | ud | sizes["methods"] | how | {"outer_lr": lr}
            for how, rates in _METHODS
            for lr in rates
        ],
        "remedies": [
            sizes[task] | ud | sizes[f"{task} remedies"] | remedy
            for task, remedies in _REMEDIES.items()
            for remedy in remedies
        ],
        "baselines": [
            sizes[task] | sgd | sizes[f"{task} baselines"] | {"val_only": alone, "held_out": share}
            for task, alone in _BASELINES
            for share in (0, 0.5)
        ],
    }[figure]


def grid(figure: str, profile: str, seeds: Iterable[int] | None = None) -> list[Settings]:
    """The runs of one figure.

    Args:
        figure: ``g1-ud``, ``g1-cv``, ``g2``, ``g3``, ``g4``, ``decay``, ``methods``,
            ``remedies`` or ``baselines``.
        profile: ``"paper"`` for the full size, or ``"quick"`` for a small one on MNIST alone.
        seeds: By default the paper's 4 (feature learning) or 5 (data reweighting), 3 for
            ``methods``, and one for ``quick``. One seed of ``g4`` is a block of 1,000
            replicas (``quick``: 100).

    Example:
        >>> [(each.task, each.T) for each in grid("g1-cv", "paper", seeds=[0])]
        [('fl', 10000), ('dr', 5000)]
    """
    known = [*sorted(FIGURES), "methods", "remedies", "baselines"]
    if figure not in known:
        raise ValueError(f"unknown figure {figure!r}: choose from {', '.join(known)}")
    if profile not in _PROFILES:
        raise ValueError(f"unknown profile {profile!r}: choose from {', '.join(_PROFILES)}")
    seeds = None if seeds is None else list(dict.fromkeys(seeds))
    runs = []
    for family in _families(figure, _PROFILES[profile]):
        usual_seeds = range(family.pop("seeds", 1))
        points = 20 if "replicas" in family.get("task_args", {}) else 200  # a curve for each
        family |= {"figure": figure, "profile": profile}
        family.setdefault("record_every", max(1, family["T"] // points))
        for seed in usual_seeds if seeds is None else seeds:
            runs.append(Settings(seed=seed, **family))
    return runs
