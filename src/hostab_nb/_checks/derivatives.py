"""Autograd against finite differences, once before a run.

A hypergradient is made of three derivatives: of φ in θ, of that gradient in (λ, θ), and of ℓ in
(λ, θ). One cheap test of their sum settles the usual case. If it fails, each term is examined with
care and at two points, since a false alarm would stop a sound run.
"""

import torch

from .._basics import CHECKS, DerivativeWarning, WrongDerivative, warn
from .._engine import Setup, Trial
from ..problem import Problem
from .float64 import InFloat64
from .trial_point import Term, TrialPoint, slope_along

_ATTEMPTS = 6  # at a point where the losses are defined


def wrong_derivative(problem: Problem, cause: str) -> None:
    """Refuse the run, unless the problem says that an inexact derivative is meant."""
    if problem.exact:
        raise WrongDerivative(f"{cause}. If this is meant, give Problem(..., exact=False).")
    warn(f"{cause}. The run follows autograd.", DerivativeWarning)


def require_derivatives(setup: Setup, on_train: Trial, on_val: Trial | None) -> None:
    """Check each derivative that the run needs. One that cannot be checked counts as wrong."""
    terms = _terms_to_check(setup, has_outer_loss=on_val is not None)
    if not terms:
        return
    try:
        wrong = _wrong_terms(setup, on_train, on_val or on_train, terms)
    except Exception as error:
        if Term.SECOND in terms:
            _require_second_derivative(setup, on_train)
        last_line = str(error).strip().rpartition("\n")[2]
        wrong_derivative(
            setup.problem,
            "the derivatives cannot be checked by finite differences, for which the losses must "
            f"work in float64 beside lam0 and theta0 ({type(error).__name__}: {last_line})",
        )
        return
    for term in wrong:
        advice = "; or tune with cv, which needs no such derivative" if term != Term.FIRST else ""
        wrong_derivative(
            setup.problem,
            f"autograd gets {term.value} wrong, by finite differences. Look for a .detach(), "
            ".item() or NumPy call, a checkpointed layer, an Embedding's padding_idx, or an "
            f"operation without a second derivative (weight_norm is one){advice}",
        )


def _terms_to_check(setup: Setup, has_outer_loss: bool) -> list[Term]:
    """The package's own losses are left out: its tests hold them to finite differences."""
    terms = []
    if setup.inner.steps and not _is_ours(setup.problem.inner_loss):
        terms.append(Term.FIRST)
        if setup.order == 2:
            terms.append(Term.SECOND)
    if has_outer_loss and setup.order and not _is_ours(setup.problem.outer_loss):
        terms.append(Term.OUTER)
    return terms


def _is_ours(loss: object) -> bool:
    return "_derivatives_are_tested" in vars(type(loss))  # not inherited, as for the fast unroll


def _wrong_terms(setup: Setup, on_train: Trial, on_val: Trial, terms: list[Term]) -> list[Term]:
    """The terms that are wrong at two points. At one, a kink might be to blame."""
    suspects = None
    for attempt in range(_ATTEMPTS):
        try:
            with InFloat64():
                point = TrialPoint(setup, on_train, on_val, terms, attempt)
                if suspects is None and point.agrees(terms):
                    return []
                wrong = [term for term in suspects or terms if point.is_wrong(term)]
        except Exception as error:  # this point may lie outside a loss's domain
            failure = error
            continue
        if suspects or not wrong:
            return wrong
        suspects = wrong
    if suspects:
        return suspects
    raise failure


def _require_second_derivative(setup: Setup, on_train: Trial) -> None:
    """Differentiate one inner step at the start, as the run would, and explain any refusal."""
    lam, theta, batch = on_train.arguments(setup)
    with torch.enable_grad(), setup.sandbox.at(CHECKS, 0):
        phi = setup.inner_loss.single(lam, theta, batch).mean()
        ones = [torch.ones_like(x) for x in lam + theta]
        try:
            slope = slope_along(phi, theta, ones[len(lam) :], create_graph=True)
            slope_along(slope, lam + theta, ones, create_graph=False)
        except RuntimeError as error:
            raise ValueError(
                f"inner_loss has no second derivative, which a hypergradient needs ({error}). "
                "Replace that operation (an EmbeddingBag by an Embedding and a mean, sparse=True "
                "by sparse=False), or tune with cv"
            ) from error
