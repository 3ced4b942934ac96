"""Training and validation examples as one pool: to train on, or to split afresh."""

from dataclasses import replace

import torch

from .._basics import FRESH_SPLITS, generator
from .data import Data, shuffled_rows
from .setup import Setup, fast_unroll_for


def pooled(setup: Setup) -> Data:
    """The training and the validation examples as one set, if they can stand for each other."""
    train, val = setup.train, setup.val
    in_train = [(tuple(x.shape), x.dtype) for x in train.example()]
    in_val = [(tuple(x.shape), x.dtype) for x in val.example()]
    if in_train != in_val:
        raise ValueError(
            f"resplit and refit mix train and val, but an example of train is {in_train} and one "
            f"of val is {in_val}. Give both the same members; or if they differ in kind, as when "
            "only train has weights or noisy labels, keep the split fixed"
        )
    if train.per_lane or val.per_lane:
        train, val = _per_lane(train, setup.replicas), _per_lane(val, setup.replicas)
    pairs = zip(train.tensors, val.tensors, strict=True)
    return Data(tuple(torch.cat(pair, train.example_axis) for pair in pairs), train.per_lane)


def _per_lane(data: Data, lanes: int) -> Data:
    if data.per_lane:
        return data
    return Data(tuple(x.expand(lanes, *x.shape) for x in data.tensors), per_lane=True)


def split_afresh(setup: Setup, pool: Data, t: int) -> Setup:
    """``setup`` with the split of outer step ``t``. The two sets keep their sizes."""
    n = len(setup.train)
    rng = generator(setup.seed, FRESH_SPLITS, t)
    order = shuffled_rows(rng, len(pool), setup.replicas, first=len(pool))
    train = pool.take(order[:, :n], setup.replicas)
    val = pool.take(order[:, n:], setup.replicas)
    setup = replace(setup, train=train, val=val)
    return replace(setup, fast_unroll=fast_unroll_for(setup))


def trained_on_both(setup: Setup) -> Setup:
    """``setup`` with the validation examples added to the training set."""
    setup = replace(setup, train=pooled(setup))
    return replace(setup, fast_unroll=fast_unroll_for(setup))
