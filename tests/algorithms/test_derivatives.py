"""A derivative that is not the loss's is refused, and a right one raises no alarm."""

import re
import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.func import functional_call
from torch.nn.utils.parametrizations import weight_norm
from torch.utils.checkpoint import checkpoint

import hostab_nb as hs

from .by_hand import (
    INNER,
    OUTER,
    points,
    pull,
    ridge,
    ridge_inner,
    squared_error,
    tensor,
)

pytestmark = pytest.mark.filterwarnings("error")
THREE = hs.SGD(3, 0.5)


class OnceOnly(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, g):
        return 2 * g * ctx.saved_tensors[0]


class Apply(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.Sequential(*layers)

    def forward(self, x):
        return self.function(self.layers, x)


def recomputed():
    return Apply(lambda f, x: checkpoint(f, x, use_reentrant=False), nn.Linear(4, 4), nn.Tanh())


def regression(middle, dtype, width=4, held=False, seed=0):
    """λ scales the targets. With `held`, the loss keeps the first layer for itself."""
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        model = nn.Sequential(nn.Linear(2, width), middle(), nn.Linear(width, 1)).to(dtype)

    def loss(lam, theta, batch):
        return (functional_call(model, theta, batch[0])[:, 0] - lam * batch[1]) ** 2

    theta0 = dict(list(model.named_parameters())[2 * held :])
    problem = hs.Problem(loss, lambda lam, *rest: loss(1, *rest), theta0, 0.5)
    return problem, *([x.to(dtype) for x in points(n, n)] for n in (64, 30))


WRONG = {
    "weight_norm": (lambda: weight_norm(nn.Linear(4, 4)), "second derivative"),
    "once differentiable": (lambda: Apply(lambda _, x: OnceOnly.apply(x)), "second derivative"),
    "checkpoint": (recomputed, "inner_loss's"),
    "stop-gradient": (lambda: Apply(lambda _, x: x * x.detach()), "derivative in theta"),
}


def assert_refused_unless_meant(cause, call, problem, *args, **options):
    with pytest.raises(ValueError, match=f"{cause}.*exact=False"):
        call(problem, *args, **options)
    with pytest.warns(hs.DerivativeWarning) as caught:
        result = call(replace(problem, exact=False), *args, **options)
    assert any(re.search(cause, str(each.message)) for each in caught)
    return result


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("layer", WRONG)
def test_a_wrong_derivative_is_refused_unless_it_is_meant(layer, dtype):
    middle, cause = WRONG[layer]
    levels = {"inner": hs.SGD(2, 0.1), "outer": hs.SGD(2, 0.1)}
    run = assert_refused_unless_meant(cause, hs.ud, *regression(middle, dtype), **levels)
    assert len(run.history) == 3


def test_only_the_derivatives_that_a_run_uses_are_checked():
    problem, train, val = regression(WRONG["weight_norm"][0], torch.float64)
    options = {"inner": hs.SGD(2, 0.1), "candidates": [0.5, 1.0]}
    hs.cv(problem, train, val, **options)
    direct = replace(problem, outer_loss=problem.inner_loss)
    hs.hypergradient(direct, 0.5, train, val, inner=hs.SGD(2, 0.1), method=hs.Truncated(0))
    given = regression(recomputed, torch.float64)
    assert_refused_unless_meant("derivative in theta", hs.cv, *given, **options)


RIGHT = {
    "ReLU": nn.ReLU,
    "dropout": nn.Dropout,
    "ReLU and dropout": lambda: nn.Sequential(nn.ReLU(), nn.Dropout()),
    "hard tanh": nn.Hardtanh,
    "a cast": lambda: Apply(lambda _, x: x.float().softmax(1).to(x.dtype)),
}


@pytest.mark.parametrize("held", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("layer", RIGHT)
def test_no_false_alarm(layer, dtype, held):
    problem, train, val = regression(RIGHT[layer], dtype, width=2048, held=held)
    for lam in (0.0, 0.5, 30.0):
        assert hs.hypergradient(problem, lam, train, val, inner=hs.SGD(1, 1e-4)).isfinite()


def pooling():
    return nn.Sequential(nn.Unflatten(1, (1, 64)), nn.ReLU(), nn.MaxPool1d(3, 1, 1), nn.Flatten())


@pytest.mark.parametrize("middle", [RIGHT["ReLU and dropout"], pooling, nn.LeakyReLU])
@pytest.mark.parametrize("scale", [0, 1, 100])
def test_no_false_alarm_from_any_start(middle, scale):
    for seed in range(15):
        problem, train, val = regression(middle, torch.float32, width=64, seed=seed)
        theta0 = {name: scale * x.detach() for name, x in problem.theta0.items()}
        problem = replace(problem, theta0=theta0)
        assert hs.hypergradient(problem, 0.5, train, val, inner=hs.SGD(1, 1e-6)).isfinite()


@pytest.mark.parametrize("margin", np.arange(5, 60, 2.5))
def test_no_false_alarm_for_a_confident_classifier(margin):
    def outer(lam, theta, batch):
        return nn.functional.cross_entropy(batch[0] @ theta, batch[1], reduction="none")

    def inner(lam, theta, batch):
        return lam.exp() * outer(lam, theta, batch)

    problem = hs.Problem(inner, outer, float(margin) * torch.eye(3), torch.tensor(0.0))
    data = torch.eye(3), torch.arange(3)
    assert hs.hypergradient(problem, 0.0, data, data, inner=THREE).isfinite()


def in_float32_only(loss):
    def strict(lam, theta, batch):
        assert theta.dtype == torch.float32
        return loss(lam, theta, batch)

    return strict


def with_own_generator(loss):
    rng = np.random.default_rng(0)
    return lambda *args: loss(*args) * rng.uniform(1, 2)


def nowhere_finite(loss):
    return lambda lam, theta, batch: loss(lam, theta, batch) + (-(lam**2)).log().detach()


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (in_float32_only, "Assertion"),
        (with_own_generator, "two values"),
        (nowhere_finite, "not finite"),
    ],
)
def test_a_check_that_cannot_run_says_so(spoil, cause):
    plain, *sets = pull(theta0=torch.tensor(0.0), lam0=torch.tensor(2.0))
    problem = replace(plain, inner_loss=spoil(plain.inner_loss))
    given = problem, 2.0, *([x.float() for x in each] for each in sets)
    assert_refused_unless_meant(
        f"cannot be checked.*{cause}", hs.hypergradient, *given, inner=THREE
    )


