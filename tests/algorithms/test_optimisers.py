"""Momentum and Adam, against torch.optim and finite differences."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import hostab_nb as hs

from . import by_hand
from .by_hand import assert_close, pull, ridge, ridge_inner, ridge_outer, tensor

HEAVY = hs.SGD(8, lambda k: 0.2 / k**0.5, weight_decay=0.1, batch_size=3, momentum=0.8)


def descend(peer, settings, point, gradient_at, bounds=None):
    """Take the steps of ``settings`` with a torch.optim object."""
    for t in range(1, settings.steps + 1):
        peer.param_groups[0]["lr"] = by_hand.rate(settings, t)
        point.grad = gradient_at(t)
        peer.step()
        if bounds:
            point.data.clamp_(*bounds)
    return point.detach()


@pytest.mark.parametrize("bounds", [None, (-0.25, 0.2)])
def test_inner_momentum_is_torchs(bounds):
    problem, train, _ = ridge(theta_bounds=bounds)
    theta = problem.theta0.clone().requires_grad_()
    batches = by_hand.batches(HEAVY, 7, 0, 0, 0)

    def gradient_at(k):
        batch = [x[batches[k - 1]] for x in train]
        return torch.autograd.grad(ridge_inner(problem.lam0, theta, batch).mean(), theta)[0]

    peer = torch.optim.SGD([theta], momentum=0.8, weight_decay=0.1)
    wanted = descend(peer, HEAVY, theta, gradient_at, bounds)
    assert_close(hs.unroll(problem, problem.lam0, train, inner=HEAVY), wanted)


@pytest.mark.parametrize(
    ("ours", "theirs", "options"),
    [
        (hs.SGD, torch.optim.SGD, {"momentum": 0.9}),
        (hs.SGD, torch.optim.SGD, {"momentum": 0.5, "weight_decay": 0.2}),
        (hs.Adam, torch.optim.Adam, {}),
        (hs.Adam, torch.optim.Adam, {"betas": (0.5, 0.9), "eps": 0.01, "weight_decay": 0.2}),
    ],
)
def test_the_outer_step_is_torchs(ours, theirs, options):
    problem, train, val = ridge()
    inner, outer = hs.SGD(4, 0.2), ours(12, lambda t: 0.8 / t, **options)
    lam = problem.lam0.clone().requires_grad_()

    def gradient_at(t):
        return hs.hypergradient(problem, lam.detach(), train, val, inner=inner)

    wanted = descend(theirs([lam], **options), outer, lam, gradient_at, problem.lam_bounds)
    assert_close(hs.ud(problem, train, val, inner=inner, outer=outer).lam, wanted)


@pytest.mark.parametrize(
    ("ours", "theirs", "options"),
    [(hs.SGD, torch.optim.SGD, {"momentum": 0.9}), (hs.Adam, torch.optim.Adam, {})],
)
def test_an_unused_part_of_lam_moves_as_in_torch_with_a_zero_gradient(ours, theirs, options):
    def outer_loss(lam, theta, batch):  # each validation point has a part of λ of its own
        return torch.stack([(lam[i] - 1) ** 2 for i in batch[0].tolist()])

    problem, train, _ = pull(lam0=[tensor(0.0), tensor(0.0)], outer_loss=outer_loss)
    problem = replace(problem, inner_loss=lambda lam, theta, batch: (theta - batch[0]) ** 2)
    outer = ours(6, 0.1, batch_size=1, **options)
    lam = [x.clone().requires_grad_() for x in problem.lam0]
    peer = theirs(lam, lr=0.1, **options)
    for rows in by_hand.batches(outer, 2, 0, 1):
        for x in lam:
            x.grad = torch.zeros_like(x)
        outer_loss(lam, None, (torch.tensor(rows),)).mean().backward()
        peer.step()
    run = hs.ud(problem, train, (torch.arange(2),), inner=hs.SGD(1, 0.1), outer=outer)
    assert_close(run.lam, [x.detach() for x in lam])


def test_the_hypergradient_through_momentum():
    problem, train, val = ridge()

    def f(lam):
        return ridge_outer(lam, hs.unroll(problem, lam, train, inner=HEAVY), val).mean().item()

    shifts = 1e-6 * torch.eye(2).double()
    wanted = [(f(problem.lam0 + h) - f(problem.lam0 - h)) / 2e-6 for h in shifts]
    found = hs.hypergradient(problem, problem.lam0, train, val, inner=HEAVY)
    np.testing.assert_allclose(found, wanted, rtol=1e-7)


def test_truncation_keeps_the_velocity_that_came_before():
    # From λ = 2, the velocities are -2, -2 and -1, and θ is 1, 2 and 2.5. The last step adds λ / 2.
    problem, train, val = pull()
    options = {"inner": hs.SGD(3, 0.5, momentum=0.5), "method": hs.Truncated(1)}
    assert hs.hypergradient(problem, 2.0, train, val, **options) == (2.5 - 1) / 2


def test_an_image_task_trains_with_its_momentum():
    task = hs.experiments.data_reweighting(n_train=20, hidden=4)
    problem, lam = task.problem, task.problem.lam0
    theta = [x.clone().requires_grad_() for x in problem.theta0]
    peer = torch.optim.SGD(theta, lr=0.1, momentum=0.9)
    for _ in range(3):
        peer.zero_grad()
        problem.inner_loss(lam, theta, task.train).mean().backward()
        peer.step()
    found = hs.unroll(problem, lam, task.train, inner=hs.SGD(3, 0.1, momentum=0.9))
    torch.testing.assert_close(found, theta)


PEER = torch.optim.SGD([tensor(0.0)])


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda: hs.SGD(3, 0.1, momentum=1), ValueError, "momentum must be below 1"),
        (lambda: hs.SGD(3, 0.1, momentum=-0.1), ValueError, "momentum"),
        (lambda: hs.Adam(3, 0.1, betas=0.9), TypeError, "betas must be a pair"),
        (lambda: hs.Adam(3, 0.1, betas=(0.9, 1)), ValueError, "betas must be below 1"),
        (lambda: hs.ud(*pull(), inner=hs.Adam(3, 0.1), outer=HEAVY), TypeError, "outer level"),
        (lambda: hs.ud(*pull(), inner=PEER, outer=HEAVY), TypeError, r"torch\.optim.*hs\.SGD"),
        (lambda: hs.ud(*pull(), inner=HEAVY, outer=PEER), TypeError, r"torch\.optim.*hs\.Adam"),
    ],
)
def test_bad_optimisers(call, error, cause):
    with pytest.raises(error, match=cause):
        call()
