"""Measure the package against the baselines, side by side, on one thread. It needs Omniglot.

    python benchmarks/speed.py    # prints the tables of benchmarks/README.md

Times are CPU times, and each is the least of several trials that alternate with its rivals'.
Memory is the growth of a fresh process's peak resident size, as Linux reports it.
"""

import multiprocessing
import platform
import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import baselines
import torch

import hostab_nb as hs
from hostab_nb._engine import Setup, candidates_of, prepare
from hostab_nb.algorithms import method_of, trained_to_each, ud_states
from hostab_nb.experiments import Settings, Task, _image_scores, _settings, grid
from hostab_nb.experiments._settings import task_of

torch.set_num_threads(1)
torch.set_flush_denormal(True)
PAPER = {s.task: s for s in grid("g1-cv", "paper", [0]) + grid("g4", "paper")}


def race(*rivals: Callable[[], object], trials: int) -> list[float]:
    """Each rival's least time, in seconds."""
    least = [float("inf")] * len(rivals)
    for _ in range(trials):
        for i, rival in enumerate(rivals):
            start = time.process_time()
            rival()
            least[i] = min(least[i], time.process_time() - start)
    return least


def optimisers(s: Settings, K: int, T: int) -> tuple[hs.SGD, hs.SGD]:
    s = replace(s, K=(K,), T=T)
    return _settings.inner_of(s), _settings.outer_of(s)


def setup_of(task: Task, inner: hs.SGD) -> Setup:
    return prepare(task.problem, {"train": task.train, "val": task.val}, inner, seed=0)


def ud_step(name: str, K: int = 128) -> list[float]:
    """Seconds for one outer step: ours, plain autograd's, torchopt's."""
    task, (inner, outer) = task_of(PAPER[name]), optimisers(PAPER[name], K, 10**6)
    setup = setup_of(task, inner)
    states = ud_states(setup, outer, method_of(None))  # hs.ud, one step at a time
    next(states)
    rivals = [
        partial(baselines.ud, train, task, inner, replace(outer, steps=1))
        for train in (baselines.with_autograd, baselines.with_torchopt)
    ]
    return race(partial(next, states), *rivals, trials=20)


def hypergradient_call(name: str, K: int = 128) -> list[float]:
    """Seconds for one call, its checks included, as in a loop of one's own: ours, autograd's."""
    task, (inner, outer) = task_of(PAPER[name]), optimisers(PAPER[name], K, 1)
    given = task.problem, task.problem.lam0, task.train, task.val
    ours = partial(hs.hypergradient, *given, inner=inner)
    return race(ours, partial(baselines.ud, baselines.with_autograd, task, inner, outer), trials=20)


def cv_candidate(name: str) -> list[float]:
    """Seconds to draw, train and validate one candidate at every K: ours, and a plain loop's."""
    s, task = PAPER[name], task_of(PAPER[name])
    setup = setup_of(task, optimisers(s, s.K[-1], 1)[0])

    def ours() -> None:
        [(group, lam)] = candidates_of(setup, 1).in_groups(setup)
        thetas = trained_to_each(setup, lam, group, s.K)
        _image_scores.scores_of(
            s, [x[0] for x in lam], [[x[0] for x in th] for th in thetas], task.val
        )

    def plain() -> None:
        for K in s.K:
            baselines.cv(baselines.in_place, task, optimisers(s, K, 1)[0], 1)

    return race(ours, plain, trials=10)


def toy_seeds() -> list[float]:
    """Seconds for UD and CV on all of G.4's seeds: ours, and torchopt's from two seeds."""
    s, task = PAPER["toy"], task_of(PAPER["toy"])
    inner, outer = optimisers(s, s.K[0], s.T)
    data, seeds = (task.problem, task.train, task.val), iter(range(2))

    def ours() -> None:
        hs.ud(*data, inner=inner, outer=outer, record_every=s.T)
        hs.cv(*data, inner=inner, candidates=s.T, record_every=s.T)

    def one_seed() -> None:
        single = hs.experiments.toy(next(seeds))
        baselines.ud(baselines.with_torchopt, single, inner, outer)
        baselines.cv(baselines.with_torchopt, single, inner, s.T)

    fast, slow = race(ours, one_seed, trials=2)
    return [fast, slow * s.task_args["replicas"]]


def own_problem() -> list[float]:
    """Seconds for UD on ridge regression with 10 penalties, K = 20, T = 100: ours, torchopt's."""
    x = torch.randn(150, 10, generator=torch.Generator().manual_seed(0))
    y = x[:, :3].sum(1)
    problem = hs.Problem(
        inner_loss=lambda lam, w, b: (b[0] @ w - b[1]) ** 2 + (lam.exp() * w**2).sum(),
        outer_loss=lambda lam, w, b: (b[0] @ w - b[1]) ** 2,
        theta0=torch.zeros(10),
        lam0=torch.full((10,), -2.0),
    )
    task = Task(problem, (x[:100], y[:100]), (x[100:], y[100:]), None)
    inner, outer = hs.SGD(20, 0.1), hs.SGD(100, 0.1)
    ours = partial(hs.ud, problem, task.train, task.val, inner=inner, outer=outer, record_every=100)
    return race(ours, partial(baselines.ud, baselines.with_torchopt, task, inner, outer), trials=15)


