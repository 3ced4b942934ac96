"""Take the checks away, and a right program gives the same numbers."""

import pytest
import torch
from torch import nn

import hostab_nb as hs
from hostab_nb import _checks

from .test_derivatives import regression
from .test_zoo import twice

INNER, OUTER = hs.SGD(2, 0.1, batch_size=5), hs.SGD(2, 0.1, batch_size=7)
UD, CV = {"inner": INNER, "outer": OUTER}, {"inner": INNER, "candidates": [0.5, 1.0, 2.0]}
CALLS = {
    "unroll": lambda p, train, val: hs.unroll(p, 0.7, train, inner=INNER)["0.weight"],
    "hypergradient": lambda p, *sets: hs.hypergradient(p, 0.7, *sets, inner=INNER),
    "ud": lambda *given: hs.ud(*given, **UD, test=given[2], replicas=2).history.to_numpy(),
    "resplit": lambda *given: hs.ud(*given, **UD, resplit=True).lam,
    "cv": lambda *given: hs.cv(*given, **CV).history.to_numpy(),
    "audit of UD": lambda *given: hs.audit(*given, **UD, refit=True).estimate,
    "audit of CV": lambda *given: hs.audit(*given, **CV).estimate,
    "stability": lambda p, train, val: hs.stability(
        p, train, val, [torch.cat([x[1:2], x[1:]]) for x in val], val, **UD, replicas=3
    ).to_numpy(),
    "constants": lambda *given: hs.sampled_constants(*given, **CV).gamma,
}


@pytest.mark.parametrize("middle", [nn.Dropout, twice])
@pytest.mark.parametrize("name", CALLS)
def test_the_checks_are_called_once_and_change_no_number(name, middle, monkeypatch):
    given, before = regression(middle, torch.float32, width=8), torch.get_rng_state()
    checked = CALLS[name](*given)
    assert torch.get_rng_state().equal(before)
    calls = []
    monkeypatch.setattr(_checks, "check_problem", lambda *args, **options: calls.append(args))
    unchecked = CALLS[name](*given)
    assert len(calls) == 1
    torch.testing.assert_close(unchecked, checked, rtol=0, atol=0, equal_nan=True)
