"""Problems built from an nn.Module."""

import copy
import math

import pytest
import torch
from torch import nn
from torch.func import functional_call

import hostab_nb as hs

from .by_hand import assert_close, assert_identical, points

DATA = points(8, 0), points(6, 1)
GD = hs.SGD(3, 0.1)


def network(*middle, first=()):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        layers = [nn.Linear(2, 4), *(make() for make in middle), nn.Tanh(), nn.Linear(4, 1)]
        return nn.Sequential(*first, *layers).double()


def problem_of(model, buffers=dict):
    def outer(lam, theta, batch):
        return (functional_call(model, (theta, buffers()), batch[0]).squeeze(-1) - batch[1]) ** 2

    def inner(lam, theta, batch):
        return outer(lam, theta, batch) + lam.exp() * sum((w**2).sum() for w in theta.values())

    theta0 = {key: w for key, w in model.named_parameters() if w.requires_grad}
    return hs.Problem(inner, outer, theta0, lam0=-2.0, lam_bounds=(-4, 0))


def unchanged(model, state):
    return all(x.equal(state[key]) for key, x in model.state_dict().items())


def test_the_inner_run_is_torchs_own_sgd():
    model = network()
    model[0].bias.requires_grad_(False)
    theta = hs.unroll(problem_of(model), -2.0, DATA[0], inner=hs.SGD(5, 0.1, weight_decay=0.3))
    trained = {key: w for key, w in model.named_parameters() if w.requires_grad}
    peer = torch.optim.SGD(trained.values(), lr=0.1, weight_decay=0.3 + 2 * math.exp(-2))
    for _ in range(5):
        peer.zero_grad()
        nn.functional.mse_loss(model(DATA[0][0]).squeeze(-1), DATA[0][1]).backward()
        peer.step()
    assert_close(theta, trained)


def transformer():
    layer = nn.TransformerEncoderLayer(4, 2, 3, batch_first=True).eval()
    return nn.Sequential(nn.Unflatten(1, (1, 4)), layer, nn.Flatten())


LAYERS = {
    "dropout": nn.Dropout,
    "LayerNorm": lambda: nn.LayerNorm(4),
    "BatchNorm in eval mode": lambda: nn.BatchNorm1d(4).eval(),
    "BatchNorm without statistics": lambda: nn.BatchNorm1d(4, track_running_stats=False),
    "transformer": transformer,
}


@pytest.mark.parametrize("layer", LAYERS)
def test_hypergradients_through_layers(layer):
    model = network(LAYERS[layer])
    inner, outer = problem_of(model), problem_of(copy.deepcopy(model).eval())
    problem = hs.Problem(inner.inner_loss, outer.outer_loss, inner.theta0, inner.lam0)

    def f(lam):
        theta = hs.unroll(problem, lam, DATA[0], inner=GD)
        return problem.outer_loss(lam, theta, DATA[1]).mean().item()

    slope = (f(-2 + 1e-6) - f(-2 - 1e-6)) / 2e-6
    assert hs.hypergradient(problem, -2, *DATA, inner=GD).item() == pytest.approx(slope, rel=1e-6)


@pytest.mark.parametrize("replicas", [None, 2])
@pytest.mark.parametrize("layer", LAYERS)
def test_the_model_is_left_as_it_was(tune, layer, replicas):
    model = network(LAYERS[layer])
    state = copy.deepcopy(model.state_dict())
    run = tune(problem_of(model), *DATA, inner=GD, replicas=replicas)
    assert run.diverged == 0 and unchanged(model, state)
    assert torch.backends.mha.get_fastpath_enabled() and torch.backends.cuda.flash_sdp_enabled()
    assert all(w.grad is None and isinstance(w, nn.Parameter) for w in model.parameters())


@pytest.mark.parametrize(
    "source",
    [
        lambda model: {},
        lambda model: dict(model.named_buffers()),
        lambda model: {key: x.detach() for key, x in model.named_buffers()},
        lambda model: {key: x.clone() for key, x in model.named_buffers()},
    ],
    ids=["not passed", "passed", "as in a state_dict", "copied once"],
)
def test_batchnorm_in_training_mode_is_refused_with_its_buffers_intact(tune, source):
    model = network(lambda: nn.BatchNorm1d(4))
    state, buffers = copy.deepcopy(model.state_dict()), source(model)
    with pytest.raises(ValueError, match=r"BatchNorm1d.*model\.eval\(\)"):
        tune(problem_of(model, lambda: buffers), *DATA, inner=GD)
    assert unchanged(model, state) and all(x.equal(state[key]) for key, x in buffers.items())


def test_batchnorm_works_on_buffers_that_are_copied_for_each_call(tune):
    model = network(lambda: nn.BatchNorm1d(4))
    state = copy.deepcopy(model.state_dict())
    problem = problem_of(model, lambda: {key: x.clone() for key, x in model.named_buffers()})
    stateless = problem_of(network(LAYERS["BatchNorm without statistics"]))
    assert_close(*(tune(p, *DATA, inner=GD).history.to_numpy() for p in (problem, stateless)))
    assert unchanged(model, state)


@pytest.mark.parametrize(
    "buffer", [torch.tensor(math.nan), torch.eye(2).to_sparse(), torch.tensor(1j)]
)
def test_a_constant_buffer_is_no_obstacle(tune, buffer):
    model = network()
    model.register_buffer("constant", buffer)
    assert_identical(*(tune(problem_of(each), *DATA) for each in (model, network())))


def test_a_buffer_update_is_refused_even_if_it_changes_nothing_at_first():
    model = network()
    nn.utils.parametrizations.spectral_norm(model[-1])  # one row: its power iteration has settled
    with pytest.raises(ValueError, match="buffers of _SpectralNorm"):
        hs.ud(problem_of(model), *DATA, inner=GD, outer=GD)


def test_a_layer_that_overwrites_its_input_is_refused(tune):
    with pytest.raises(ValueError, match="inner_loss changes its batch in place"):
        tune(problem_of(network(first=[nn.Dropout(inplace=True)])), *DATA, inner=GD)


@pytest.mark.parametrize("decay", [0, 0.1])
@pytest.mark.parametrize("name", ["inner_loss", "outer_loss"])
def test_forgetting_functional_call_is_caught(tune, name, decay):
    model = network()
    losses = vars(problem_of(model))
    losses[name] = lambda lam, theta, batch: (
        (model(batch[0]).squeeze(-1) - batch[1]) ** 2 * (lam.exp() if name == "inner_loss" else 1)
    )
    with pytest.raises(ValueError, match=f"{name}.*functional_call"):
        tune(hs.Problem(**losses), *DATA, inner=hs.SGD(3, 0.1, weight_decay=decay))


@pytest.mark.parametrize("wrong", [lambda model: model, lambda model: model.parameters()])
def test_a_module_in_place_of_its_parameters(wrong):
    with pytest.raises(TypeError, match=r"theta0.*dict\(model.named_parameters\(\)\)"):
        hs.Problem(**vars(problem_of(network())) | {"theta0": wrong(network())})
