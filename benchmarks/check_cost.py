"""What the checks of a problem add to a run of 100 outer steps, in CPU time, in float32.

Run it with ``python benchmarks/check_cost.py``. Each time is the least of a few trials.
"""

import time

import torch
from torch import nn
from torch.func import functional_call

import hostab_nb as hs
from hostab_nb import _checks

TRIALS = 5
CHECK, spent = _checks.check_problem, []


def timed(*args, **options):
    start = time.process_time()
    CHECK(*args, **options)
    spent.append(time.process_time() - start)


def problem(model, held=0):
    """A penalty on the last layer. The loss keeps the first ``held`` tensors for itself."""

    def outer(lam, theta, batch):
        return (functional_call(model, theta, batch[0])[:, 0] - batch[1]) ** 2

    def inner(lam, theta, batch):
        return outer(lam, theta, batch) + lam.exp() * list(theta.values())[-2].square().sum()

    return hs.Problem(inner, outer, dict(list(model.named_parameters())[held:]), -2.0)


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    _checks.check_problem = timed
    x = torch.randn(150, 10)
    data = [(part, part[:, :3].sum(1)) for part in x.split(100)]
    net = nn.Sequential(nn.Linear(10, 64), nn.ReLU(), nn.Dropout(), nn.Linear(64, 1))
    problems = {
        "ridge regression": problem(nn.Linear(10, 1)),
        "a ReLU network with dropout": problem(net),
        "the same, with a layer outside θ": problem(net, held=2),
    }
    print("| Problem | K = 1 | K = 5 | K = 20 |\n|:--|--:|--:|--:|")
    for name, each in problems.items():
        hs.hypergradient(each, -2.0, *data, inner=hs.SGD(1, 0.01))  # loads the kernels
        shares = []
        for K in (1, 5, 20):
            runs = []
            for _ in range(TRIALS):
                start = time.process_time()
                hs.ud(each, *data, inner=hs.SGD(K, 0.01), outer=hs.SGD(100, 0.1))
                runs.append(time.process_time() - start)
            shares.append(f"{min(spent[-TRIALS:]) / min(runs):.1%}")
        print(f"| {name} | {' | '.join(shares)} |")


if __name__ == "__main__":
    main()