def _megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def _footprint(name: str, K: int, T: int, plain: bool) -> tuple[float, float]:
    task = hs.experiments.toy() if name == "toy" else task_of(PAPER[name])

    def run(K: int, T: int) -> None:
        inner, outer = optimisers(PAPER[name], K, T)
        if plain:
            baselines.ud(baselines.with_autograd, task, inner, outer)
        else:
            hs.ud(task.problem, task.train, task.val, inner=inner, outer=outer)

    run(1, 1)  # loads the kernels
    Path("/proc/self/clear_refs").write_text("5")  # restarts this process's record of its peak
    before, [seconds] = _megabytes("VmRSS"), race(partial(run, K, T), trials=1)
    return seconds, _megabytes("VmHWM") - before


def footprint(name: str, K: int, T: int, plain: bool = False) -> tuple[float, float]:
    """The seconds and the extra megabytes of one UD run, in a fresh process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_footprint, name, K, T, plain).result()


def flops(name: str, K: int = 128) -> float:
    """The arithmetic in the matrix products of one outer step, leaving out MNIST's zeros."""
    task, B = task_of(PAPER[name]), PAPER[name].batch_size
    W, _, V, _ = task.problem.theta0
    if name == "dr":
        density = (task.train[0] != 0).float().mean().item()
        return 2 * K * B * (4 * density * W.numel() + 10 * V.numel())
    features = 2 * (len(task.train[0]) + B) * task.problem.lam0[0].numel()
    return 2 * (K * B * (6 * W.numel() + 9 * V.numel()) + features)


def _time(seconds: float) -> str:
    return f"{1000 * seconds:.0f} ms" if seconds < 1 else f"{seconds:,.{int(seconds < 100)}f} s"


def main() -> None:
    processor = re.findall(r"model name\s+: (.*)", Path("/proc/cpuinfo").read_text())[0]
    print(
        f"Measured on one thread of an {processor} processor, with Python "
        f"{platform.python_version()} and torch {torch.__version__}, in float32.\n"
    )
    print("| Work | This package | Baseline | Ratio |\n|:--|--:|--:|--:|")

    def row(work: str, ours: float, theirs: float, rival: str) -> None:
        print(f"| {work} | {_time(ours)} | {_time(theirs)} ({rival}) | {theirs / ours:.3g} |")

    steps = {name: ud_step(name) for name in ("dr", "fl")}
    for name, (ours, *others) in steps.items():
        faster = min(zip(others, ["autograd", "torchopt"], strict=True))
        row(f"UD, one outer step at K = 128, {name.upper()}", ours, *faster)
    for name in steps:
        work = f"One call of `hs.hypergradient` at K = 128, {name.upper()}"
        row(work, *hypergradient_call(name), "autograd")
    for name in steps:
        row(f"CV, one candidate at every K, {name.upper()}", *cv_candidate(name), "autograd")
    row("G.4, UD and CV on 1,000 seeds", *toy_seeds(), "torchopt")
    row("Ridge regression, one UD run", *own_problem(), "torchopt")
    ours, theirs = (footprint("dr", 1024, 1, plain)[1] for plain in (False, True))
    print(
        f"| Extra memory of a hypergradient at K = 1,024, DR | {ours:,.0f} MB | {theirs:,.0f} MB "
        f"(autograd) | {theirs / ours:.3g} |\n"
    )

    print("| One UD run | K | T | Time | Extra memory |\n|:--|--:|--:|--:|--:|")
    sizes = [(name, K, T) for name in steps for K, T in [(128, 10), (1280, 10), (128, 100)]]
    for name, K, T in [*sizes, ("toy", 16, 1000), ("toy", 16, 10_000)]:
        seconds, megabytes = footprint(name, K, T)
        label = "G.4, one seed" if name == "toy" else name.upper()
        print(f"| {label} | {K:,} | {T:,} | {_time(seconds)} | {megabytes:,.0f} MB |")

    square = torch.randn(1024, 1024)
    peak = 2 * 1024**3 / race(lambda: square @ square, trials=20)[0]
    dr, fl = (flops(name) / steps[name][0] / peak for name in steps)
    print(
        f"\nThe core multiplies two 1,024 × 1,024 matrices at {peak / 1e9:.0f} GFLOP/s. A UD step "
        f"reaches {fl:.0%} of that in FL, and {dr:.0%} in DR, where products with zero pixels are "
        "not counted."
    )


if __name__ == "__main__":
    main()
