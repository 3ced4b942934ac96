"""The memory and the CPU time of one hypergradient by each method, beside torchopt's.

Run it with ``python benchmarks/methods.py``, on Linux. It exits with status 1 if a hypergradient
differs from torchopt's, or if the peak memory of Truncated or Implicit grows by more than 10% with
K. The times are reported and not judged: they differ by about as much as they vary.

Memory is a fresh process's peak resident size. Most of that is torch itself, so the table also
gives what the call added. A time is the least of several trials that alternate with the rival's.
"""

import multiprocessing
import re
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import torch
import torchopt
from torch.nn.functional import cross_entropy

import hostab_nb as hs

SHORT, LONG, BACK, SOLVER_STEPS = 100, 1000, 20, 20
N, M, FEATURES, CLASSES, ETA, DECAY = 500, 200, 100, 10, 0.1, 0.01
TRIALS, GROWTH = 5, 1.1
METHODS = {
    f"Truncated({BACK})": hs.Truncated(BACK),
    f"Implicit({SOLVER_STEPS})": hs.Implicit(SOLVER_STEPS, exact=False),  # as torchopt's
    "full unroll": None,
}


def inner_loss(lam, theta, batch):
    x, y, rows = batch
    return lam[rows].sigmoid() * cross_entropy(x @ theta, y, reduction="none")


def outer_loss(lam, theta, batch):
    return cross_entropy(batch[0] @ theta, batch[1], reduction="none")


def reweighting():
    """Softmax regression with a weight for each training point. With decay it has one minimum."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    x = torch.randn(N + M, FEATURES)
    y = (x[:, :CLASSES] + torch.randn(N + M, CLASSES)).argmax(1)
    problem = hs.Problem(inner_loss, outer_loss, torch.zeros(FEATURES, CLASSES), torch.zeros(N))
    return problem, (x[:N], y[:N], torch.arange(N)), (x[N:], y[N:])


def ours(problem, train, val, method, K):
    inner = hs.SGD(K, lr=ETA, weight_decay=DECAY)
    return hs.hypergradient(problem, problem.lam0, train, val, inner=inner, method=method)


def theirs(problem, train, val, method, K):
    """The same in torchopt. Steps that need no graph are taken in place, its fastest way."""
    lam, sgd = problem.lam0.clone().requires_grad_(), torchopt.sgd(ETA, weight_decay=DECAY)

    def trained(steps):
        theta = problem.theta0.clone().requires_grad_()
        state = sgd.init(theta)
        for _ in range(steps):
            [grad] = torch.autograd.grad(inner_loss(lam.detach(), theta, train).mean(), theta)
            with torch.no_grad():
                update, state = sgd.update(grad, state, params=theta, inplace=True)
                torchopt.apply_updates(theta, update, inplace=True)
        return theta

    def objective(theta, lam):
        return inner_loss(lam, theta, train).mean() + DECAY * theta.square().sum() / 2

    if isinstance(method, hs.Implicit):
        solver = torchopt.linear_solve.solve_cg(maxiter=method.steps, rtol=0)
        root = torchopt.diff.implicit.custom_root(torch.func.grad(objective), 1, solve=solver)
        end = trained(K).detach()
        theta = root(lambda start, lam: end.clone())(problem.theta0, lam)
    else:
        back = method.steps if method else K
        theta, optimiser = trained(K - back), torchopt.FuncOptimizer(sgd, inplace=False)
        for _ in range(back):
            [theta] = optimiser.step(inner_loss(lam, theta, train).mean(), (theta,))
    return torch.autograd.grad(outer_loss(lam, theta, val).mean(), lam)[0]


def megabytes(field):
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def memory(method, K):
    """This process's peak during one hypergradient, and how much of it the call added."""
    given = reweighting()
    ours(*given, method, 2)  # loads the kernels
    Path("/proc/self/clear_refs").write_text("5")  # restarts this process's record of its peak
    before = megabytes("VmRSS")
    ours(*given, method, K)
    return megabytes("VmHWM"), megabytes("VmHWM") - before


def seconds(call):
    start = time.process_time()
    call()
    return time.process_time() - start


def main():
    warnings.filterwarnings("ignore", category=FutureWarning)  # torchopt's use of functorch
    cases = [(name, K) for name in METHODS for K in (SHORT, LONG)]
    # Each process is forked before this one has computed anything, and serves one case.
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        peaks = {(name, K): pool.apply(memory, (METHODS[name], K)) for name, K in cases}

    print(
        f"Softmax regression with {N} weighted points, {FEATURES} features and {CLASSES} classes, "
        f"on one thread, in float32, with torch {torch.__version__}.\n\n"
        "| Method | K | Peak memory | Added by the call | CPU time | torchopt | torchopt / ours |\n"
        "|:--|--:|--:|--:|--:|--:|--:|"
    )
    given, misses = reweighting(), []
    for name, K in cases:
        rivals = [partial(each, *given, METHODS[name], K) for each in (ours, theirs)]
        torch.testing.assert_close(*(rival() for rival in rivals), rtol=1e-3, atol=1e-6)
        trials = [[seconds(rival) for rival in rivals] for _ in range(TRIALS * (1 + (K == SHORT)))]
        (own, other), (peak, added) = map(min, zip(*trials, strict=True)), peaks[name, K]
        print(
            f"| {name} | {K:,} | {peak:.0f} MB | {added:.1f} MB | {1000 * own:.0f} ms "
            f"| {1000 * other:.0f} ms | {other / own:.2f} |"
        )
        if METHODS[name] and peak > GROWTH * peaks[name, SHORT][0]:
            misses.append(f"the memory of {name} grows with K")
    print(f"\nTargets missed: {'; '.join(misses) or 'none'}.")
    return int(bool(misses))


if __name__ == "__main__":
    sys.exit(main())
