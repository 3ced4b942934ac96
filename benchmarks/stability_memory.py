"""The peak memory of `hs.stability` with 1,000 replicas of a 64-unit network, against m.

Run it with ``python benchmarks/stability_memory.py``, on Linux. Each size gets a fresh process.
"""

import multiprocessing
import resource

import torch

import hostab_nb as hs

REPLICAS, WIDTH, FEATURES = 1000, 64, 10


def loss(lam, theta, batch):
    return ((batch[0] @ lam).tanh() @ theta - batch[1]) ** 2


def peak_megabytes(m):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    train, val, probes = ((torch.randn(n, FEATURES), torch.randn(n)) for n in (20, m, 10))
    neighbour = [torch.cat([new[:1], old[1:]]) for new, old in zip(probes, val, strict=True)]
    problem = hs.Problem(loss, loss, torch.zeros(WIDTH), torch.randn(FEATURES, WIDTH))
    levels = {"inner": hs.SGD(2, 0.01), "outer": hs.SGD(5, 0.1, batch_size=1)}
    hs.stability(problem, train, val, neighbour, probes, replicas=REPLICAS, **levels)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


if __name__ == "__main__":
    print("| m | Peak memory |\n|--:|--:|")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for m in (100, 1000, 10_000):
            print(f"| {m:,} | {pool.apply(peak_megabytes, (m,)):,.0f} MB |")
