"""Layers of torch.nn, trained as torch.optim.SGD trains them: alone, as replicas, as candidates."""

import copy
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.func import functional_call

import hostab_nb as hs

from .by_hand import tensor
from .test_derivatives import Apply

pytestmark = pytest.mark.filterwarnings("error::hostab_nb.DerivativeWarning")
X = torch.randn(6, 8, generator=torch.Generator().manual_seed(0)).double()
Y, LAMS, INNER = torch.linspace(1, 2, 6).double(), [0.5, 1.25, -1.0], hs.SGD(3, 0.05, 0.2)
TOKENS = torch.arange(12).reshape(6, 2) % 5


def as_sequence(*layers):
    return nn.Sequential(nn.Unflatten(1, (2, 4)), *layers, nn.Flatten())


def recurrent(kind):
    return as_sequence(Apply(lambda f, x: f(x)[0], kind(4, 4, batch_first=True)))


def looked_up(table):
    return Apply(lambda f, x: x * f(TOKENS).flatten(1), table)


def frozen():
    layer = nn.Linear(8, 8)
    layer.bias.requires_grad_(False)
    return layer


def twice():
    layer = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8).eval())
    return nn.Sequential(layer, nn.Tanh(), layer)


def tied():
    first, second = nn.Linear(8, 8), nn.Linear(8, 8)
    second.weight = first.weight
    return nn.Sequential(first, nn.Tanh(), second)


def with_buffer():
    layer = Apply(lambda f, x: x * f.scale)
    layer.layers.register_buffer("scale", torch.linspace(1, 2, 8))
    return layer


ZOO = {
    "frozen": frozen,
    "unused": lambda: Apply(lambda f, x: x, nn.Linear(2, 2)),
    "one layer twice": twice,
    "tied weights": tied,
    "buffer": with_buffer,
    "PReLU": nn.PReLU,
    "GELU": nn.GELU,
    "RReLU in eval mode": lambda: nn.RReLU().eval(),
    "Conv1d and pooling": lambda: as_sequence(nn.Conv1d(2, 4, 3, padding=1), nn.MaxPool1d(2)),
    "ConvTranspose1d": lambda: as_sequence(nn.ConvTranspose1d(2, 2, 1)),
    "Bilinear": lambda: Apply(lambda f, x: f[0](x, x), nn.Bilinear(8, 8, 8)),
    "LayerNorm": lambda: nn.LayerNorm(8),
    "RMSNorm": lambda: nn.RMSNorm(8),
    "GroupNorm": lambda: nn.GroupNorm(2, 8),
    "InstanceNorm": lambda: as_sequence(nn.InstanceNorm1d(2, affine=True)),
    "BatchNorm in eval mode": lambda: nn.BatchNorm1d(8).eval(),
    "BatchNorm without statistics": lambda: nn.BatchNorm1d(8, track_running_stats=False),
    "Embedding": lambda: looked_up(nn.Embedding(5, 4)),
    "LSTM": lambda: recurrent(nn.LSTM),
    "GRU": lambda: recurrent(nn.GRU),
    "transformer": lambda: as_sequence(nn.TransformerEncoderLayer(4, 2, 3, 0, batch_first=True)),
}
# Their gradient is on purpose not that of the loss, so they need exact=False.
BENT = {
    "padding_idx": lambda: looked_up(nn.Embedding(5, 4, padding_idx=1)),
    "scale_grad_by_freq": lambda: looked_up(nn.Embedding(5, 4, scale_grad_by_freq=True)),
}


# A search can train them, but they have no second derivative.
FIRST_ORDER_ONLY = {
    "sparse=False": lambda: looked_up(nn.Embedding(5, 4, sparse=True)),
    "EmbeddingBag": lambda: looked_up(nn.EmbeddingBag(5, 8)),
}


def build(layer):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        make = (ZOO | BENT | FIRST_ORDER_ONLY)[layer]
        return nn.Sequential(nn.Linear(8, 8), make(), nn.Linear(8, 1)).double()


def problem_of(model, theta0):
    def loss(lam, theta, batch):
        return (functional_call(model, theta, batch[0])[:, 0] - lam * batch[1]) ** 2

    return hs.Problem(loss, lambda lam, *rest: loss(1, *rest), theta0, tensor(LAMS[0]))


def by_torch_optim(layer, lam):
    """The validation loss and the parameters after training."""
    model = build(layer)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.05, weight_decay=0.2)
    for _ in range(3):
        optimiser.zero_grad()
        ((model(X)[:, 0] - lam * Y) ** 2).mean().backward()
        optimiser.step()
    return ((model(X)[:, 0] - Y) ** 2).mean().item(), dict(model.named_parameters())


def assert_trained_alike(layer, problem):
    wanted = [by_torch_optim(layer, lam) for lam in LAMS]
    alone = hs.unroll(problem, LAMS[0], (X, Y), inner=INNER)
    together = hs.unroll(problem, hs.PerReplica(tensor(LAMS)), (X, Y), inner=INNER)
    for name in wanted[0][1]:
        torch.testing.assert_close(alone[name], wanted[0][1][name])
        torch.testing.assert_close(together[name], torch.stack([w[1][name] for w in wanted]))
    search = hs.cv(problem, (X, Y), (X, Y), inner=INNER, candidates=LAMS)
    assert search.history.val_loss.iloc[-1] == pytest.approx(min(w[0] for w in wanted))


