import math
import tracemalloc

import numpy as np
import pytest
import torch

import hostab_nb as hs

STILL = hs.SGD(steps=0, lr=0.0)


def data(*values):
    return (torch.tensor(values, dtype=torch.float64),)


def direct(f, **options):
    """A problem whose f(lam, z) is given outright."""

    def loss(lam, theta, batch):
        return f(lam, batch[0])

    return hs.Problem(loss, loss, data(0)[0][0], data(0)[0][0], **options)


LINEAR = direct(lambda lam, z: lam * z, lam_bounds=(-1, 1))


def test_gradient_descent_matches_a_loop_by_hand():
    sets = [[math.pi] + [math.pi / 2] * 9, [0.0] + [math.pi / 2] * 9]
    probes, lam, expected = np.array([1.5, 0.0, 1.0]), np.zeros(2), []
    for _ in range(6):
        change = np.sin(lam[0] + probes) - np.sin(lam[1] + probes)
        expected.append([abs(change).max(), abs(change).argmax(), abs(lam[0] - lam[1])])
        lam = lam - 0.1 * np.cos(lam[:, None] + sets).mean(1)
    twins = hs.stability(
        direct(lambda lam, z: torch.sin(lam + z)),
        *(data(*z) for z in ([0], *sets, probes)),
        inner=STILL,
        outer=hs.SGD(5, lr=0.1),
        replicas=1,
    )
    np.testing.assert_allclose(twins[["stability", "probe", "distance"]], expected, atol=1e-14)
    assert twins["stderr"].isna().all()


def test_sgd_has_the_exact_mean_and_standard_error():
    # The twins part by 2 α each time the odd point is drawn, a binomial number of times.
    m, T, alpha, replicas = 4, 8, 0.05, 4000
    twins = hs.stability(
        LINEAR,
        *(data(0), data(1, 0.5, -0.5, 0), data(-1, 0.5, -0.5, 0), data(1)),
        inner=STILL,
        outer=hs.SGD(T, lr=alpha, batch_size=1, sampling="iid"),
        replicas=replicas,
        record_every=5,
    )
    assert twins.step.tolist() == [0, 5, 8]
    error = 2 * alpha * math.sqrt(T * (m - 1) / m**2 / replicas)  # larger if they were not coupled
    assert twins["stderr"].iloc[-1] == pytest.approx(error, rel=0.05)
    assert twins.stability.iloc[-1] == pytest.approx(2 * alpha * T / m, abs=4 * error)


def test_cv_gives_the_expected_range_of_its_candidates():
    # One twin keeps the least of t uniform draws on [-1, 1], and the other the greatest.
    sets = data(0), data(1), data(-1), data(1)
    twins = hs.stability(LINEAR, *sets, inner=STILL, candidates=5, replicas=2000)
    exact = 2 * (twins.step - 1) / (twins.step + 1)
    assert ((twins.stability - exact).abs() <= 4 * twins["stderr"]).all()


def test_the_mean_is_taken_before_the_absolute_value():
    # The twins part as far to one side as to the other, by the sign of their shared start.
    start = hs.PerReplica(data(-0.5, 0.5)[0])
    loss = lambda lam, theta, b: b[0] * lam**2 / 2 + b[1] * lam  # noqa: E731
    sets = [data(z) + data(w) for z, w in [(0, 0), (1, 0), (-1, 0), (0, 1)]]
    problem = hs.Problem(loss, loss, data(0)[0], start)
    last = hs.stability(problem, *sets, inner=STILL, outer=hs.SGD(1, 0.1), replicas=2).iloc[-1]
    assert (last.stability, last.distance) == pytest.approx((0, 0.1))


def test_a_diverged_pair_is_counted_and_left_out():
    problem = direct(lambda lam, z: z * lam + 0 * (1 + lam).log())
    val, neighbour = (hs.PerReplica(data([0.1], [z], [0.1])) for z in (5, 0))
    neighbour.value[0][[0, 2]] = 0.3
    sets = data(0), val, neighbour, data(1)
    twins = hs.stability(problem, *sets, inner=STILL, outer=hs.SGD(1, lr=1.0), replicas=3)
    assert twins.diverged.tolist() == [0, 1]
    assert twins.stability.tolist() == pytest.approx([0, 0.2])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"neighbour": data(5, 5, 3)}, "differs from val in 2 points"),
        ({"neighbour": data(1, 2)}, "neighbour has 2 points and val 3"),
        ({"neighbour": hs.PerReplica(data([1, 2, 3]))}, "neighbour has 1 replicas"),
        ({"probes": data([1, 2])}, "an example of probes must be shaped"),
        ({"probes": data(math.nan)}, r"probes\[0\] holds NaN"),
        ({"outer": None}, "exactly one of"),
        ({"candidates": 3}, "exactly one of"),
        ({"record_every": 0}, "record_every"),
    ],
)
def test_bad_arguments(change, message):
    good = dict(val=data(1, 2, 3), neighbour=data(0, 2, 3), probes=data(1), outer=hs.SGD(1, 0.1))
    with pytest.raises(ValueError, match=message):
        hs.stability(LINEAR, data(0), inner=STILL, **good | change)


@pytest.mark.parametrize("tuner", [{"outer": hs.SGD(3, 0.1, batch_size=2)}, {"candidates": [1.0]}])
def test_no_tensor_or_array_has_an_entry_for_each_point_of_each_replica(tuner):
    m, replicas = 10_000, 1000
    sizes = []

    class Sizes(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if func is torch.Tensor.mean:  # of the losses, which is outside vmap
                sizes.append(args[0].numel())
            return func(*args, **(kwargs or {}))

    def outer_loss(lam, theta, batch):
        scored.append(len(batch[0]))
        return (theta - batch[0]) ** 2

    scored, zero = [], torch.tensor(0.0)
    problem = hs.Problem(lambda lam, w, z: (w - lam + z[0]) ** 2, outer_loss, zero, zero)
    val, few = (torch.linspace(0, 1, m),), (torch.zeros(2),)
    tracemalloc.start()  # it sees NumPy's arrays
    with Sizes():
        hs.stability(problem, few, val, val, few, inner=hs.SGD(1, 0.1), replicas=replicas, **tuner)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8 * m * replicas / 2 and max(sizes) < m * replicas / 5
    assert "candidates" in tuner or scored[-1] == scored[-3] == 2