@pytest.mark.parametrize("scale", [1, 255, 1e4, 1e7])
def test_a_sigmoid_of_large_inputs_is_checked_and_not_refused(scale):
    rng = np.random.default_rng(0)
    x = tensor(rng.normal(size=(80, 5)))
    data = scale * x, (x[:, 0] + tensor(rng.normal(size=80)) > 0).double()
    inner, lam = hs.SGD(5, lr=0.5 / scale**2), 2 * np.log(scale) - 2

    def miss(lam, w, z):
        return nn.functional.binary_cross_entropy((z[0] @ w).sigmoid(), z[1], reduction="none")

    def with_penalty(weight):
        return hs.Problem(lambda x, w, z: miss(x, w, z) + weight(x) * (w @ w), miss, 0 * x[0], lam)

    def f(lam):
        return miss(lam, hs.unroll(with_penalty(torch.exp), lam, data, inner=inner), data).mean()

    found = hs.hypergradient(with_penalty(torch.exp), lam, data, data, inner=inner)
    assert found.item() == pytest.approx((f(lam + 1e-5) - f(lam - 1e-5)).item() / 2e-5, rel=1e-5)
    faulty = with_penalty(lambda x: (x.exp() + x.exp().detach()) / 2)
    with pytest.raises(ValueError, match="second derivative wrong"):
        hs.hypergradient(faulty, lam, data, data, inner=inner)


def test_a_search_needs_no_lam0_in_the_domain_of_the_loss():
    plain, train, val = pull(lam0=torch.zeros(9).double())
    problem = replace(
        plain, inner_loss=lambda lam, *rest: plain.inner_loss(lam.log().mean(), *rest)
    )
    run = hs.cv(problem, train, val, inner=THREE, candidates=[[1.0] * 9, [3.0] * 9])
    assert run.theta.item() == pytest.approx(7 / 8 * np.log(3))


def clip_by_assignment(w):
    w.data = w.data.clamp(-9, 9)


@pytest.mark.parametrize(
    "clip",
    [lambda w: w.data.clamp_(-9, 9), lambda w: w.detach().clamp_(-9, 9), clip_by_assignment],
)
def test_a_write_that_changes_nothing_at_the_start_is_refused(clip):
    def inner(lam, theta, batch):
        clip(theta)
        return ridge_inner(lam, theta, batch)

    with pytest.raises(ValueError, match="changes theta in place.*theta_bounds"):
        hs.ud(*ridge(inner_loss=inner), inner=INNER, outer=OUTER)


@pytest.mark.parametrize("kink", [torch.abs, torch.relu, lambda x: x.clamp(max=0)])
def test_no_alarm_at_a_kink_at_the_start(kink):
    def loss(lam, theta, batch):
        return (theta - 1 - kink(lam) + batch[0]) ** 2 + kink(theta)

    problem, train, val = pull(inner_loss=loss, lam0=tensor(0.0), lam_bounds=(0, 1))
    assert len(hs.ud(problem, train, val, inner=THREE, outer=THREE).history) == 4


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("inner_loss", lambda lam, theta: lam[1].detach() * theta.sum()),
        ("inner_loss", lambda lam, theta: float(np.exp(lam[1].item())) * theta.sum()),
        ("outer_loss", lambda lam, theta: lam[0].item() ** 2),
    ],
)
def test_a_part_of_lam_on_a_path_without_a_gradient(name, path):
    problem, train, val = ridge()
    plain = getattr(problem, name)
    problem = replace(problem, **{name: lambda lam, w, z: plain(lam, w, z) + path(lam, w)})
    given = problem, problem.lam0, train, val
    assert_refused_unless_meant(name, hs.hypergradient, *given, inner=INNER)


