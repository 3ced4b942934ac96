"""The optimism and the verdict of hs.audit, against exact risks.

Run it with ``python benchmarks/audit_optimism.py``. These problems played no part in choosing the
verdict's margin. tests/auditing/README.md describes them, and has the results.
"""

import itertools

import numpy as np
import pandas as pd
import torch

import hostab_nb as hs

RUNS, N, M, K, T = 200, 30, 20, 10, 20


def ridge(w):
    """The problem, its data, a test set whose mean loss is the exact risk, and the two rates."""

    def squared(lam, theta, batch):
        return (theta @ batch[0].T - batch[1]) ** 2

    def penalised(lam, theta, batch):
        return squared(lam, theta, batch) + 0.1 * lam.exp() @ theta**2

    def draw(runs, size, seed):
        rng = np.random.default_rng(seed)
        x = torch.tensor(rng.normal(size=(runs, size, 20))).float()
        return x, x @ w + torch.tensor(rng.normal(size=(runs, size))).float() / 2

    axes = 20**0.5 * torch.eye(20).repeat(2, 1)
    exact = axes, axes @ w + torch.tensor([0.5, -0.5]).repeat_interleave(20)
    return hs.Problem(penalised, squared, 0 * w, 0 * w, lam_bounds=(-3, 3)), draw, exact, (0.1, 10)


def classification():
    cube = torch.tensor(list(itertools.product([-1.0, 1.0], repeat=8)))
    chance = cube[:, :3].sum(1).sigmoid()

    def logistic(lam, theta, batch):
        logit = theta @ batch[0].T
        return torch.nn.functional.softplus(logit) - batch[1] * logit

    def penalised(lam, theta, batch):
        return logistic(lam, theta, batch) + 0.01 * lam.exp() @ theta**2

    def draw(runs, size, seed):
        rng = np.random.default_rng(seed)
        corners = rng.integers(256, size=(runs, size))
        return cube[corners], (torch.tensor(rng.random(corners.shape)) < chance[corners]).float()

    zero = torch.zeros(8)
    problem = hs.Problem(penalised, logistic, zero, zero, lam_bounds=(-3, 3))
    return problem, draw, (cube, chance), (1, 30)


def audited(world, tuner, runs=RUNS, m=M):
    """Each data set's audit, beside the truth about the run that tunes on all m points."""
    problem, draw, exact, (eta, alpha) = world
    given = problem, hs.PerReplica(draw(runs, N, 1)), hs.PerReplica(draw(runs, m, 2))
    inner = hs.SGD(K, eta)
    tune, options = hs.cv, {"candidates": T}
    if tuner == "UD":
        tune, options = hs.ud, {"outer": hs.SGD(T, alpha)}
    options |= {"inner": inner, "record_every": T}
    start = hs.ud(*given, inner=inner, outer=hs.SGD(0, alpha), test=exact).history
    end = tune(*given, test=exact, **options).history.groupby("replica").last()
    reports = hs.audit(*given, **options)
    rows = pd.DataFrame(
        {
            "optimism": [report.optimism for report in reports],
            "verdict": [report.verdict for report in reports],
            "gap": end.gap,
            "overfit": end.gap - start.gap,  # the start's gap has mean 0, and much of the noise
            "truth": end.test_loss - start.test_loss,
        }
    )
    return rows.assign(wrong=rows.verdict == np.where(rows.truth > 0, "helped", "hurt"))


def summary(rows):
    ratio = rows.optimism.mean() / rows.overfit.mean()
    return {
        "true gap": rows.overfit.mean(),
        "optimism / gap": ratio,
        "its std. error": (rows.optimism - ratio * rows.overfit).sem() / rows.overfit.mean(),
        "correlation": rows.optimism.corr(rows.gap),
        "truly hurt": (rows.truth > 0).mean(),
        "said helped": (rows.verdict == "helped").mean(),
        "said hurt": (rows.verdict == "hurt").mean(),
        "said wrongly": rows.wrong.mean(),
    }


def main():
    sparse, dense = (torch.arange(20) < 5) / 5**0.5, torch.ones(20) / 20**0.5
    worlds = {"sparse": ridge(sparse), "dense": ridge(dense), "logistic": classification()}
    cases = itertools.product(["UD", "CV"], worlds)
    found = {(name, tuner): audited(worlds[name], tuner) for tuner, name in cases}
    everything = pd.concat(found.values())
    verdicts = everything[everything.verdict != "cannot be told"]
    found["sparse, m = 160", "UD"] = audited(worlds["sparse"], "UD", runs=50, m=160)
    print(
        pd.DataFrame({case: summary(rows) for case, rows in found.items()}).T.round(3).to_string()
    )
    print(
        f"At m = {M}: {len(verdicts)} verdicts in {len(everything)}, {verdicts.wrong.sum()} wrong."
    )


if __name__ == "__main__":
    main()
