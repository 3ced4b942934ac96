"""The audit against exact risks. Run as a script, this file chooses the verdict's widening.

The rule: take the least factor, in steps of 0.25, at which the verdict is wrong in at most 10% of
the runs of every setting below. benchmarks/audit_optimism.py checks it on other problems.
"""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch

import hostab_nb as hs
from hostab_nb.auditing._intervals import VERDICT_WIDENING as WIDENING


def reweighting(m, runs, seed, flipped):
    """A weight for each of 20 training points, whose labels may be flipped; a squared loss."""
    rng, n, d = np.random.default_rng(seed), 20, 8
    w = torch.ones(d, dtype=torch.float64) / d**0.5

    def draw(size):
        x = torch.tensor(rng.normal(size=(runs, size, d)))
        return x, x @ w + torch.tensor(rng.normal(size=(runs, size))) / 2

    def squared(lam, theta, batch):
        return (batch[0] @ theta - batch[1]) ** 2

    def weighted(lam, theta, batch):
        return lam.sigmoid() * squared(lam, theta, batch)

    (x, y), val = draw(n), draw(m)
    y[:, :flipped] *= -1
    problem = hs.Problem(weighted, squared, 0 * w, w.new_zeros(n), lam_bounds=(-3, 3))
    return problem, (x, y), val, lambda lam, theta: (theta - w).square().sum() + 0.25, 10.0


def offsets(m, runs, seed, signal):
    """A bias for each of 12 inputs of a classifier, whose risk is a finite sum."""
    rng, d = np.random.default_rng(seed), 12
    p = (signal * torch.linspace(-1, 1, d, dtype=torch.float64)).sigmoid()

    def draw(size):
        x = torch.tensor(rng.integers(d, size=(runs, size)))
        return torch.eye(d).double()[x], (torch.tensor(rng.random((runs, size))) < p[x]).double()

    def logistic(lam, theta, batch):
        logit = batch[0] @ (lam + theta)
        return torch.nn.functional.softplus(logit) - batch[1] * logit

    def risk(lam, theta):
        return logistic(lam, theta, (torch.eye(d).double(), p)).mean()

    return hs.Problem(logistic, logistic, 0 * p, 0 * p, (-2, 2)), draw(30), draw(m), risk, 3.0


def trials(family, level, m, tuner, runs, seed, audited=True):
    """Each run's audit, beside the truth about the run that tunes on all m points."""
    problem, train, val, risk, lr = family(m, runs, seed, level)
    given = problem, hs.PerReplica(train), hs.PerReplica(val)
    inner = hs.SGD(5, lr=0.3)
    if tuner == "UD":
        tune, options = hs.ud, {"outer": hs.SGD(20, lr)}
    else:
        tune, options = hs.cv, {"candidates": 50}
    options |= {"inner": inner, "seed": seed, "record_every": 100}
    start = hs.ud(*given, inner=inner, outer=hs.SGD(0, 0), test=risk).history
    end = tune(*given, test=risk, **options).history.groupby("replica").last()
    reports = hs.audit(*given, **options) if audited else []
    found = pd.DataFrame([each.table.iloc[-1] for each in reports])
    gap = end.gap - start.gap  # the start's gap has mean 0, and carries much of the noise
    return found.reset_index().assign(gap=gap, truth=end.test_loss - start.test_loss)


def wrong(found, widening):
    decided = found.change.abs() > found.margin * widening / WIDENING
    return (decided & (found.change * found.truth < 0)).mean()


@pytest.mark.parametrize("tuner", ["UD", "CV"])
@pytest.mark.parametrize(("family", "level"), [(reweighting, 4), (offsets, 2.0)])
def test_optimism_tracks_the_gap_and_the_verdict_is_seldom_wrong(family, level, tuner):
    found = trials(family, level, m=20, tuner=tuner, runs=400, seed=1)
    # Each fold is a run on 16 points, scored on fresh ones: its optimism is unbiased for that gap.
    gap = trials(family, level, m=16, tuner=tuner, runs=1500, seed=2, audited=False).gap
    noise = 4 * np.hypot(gap.sem(), found.optimism.sem())
    assert abs(found.optimism.mean() - gap.mean()) <= noise <= 0.4 * gap.mean()
    assert wrong(found, WIDENING) <= 0.1
    assert (found.change.abs() > found.margin).any()


if __name__ == "__main__":
    families = [(reweighting, 0), (reweighting, 4), (offsets, 0.5), (offsets, 2.0)]
    factors, rows = np.arange(1, 2.1, 0.25), {}
    for (family, level), m, tuner in itertools.product(families, [10, 20, 50], ["UD", "CV"]):
        found = trials(family, level, m, tuner, runs=400, seed=1000 + len(rows))
        rows[family.__name__, level, m, tuner] = {
            "optimism/gap": found.optimism.mean() / found.gap.mean(),
            "stderr": found.gap.sem() / found.gap.mean(),
            "hurt": (found.truth > 0).mean(),
            "decided": (found.change.abs() > found.margin).mean(),
            "covered": ((found.change - found.truth).abs() <= found.margin).mean(),
        } | {factor: wrong(found, factor) for factor in factors}
    table = pd.DataFrame(rows).T
    print(table.round(3).to_string())
    print("widening:", next(factor for factor in factors if table[factor].max() <= 0.1))
