"""RooFit's decays and their resolution models."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from hepprof.errors import InputError
from hepprof.formula.functions import cos, exp, sin, where
from hepprof.formula.nodes import Formula, Operand, as_formula, constant_value
from hepprof.io.rooworkspace.classes.roofit import with_last
from hepprof.io.rooworkspace.scope import Definition, Members
from hepprof.model import shapes
from hepprof.model.observables import Category
from hepprof.model.shapes import Shape
from hepprof.model.shapes.density import ONE, ZERO, total
from hepprof.model.shapes.distribution import depends_on
from hepprof.model.shapes.smearing.decay import MAX_GAUSSIANS
from hepprof.model.shapes.smearing.exponentials import SmearedExponential

_SIDES = {0: (1,), 1: (1, -1), 2: (-1,)}  # single-sided, double-sided and flipped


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


_TERMS: dict[str, Callable[[Members], _Terms]] = {
    "RooDecay": lambda m: _Terms(),
    "RooBDecay": lambda m: _Terms(m._dm, m._dgamma, m._f0, m._f1, m._f2, m._f3),
    "RooBMixDecay": _mixing,
    "RooBCPEffDecay": _eigenstate,
    "RooBCPGenDecay": _asymmetries,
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
    """In closed form, where all resolutions are Gaussian."""
    own, time = m.scope.observables_of(m.source, m.given), m._t
    shares, models = zip(*_resolutions(Members(m.scope, m.source["_model"])), strict=True)
    if (
        [x for x in own if not isinstance(x, Category)] != [time]
        or _SIDES[m._type][0] < 0
        or len(models) > MAX_GAUSSIANS
        or any(model.source.kind != "RooGaussModel" for model in models)
    ):
        return None
    biases, sigmas = zip(*map(_gaussian, models), strict=True)
    if any(depends_on(as_formula(item), time) for item in (m._tau, *biases, *sigmas, *shares, *terms(m))):
        return None
    whole = total(shares) if len(m.source["_model"].get("_coefList", ())) == len(models) else ONE
    fractions = [share / whole for share in shares[:-1]]
    return shapes.Decay(own, m._tau, biases, sigmas, *terms(m), fractions=fractions, two_sided=m._type == 1)


def _smeared(t: Formula, model: Members, side: int, width: Formula, frequency: Formula) -> tuple[Formula, Formula]:
    """exp(-width u) times the cosine and the sine of frequency * u, for u = side * t above 0, through a model.

    As in RooFit, what is smeared counts twice. That matters only in a sum of a `RooTruthModel` and other models.
    """
    if model.source.kind == "RooTruthModel":
        decay = where(t >= 0 if side > 0 else t < 0, exp(-width * abs(t)), 0)
        return decay * cos(frequency * abs(t)), decay * sin(frequency * abs(t))
    real, imag = (part.value for part in SmearedExponential(width, frequency, *_gaussian(model), side).at(t))
    if model.source.kind == "RooGaussModel":
        return real, imag
    # Two exponentials convolve to their difference, over 1 - length * (width - i frequency).
    length = side * _tail_side(model) * model.rlife * model.rsf
    real, a, b = real - 2 * length * _tailed(model, t), 1 - length * width, length * frequency
    return (real * a + imag * b) / (a * a + b * b), (imag * a - real * b) / (a * a + b * b)


def _tail_side(model: Members) -> int:
    return 1 if model._flip else -1


def _tailed(model: Members, t: Formula) -> Formula:
    """The density of a `RooGExpModel`: a Gaussian convolved with an exponential on one side."""
    length: Formula = model.rlife * model.rsf
    return 0.5 * SmearedExponential(1 / length, ZERO, *_gaussian(model), _tail_side(model)).at(t)[0].value / length


def _rate(terms: Callable[[Members], _Terms], m: Members) -> Formula:
    delta_m, split, cosh, sinh, cosine, sine = map(as_formula, terms(m))
    width, parts = 1 / m._tau, []
    for share, model in _resolutions(Members(m.scope, m.source["_model"])):
        for side in _SIDES[m._type]:
            halves = [(width - s * split, 0.5 * cosh + s * side * sinh) for s in (0.5, -0.5)]
            for own, size in [(width, cosh)] if constant_value(split) == 0 else halves:
                parts.append(share * size * _smeared(m._t, model, side, own, ZERO)[0])
            real, imag = _smeared(m._t, model, side, width, delta_m)
            parts.append(share * (cosine * real + side * sine * imag))
    return total(parts)


def _only_as_resolution(m: Members) -> Formula:
    raise InputError("it is no density, and serves only as the resolution of a decay")


VALUES: dict[str, Definition] = {
    **{kind: partial(_rate, terms) for kind, terms in _TERMS.items()},
    "RooGExpModel": lambda m: _tailed(m, m.x),
    "RooTruthModel": _only_as_resolution,
}
SHAPES: dict[str, Definition] = {kind: partial(_shape, terms) for kind, terms in _TERMS.items()}
