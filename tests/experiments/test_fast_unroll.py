"""The hand-written unroll against autograd on the same losses."""

from dataclasses import replace

import pytest
import torch

import hostab_nb as hs
from hostab_nb._engine import flatten
from hostab_nb.experiments import _layers, _mlp

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
TASKS = {
    "dr": lambda: hs.experiments.data_reweighting(1, n_train=50, n_val=20, n_test=5, hidden=30),
    "fl": lambda: hs.experiments.feature_learning(1, "mnist", features=12, hidden=9),
}
INNER = {
    "short last batch": hs.SGD(35, 0.1, batch_size=16),
    "decay and schedule": hs.SGD(9, lambda k: 0.3 / k**0.5, weight_decay=0.2, batch_size=16),
    "repeated indices": hs.SGD(6, 0.2, batch_size=45, sampling="iid"),
    "whole data": hs.SGD(4, 0.2),
    "one example": hs.SGD(3, 0.02, batch_size=1),
}


def by_autograd(problem):
    return replace(problem, inner_loss=lambda *args: problem.inner_loss(*args))


def distance(a, b):
    a, b = (torch.cat([leaf.flatten().cpu() for leaf in flatten(x)]) for x in (a, b))
    return ((a - b).norm() / b.norm()).item()


def random_lam(task):
    return task.problem.sample_lam(torch.Generator().manual_seed(0))


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-10), (torch.float32, 1e-4)])
@pytest.mark.parametrize("inner", INNER)
@pytest.mark.parametrize("name", TASKS)
def test_hypergradient(name, inner, dtype, tolerance):
    task = TASKS[name]().to(dtype)
    fast, plain = (
        hs.hypergradient(p, random_lam(task), task.train, task.val, inner=INNER[inner], seed=2)
        for p in (task.problem, by_autograd(task.problem))
    )
    assert distance(fast, plain) < tolerance


@pytest.mark.parametrize("name", ["dr", "fl"])
def test_hypergradient_at_the_papers_size(name, request):
    if name == "fl":
        request.getfixturevalue("omniglot")
    task = hs.experiments.feature_learning() if name == "fl" else hs.experiments.data_reweighting()
    inner = hs.SGD(64, 0.1, batch_size=50) if name == "fl" else hs.SGD(64, 0.3, batch_size=100)
    fast, plain = (
        hs.hypergradient(p, p.lam0, task.train, task.val, inner=inner)
        for p in (task.problem, by_autograd(task.problem))
    )
    assert distance(fast, plain) < 1e-4


@pytest.mark.parametrize("name", TASKS)
def test_ud_and_cv_with_replicas(name):
    task, inner = TASKS[name]().to(torch.float64), INNER["decay and schedule"]
    for tuner, option in [
        (hs.ud, {"outer": hs.SGD(3, 1.0, batch_size=4)}),
        (hs.cv, {"candidates": 4}),
    ]:
        fast, plain = (
            tuner(p, task.train, task.val, inner=inner, replicas=2, **option)
            for p in (task.problem, by_autograd(task.problem))
        )
        assert distance([fast.lam, fast.theta], [plain.lam, plain.theta]) < 1e-10


def test_it_is_used_only_where_it_is_the_same_computation(monkeypatch):
    task, calls, train = TASKS["dr"](), [], _mlp.train
    monkeypatch.setattr(_mlp, "train", lambda *args: calls.append(1) or train(*args))
    problems = [
        task.problem,
        by_autograd(task.problem),
        replace(task.problem, theta_bounds=(-9, 9)),
    ]
    used = []
    for problem in problems:
        calls.clear()
        hs.hypergradient(problem, problem.lam0, task.train, task.val, inner=hs.SGD(2, 0.1))
        used.append(bool(calls))
    assert used == [True, False, False]


def test_a_subset_of_the_training_set_keeps_its_own_weights():
    task = TASKS["dr"]().to(torch.float64)
    train = tuple(x[[40, 3, 3, 17]] for x in task.train)
    fast, plain = (
        hs.hypergradient(p, random_lam(task), train, task.val, inner=hs.SGD(3, 0.1))
        for p in (task.problem, by_autograd(task.problem))
    )
    assert distance(fast, plain) < 1e-10 and fast.nonzero().flatten().tolist() == [3, 17, 40]