@pytest.mark.parametrize("layer", ZOO)
def test_training_and_hypergradients_and_the_model_afterwards(layer):
    model = build(layer)
    own, state = [*model.parameters(), *model.buffers()], copy.deepcopy(model.state_dict())
    problem = problem_of(model, dict(model.named_parameters()))
    assert_trained_alike(layer, problem)

    slopes = [
        (by_torch_optim(layer, lam + 1e-6)[0] - by_torch_optim(layer, lam - 1e-6)[0]) / 2e-6
        for lam in LAMS
    ]
    given = {"train": (X, Y), "val": (X, Y), "inner": INNER}
    assert hs.hypergradient(problem, LAMS[0], **given).item() == pytest.approx(slopes[0], rel=1e-5)
    found = hs.hypergradient(problem, hs.PerReplica(tensor(LAMS)), **given)
    assert found.tolist() == pytest.approx(slopes, rel=1e-5)

    assert all(a is b for a, b in zip(own, [*model.parameters(), *model.buffers()], strict=True))
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert all(x.grad is None for x in own)


def test_the_private_slots_by_which_a_shared_layer_is_restored():
    """If torch renames them, or stops leaving θ in such a layer, `SharedLayer` must follow."""
    model = build("one layer twice")
    linear, norm = model[1][0]
    assert linear._parameters["weight"] is linear.weight
    assert norm._buffers["running_mean"] is norm.running_mean
    theta = {name: x.detach().clone() for name, x in model.named_parameters()}
    functional_call(model, theta, X)
    assert linear.weight is theta["1.0.0.weight"]


@pytest.mark.parametrize("layer", BENT)
def test_vmap_does_not_change_a_layer(layer):
    model = build(layer)
    problem = problem_of(model, dict(model.named_parameters()))
    with pytest.warns(hs.DerivativeWarning):
        assert_trained_alike(layer, replace(problem, exact=False))


@pytest.mark.parametrize("layer", ["buffer", "BatchNorm in eval mode"])
def test_buffers_among_the_parameters_are_not_trained(layer):
    model = build(layer)
    state = {key: x for key, x in model.state_dict().items() if x.is_floating_point()}
    assert_trained_alike(layer, problem_of(model, state))


def test_a_state_dict_with_a_counter_names_the_remedy():
    model = build("BatchNorm in eval mode")
    with pytest.raises(ValueError, match="named_parameters"):
        hs.unroll(problem_of(model, model.state_dict()), 1.0, (X, Y), inner=INNER)


def test_a_model_that_is_all_frozen_is_trained():
    model = build("GELU").requires_grad_(False)
    assert_trained_alike("GELU", problem_of(model, dict(model.named_parameters())))


def test_a_frozen_part_of_lam_stays():
    lam0 = [nn.Parameter(tensor(0.5), requires_grad=tuned) for tuned in (True, False)]
    model = build("GELU")
    plain = problem_of(model, dict(model.named_parameters()))
    problem = replace(plain, inner_loss=lambda lam, *a: plain.inner_loss(sum(lam), *a), lam0=lam0)
    run = hs.ud(problem, (X, Y), (X, Y), inner=INNER, outer=hs.SGD(2, 0.1, weight_decay=1))
    assert run.lam[0] != 0.5 == run.lam[1]


@pytest.mark.parametrize("make", [nn.Dropout, nn.AlphaDropout, nn.RReLU, nn.Dropout1d])
def test_a_random_layer_has_the_same_law_in_replicas(make):
    layer, x = make(), -torch.ones(4000, 1).double()

    def loss(lam, theta, batch):  # one step of 1 gives θ the layer's mean output and mean square
        out = layer(batch[0] + 0 * theta[0])[:, 0].detach()
        return -(theta[0] * out + theta[1] * out**2) * lam

    problem, step = hs.Problem(loss, loss, tensor([0.0, 0.0]), tensor(1.0)), hs.SGD(1, 1.0)
    alone = hs.unroll(problem, 1.0, (x,), inner=step)
    both = hs.unroll(problem, hs.PerReplica(tensor([1.0, 1.0])), (x,), inner=step)
    torch.testing.assert_close(both, alone.expand(2, 2), rtol=0.15, atol=0.02)
    assert not both[0].equal(both[1])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_is_refused(dtype):
    model = build("GELU").to(dtype)
    problem = replace(problem_of(model, dict(model.named_parameters())), lam0=0.5)
    with pytest.raises(ValueError, match="float32"):
        hs.unroll(problem, 0.5, (X.to(dtype), Y.to(dtype)), inner=INNER)


def test_a_subclass_of_a_tasks_loss_is_trained_on_its_own_loss():
    task = hs.experiments.data_reweighting(n_train=20, hidden=4)
    plain = task.problem.inner_loss

    class Doubled(type(plain)):
        def __call__(self, *args):
            return 2 * super().__call__(*args)

    def theta(loss, lr):
        problem = replace(task.problem, inner_loss=loss)
        return hs.unroll(problem, problem.lam0, task.train, inner=hs.SGD(3, lr))

    torch.testing.assert_close(theta(Doubled(), 0.1), theta(plain, 0.2))


@pytest.mark.parametrize("layer", FIRST_ORDER_ONLY)
def test_a_layer_without_a_second_derivative_is_refused_but_can_be_searched(layer):
    model = build(layer)
    problem, inner = problem_of(model, dict(model.named_parameters())), hs.SGD(1, 0.05)
    with pytest.raises(ValueError, match=f"no second derivative.*{layer}"):
        hs.ud(problem, (X, Y), (X, Y), inner=inner, outer=inner)
    found = hs.cv(problem, (X, Y), (X, Y), inner=inner, candidates=[1.0]).theta
    ((model(X)[:, 0] - Y) ** 2).mean().backward()
    torch.optim.SGD(model.parameters(), lr=0.05).step()
    torch.testing.assert_close(found, dict(model.named_parameters()))
