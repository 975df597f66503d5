"""RooFit's decays and their resolution models."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from hepprof.errors import InputError
from hepprof.formula.functions import cos, exp, sin, where
from hepprof.formula.nodes import Formula, Operand, as_formula, call, constant_value
from hepprof.io.rooworkspace.classes.roofit import with_last
from hepprof.io.rooworkspace.scope import Definition, Members
from hepprof.model import shapes
from hepprof.model.observables import Category
from hepprof.model.shapes import Shape
from hepprof.model.shapes.density import ONE, ZERO, total
from hepprof.model.shapes.distribution import depends_on
from hepprof.model.shapes.smearing.decay import MAX_GAUSSIANS
from hepprof.model.shapes.smearing.rates import Rate, SmearedRates, rate_at

_SIDES = {0: (1,), 1: (1, -1), 2: (-1,)}  # single-sided, double-sided and flipped
# A decay width, a frequency and a side, and the coefficients of the cosine and the sine of the frequency times |t|.
_TrueRate = tuple[Formula, Formula, int, Formula, Formula]


class _Terms(NamedTuple):
    """The arguments of `shapes.Decay` that say how the rate oscillates."""

    delta_m: Operand = 0
    delta_gamma: Operand = 0
    cosh: Operand = 1
    sinh: Operand = 0
    cos: Operand = 0
    sin: Operand = 0


def _mixing(m: Members) -> _Terms:
    return _Terms(m._dm, cosh=1 - m._tagFlav * m._delMistag, cos=m._mixState * (1 - 2 * m._mistag))


def _eigenstate(m: Members) -> _Terms:
    size, tagged = m._absLambda, m._tag * (1 - 2 * m._avgMistag)
    even, sine = (1 - m._tag * m._delMistag) * (1 + size**2) / 2, -tagged * m._CPeigenval * size * m._argLambda
    return _Terms(m._dm, cosh=even, cos=-tagged * (1 - size**2) / 2, sin=sine)


def _asymmetries(m: Members) -> _Terms:
    tagged, untagged = m._tag * (1 - 2 * m._avgMistag), 1 - m._tag * m._delMistag
    odd = tagged + m._mu * untagged
    return _Terms(m._dm, cosh=untagged + m._mu * tagged, cos=-odd * m._avgC, sin=odd * m._avgS)


def _two_charges(m: Members) -> _Terms:
    """`_wQ` is the chance of a wrong charge."""
    charge, tagged = m._rhoQ * call("sign", m._correctQ), m._tag * (1 - 2 * m._avgW)
    seen = charge * (1 - 2 * m._wQ)
    cosine, sine = (a * (1 + seen * m._acp) + d * (seen + m._acp) for a, d in ((m._avgC, m._delC), (m._avgS, m._delS)))
    return _Terms(m._dm, cosh=(1 + seen * m._acp) * (1 + m._tag * m._delW), cos=tagged * cosine, sin=-tagged * sine)


_TERMS: dict[str, Callable[[Members], _Terms]] = {
    "RooDecay": lambda m: _Terms(),
    "RooBDecay": lambda m: _Terms(m._dm, m._dgamma, m._f0, m._f1, m._f2, m._f3),
    "RooBMixDecay": _mixing,
    "RooBCPEffDecay": _eigenstate,
    "RooBCPGenDecay": _asymmetries,
    "RooNonCPEigenDecay": _two_charges,
}


def _resolutions(model: Members, share: Formula = ONE) -> Iterator[tuple[Formula, Members]]:
    """The models in a sum of them, with their shares."""
    if model.source.kind != "RooAddModel":
        yield share, model
        return
    parts = model.source["_pdfList"]
    for part, own in zip(parts, with_last(model._coefList, len(parts)), strict=True):
        yield from _resolutions(Members(model.scope, part), share * own)


def _gaussian(model: Members) -> tuple[Formula, Formula]:
    if model.source.kind == "RooGaussModel":
        return model.mean * model.msf, model.sigma * model.ssf
    if model.source.kind != "RooGExpModel":
        raise InputError(f"the resolution {model.source} is not supported")
    return as_formula(model.optional("_mean", 0) * model.optional("_meanSF", 1)), model.sigma * model.ssf


def _shape(terms: Callable[[Members], _Terms], m: Members) -> Shape | None:
    """In closed form, where all resolutions smear."""
    own, time = m.scope.observables_of(m.source, m.given), m._t
    shares, models = zip(*_resolutions(Members(m.scope, m.source["_model"])), strict=True)
    kinds = {model.source.kind for model in models}
    if [x for x in own if not isinstance(x, Category)] != [time] or "RooTruthModel" in kinds:
        return None
    biases, sigmas = zip(*map(_gaussian, models), strict=True)
    if kinds != {"RooGaussModel"} or _SIDES[m._type][0] < 0 or len(models) > MAX_GAUSSIANS:
        rates = [rate for pair in zip(shares, models, strict=True) for rate in _smeared(*pair, _true_rates(terms, m))]
        is_plain = not any(depends_on(as_formula(item), time) for rate in rates for item in rate)
        return SmearedRates(own, rates) if is_plain else None
    if any(depends_on(as_formula(item), time) for item in (m._tau, *biases, *sigmas, *shares, *terms(m))):
        return None
    whole = total(shares) if len(m.source["_model"].get("_coefList", ())) == len(models) else ONE
    fractions = [share / whole for share in shares[:-1]]
    return shapes.Decay(own, m._tau, biases, sigmas, *terms(m), fractions=fractions, two_sided=m._type == 1)


def _true_rates(terms: Callable[[Members], _Terms], m: Members) -> list[_TrueRate]:
    delta_m, split, cosh, sinh, cosine, sine = map(as_formula, terms(m))
    width, rates = 1 / m._tau, list[_TrueRate]()
    halves = [(width, 0.0)] if constant_value(split) == 0 else [(width - s * split, s) for s in (0.5, -0.5)]
    for side in _SIDES[m._type]:
        rates += [(own, ZERO, side, cosh / len(halves) + s * side * sinh, ZERO) for own, s in halves]
        if constant_value(cosine) != 0 or constant_value(sine) != 0:
            rates.append((width, delta_m, side, cosine, side * sine))
    return rates


def _smeared(share: Formula, model: Members, rates: Sequence[_TrueRate]) -> list[Rate]:
    """As in RooFit, what is smeared counts twice. That matters only in a sum of a `RooTruthModel` and other models."""
    gaussian = _gaussian(model)
    if model.source.kind == "RooGaussModel":
        return [(width, turn, *gaussian, side, share * even, share * odd) for width, turn, side, even, odd in rates]
    # Two exponentials convolve to their difference, over 1 - length * (width - i frequency).
    found: list[Rate] = []
    for width, turn, side, even, odd in rates:
        length = side * _tail_side(model) * model.rlife * model.rsf
        a, b = 1 - length * width, length * turn
        scale = share / (a * a + b * b)
        found.append((width, turn, *gaussian, side, scale * (even * a - odd * b), scale * (even * b + odd * a)))
    return [*found, _tail(model, gaussian, -_tail_side(model) * total(rate[4] * rate[5] for rate in found))]


def _tail_side(model: Members) -> int:
    return 1 if model._flip else -1


def _tail(model: Members, gaussian: tuple[Formula, Formula], size: Formula) -> Rate:
    """A Gaussian convolved with an exponential on one side, which is the density of a `RooGExpModel`."""
    return 1 / (model.rlife * model.rsf), ZERO, *gaussian, _tail_side(model), size, ZERO


def _rate(terms: Callable[[Members], _Terms], m: Members) -> Formula:
    t, rates, parts = m._t, _true_rates(terms, m), []
    for share, model in _resolutions(Members(m.scope, m.source["_model"])):
        if model.source.kind != "RooTruthModel":
            parts.append(rate_at(t, _smeared(share, model, rates)))
            continue
        for width, turn, side, even, odd in rates:
            wave = even * cos(turn * abs(t)) + odd * sin(turn * abs(t))
            parts.append(share * where(t >= 0 if side > 0 else t < 0, exp(-width * abs(t)), 0) * wave)
    return total(parts)


def _only_as_resolution(m: Members) -> Formula:
    raise InputError("it is no density, and serves only as the resolution of a decay")


VALUES: dict[str, Definition] = {
    **{kind: partial(_rate, terms) for kind, terms in _TERMS.items()},
    "RooGExpModel": lambda m: rate_at(m.x, [_tail(m, _gaussian(m), 0.5 / (m.rlife * m.rsf))]),
    "RooTruthModel": _only_as_resolution,
}
SHAPES: dict[str, Definition] = {kind: partial(_shape, terms) for kind, terms in _TERMS.items()}