def test_a_weak_penalty_is_checked_too():
    def inner(lam, theta, batch):
        half_detached = (lam.exp() + lam.exp().detach()) / 2
        return squared_error(lam, theta, batch) + half_detached * (theta @ theta)

    problem, train, val = ridge(inner_loss=inner, outer_loss=squared_error, lam0=tensor(-12.0))
    with pytest.raises(ValueError, match="second derivative"):
        hs.hypergradient(problem, -12.0, train, val, inner=INNER)


@pytest.mark.parametrize("scale", [1, 10, 30])
def test_one_entry_of_lam_behind_item_is_seen_beside_large_data(scale):
    def inner(lam, theta, batch):
        penalty = lam[0].exp() + np.exp(lam[1].item())
        return squared_error(lam, theta, batch) + penalty * (theta @ theta)

    problem, (x, y), val = ridge(inner_loss=inner, outer_loss=squared_error)
    with pytest.raises(ValueError, match="second derivative"):
        hs.hypergradient(problem, [-2.0, -7.0], (scale * x, y), val, inner=hs.SGD(1, 1e-4))


def test_a_leaf_that_no_gradient_reaches_is_named():
    def inner(lam, theta, batch):
        return ridge_inner(lam["a"], theta, batch) * (1 + (lam["switch"] > 0))

    lam0 = {"a": tensor([0.0, 0.0]), "switch": tensor(0.5)}
    problem, train, val = ridge(inner_loss=inner, lam0=lam0)
    problem = replace(problem, outer_loss=lambda lam, w, z: ridge_inner(lam["a"], w, z))
    levels = {"inner": INNER, "outer": OUTER}
    assert_refused_unless_meant(r"lam\['switch'\]", hs.ud, problem, train, val, **levels)
    unused = replace(problem, inner_loss=problem.outer_loss)  # its derivative is rightly zero
    with pytest.warns(UserWarning, match=r"neither loss uses lam\['switch'\]"):
        assert hs.ud(unused, train, val, **levels).lam["switch"] == 0.5


def test_unroll_differentiates_through_a_start_and_data_that_are_made_from_lam():
    lam = tensor(2.0).requires_grad_()
    problem, train, val = pull(theta0=lam)
    # Three steps of 1/2 give θ_0 / 8 + 7 (λ - z) / 8.
    for data, slope in [(train, 1.0), ((3 * lam[None],), 1 / 8 - 7 / 4)]:
        [found] = torch.autograd.grad(hs.unroll(problem, lam, data, inner=THREE), lam)
        assert found.item() == pytest.approx(slope)
    given = problem, lam, train, val
    assert_refused_unless_meant("theta0 depends on lam", hs.hypergradient, *given, inner=THREE)
    given = pull(lam0=lam)[0], (lam[None],), val
    assert_refused_unless_meant("train depends on lam", hs.ud, *given, inner=THREE, outer=THREE)


@pytest.mark.parametrize("name", ["lam0", "theta0"])
def test_a_loss_that_uses_the_start_in_place_of_its_argument(name):
    own = tensor(0.5).requires_grad_()
    plain, train, val = pull(**{name: own})
    problem = replace(plain, inner_loss=lambda *args: plain.inner_loss(*args) * own**2)
    cause = f"tensors of {name} themselves"
    assert_refused_unless_meant(cause, hs.ud, problem, train, val, inner=THREE, outer=THREE)


@pytest.mark.parametrize("name", ["lr", "weight_decay", "momentum"])
def test_a_rate_that_wants_a_derivative(name):
    tracked = tensor(0.1).requires_grad_()
    with pytest.raises(ValueError, match=f"{name} requires a gradient.*part of lam"):
        hs.SGD(**{"steps": 3, "lr": 0.1, name: tracked})
    with pytest.raises(ValueError, match=r"lr\(3\) requires a gradient"):
        hs.SGD(3, lambda t: tracked if t == 3 else 0.1)


def test_forward_mode_is_refused_and_its_remedy_works():
    problem, train, _ = pull()

    def unrolled(lam):
        return hs.unroll(problem, lam, train, inner=THREE)

    lam, one = tensor(2.0), tensor(1.0)
    with pytest.raises(ValueError, match="forward-mode"):
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # torch's own
            torch.func.jvp(unrolled, (lam,), (one,))
    with pytest.raises(ValueError, match="forward-mode"), forward_ad.dual_level():
        unrolled(forward_ad.make_dual(lam, one))
    assert torch.autograd.functional.jvp(unrolled, lam, one)[1] == 7 / 8


def test_a_compiled_loss_has_its_second_derivative():
    problem, train, val = pull()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        compiled = torch.compile(problem.inner_loss, backend="aot_eager")
    slope = hs.hypergradient(replace(problem, inner_loss=compiled), 2.0, train, val, inner=THREE)
    assert slope.item() == pytest.approx(21 / 32)