@pytest.mark.parametrize("lit", [0.0, 0.05, 0.3, 1.0], ids=["blank", "rare", "mixed", "common"])
def test_images_with_any_share_of_lit_pixels(lit):
    task, inner = TASKS["dr"]().to(torch.float64), INNER["decay and schedule"]
    noise = torch.rand(task.train[0].shape, generator=torch.Generator().manual_seed(0)).double()
    train = (noise * (noise < lit) / 4, *task.train[1:])
    fast, plain = (
        hs.hypergradient(p, random_lam(task), train, task.val, inner=inner)
        for p in (task.problem, by_autograd(task.problem))
    )
    assert distance(fast, plain) < 1e-10


@pytest.mark.parametrize("name", TASKS)
def test_a_second_derivative_is_refused_and_the_remedy_gives_it(name):
    task = TASKS[name]().to(torch.float64)

    def slope(problem, scale, **options):
        lam = random_lam(task)
        lam = scale * lam if name == "dr" else [scale * leaf for leaf in lam]
        theta = hs.unroll(problem, lam, task.train, inner=hs.SGD(2, 0.1))
        return torch.autograd.grad(theta[-1].square().sum(), scale, **options)[0]

    one = torch.tensor(1.0, dtype=torch.float64, requires_grad=True)
    with pytest.raises(NotImplementedError, match=r"no second derivative.*inner_loss=lambda"):
        slope(task.problem, one, create_graph=True)
    [second] = torch.autograd.grad(slope(by_autograd(task.problem), one, create_graph=True), one)
    difference = slope(task.problem, one + 1e-7) - slope(task.problem, one - 1e-7)
    assert second.item() == pytest.approx(difference.item() / 2e-7, rel=1e-4)


@cuda
@pytest.mark.parametrize("name", TASKS)
def test_cuda_agrees_with_the_cpu(name):
    results = [
        hs.hypergradient(t.problem, random_lam(t), t.train, t.val, inner=INNER["short last batch"])
        for t in (TASKS[name]().to(torch.float64).to(device) for device in ("cuda", "cpu"))
    ]
    assert distance(*results) < 1e-10


@pytest.mark.parametrize("name", ["dr", "fl"])
def test_finite_differences_which_a_run_skips_for_these_losses(name):
    if name == "dr":
        task = hs.experiments.data_reweighting(n_train=40, n_val=10, hidden=4)
    else:
        task = hs.experiments.feature_learning(dataset="mnist", features=4, hidden=4)
    task, inner = task.to(torch.float64), hs.SGD(3, 0.3, batch_size=16)
    problem, start = task.problem, flatten(task.problem.lam0)
    rng = torch.Generator().manual_seed(0)
    direction = [torch.randn(x.shape, generator=rng).double() for x in start]

    def f(h):
        lam = [x + h * v for x, v in zip(start, direction, strict=True)]
        lam = lam[0] if name == "dr" else lam
        theta = hs.unroll(problem, lam, task.train, inner=inner)
        return problem.outer_loss(lam, theta, task.val).mean().item()

    grad = flatten(hs.hypergradient(problem, problem.lam0, task.train, task.val, inner=inner))
    slope = sum((g * v).sum().item() for g, v in zip(grad, direction, strict=True))
    assert slope == pytest.approx((f(1e-6) - f(-1e-6)) / 2e-6, rel=1e-5)


def test_scipys_private_routines_give_the_dense_products():
    """They are several times as fast as the public ones, which call them."""
    rng = torch.Generator().manual_seed(0)
    x, weight, delta = (torch.rand(n, d, generator=rng) for n, d in [(40, 9), (9, 4), (30, 4)])
    x = x * (torch.rand(40, 9, generator=rng) < torch.linspace(0.05, 0.6, 9))
    layer, rows = _layers.SparseLayer(_layers.SparseInputs(x), weight), torch.arange(30) % 25
    batch = layer.batch(rows)
    assert len(batch.values)
    torch.testing.assert_close(layer.apply(batch), x[rows] @ weight)
    layer.update(batch, delta, keep=0.5)
    torch.testing.assert_close(layer.weight(), weight / 2 + x[rows].T @ delta)
