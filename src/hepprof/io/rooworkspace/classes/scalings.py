"""Combine's functions of parameters that scale a process or move its peak."""

import cmath
from collections.abc import Sequence
from operator import mul

from hepprof.formula.functions import exp, maximum, minimum
from hepprof.formula.interpolation import polynomial
from hepprof.formula.nodes import Formula, as_formula
from hepprof.io.rooworkspace.classes.roofit import product
from hepprof.io.rooworkspace.scope import Definition, Members, at_start
from hepprof.model.shapes.density import total

_TOP_MASS, _W_MASS = 172.5, 80.398


def _one_plus_terms(m: Members) -> Formula:
    return 1 + total(map(mul, m.terms_, m.coeffs_.tolist()))


def _radial_basis(m: Members) -> Formula:
    """A weighted sum of Gaussians around the points that it goes through."""
    points, ends = dict(m.v_map), dict(m.r_map)
    units = [(ends[k][1] - ends[k][0]) / m.axis_pts_ if m.optional("rescaleAxis") else 1.0 for k in range(m.ndim_)]
    axes = [(x, points[k].tolist(), 1 / (units[k] * m.eps_)) for k, x in enumerate(m.vars_)]
    return total(
        weight * exp(-total(((x - along[i]) * scale) ** 2 for x, along, scale in axes))
        for i, weight in enumerate(m.w_.tolist())
    )


def _wilson_polynomial(m: Members) -> Formula:
    """Its terms are named `a`, `a_b` or `a_2`. Those with a coefficient that the model lacks are left out."""
    known = {node.name: value for node, value in zip(m.source["terms_"], m.terms_, strict=True)}
    result = as_formula(m.offset_)
    for term, size in m.coeffs_:
        first, *others = [part for part in term.split("_") if part][:2]
        names = [first, *(first if name == "2" else name for name in others)]
        if all(name in known for name in names):
            result += size * product([known[name] for name in names])
    return result


def _taylor(m: Members) -> Formula:
    steps = [x - centre for x, centre in zip(m._x, m._x0, strict=True)]
    terms = zip(m._terms.tolist(), m._trackers, strict=True)
    return total(size * product([steps[int(index)] for index in indices]) for size, indices in terms)


def _loop(mass: float, inside: float, is_vector: bool = False) -> complex:
    """The amplitude of a particle in the loop to two photons or gluons, at leading order."""
    tau = (mass / (2 * inside)) ** 2
    f = cmath.asin(tau**0.5) ** 2
    return -(2 * tau**2 + 3 * tau + 3 * (2 * tau - 1) * f) / tau**2 if is_vector else 2 * (tau + (tau - 1) * f) / tau**2


def _loop_ratio(m: Members, to_photons: bool) -> Formula:
    """As in Combine, the amplitudes stay those of the masses that the model starts with."""
    mass = at_start(m.mH_)
    amplitudes = [_loop(mass, _TOP_MASS), _loop(mass, at_start(m.mb_))]
    couplings: Sequence[Formula] = [m.ct_, m.cb_]
    if to_photons:
        amplitudes = [4 / 3 * amplitudes[0], amplitudes[1] / 3, _loop(mass, _W_MASS, is_vector=True)]
        couplings = [*couplings, m.cW_]
    real = total(c * a.real for c, a in zip(couplings, amplitudes, strict=True)) + m.optional("X_", 0)
    imaginary = total(c * a.imag for c, a in zip(couplings, amplitudes, strict=True))
    return as_formula((real**2 + imaginary**2) / abs(sum(amplitudes)) ** 2)


VALUES: dict[str, Definition] = {
    **{f"CMSHggFormulaA{n}": lambda m: (m.p0_ + m.p1_) * (_one_plus_terms(m) + m.p2_ + m.p3_) for n in (1, 2)},
    **{f"CMSHggFormulaB{n}": lambda m: m.p0_ * maximum(_one_plus_terms(m), 0.01) for n in (1, 2)},
    "CMSHggFormulaC1": _one_plus_terms,
    **{f"CMSHggFormulaD{n}": lambda m: minimum(m.p0_ + m.p1_, 1) for n in (1, 2)},
    "RooSplineND": _radial_basis,
    "RooEFTScalingFunction": _wilson_polynomial,
    "RooTaylorExpansion": _taylor,
    "SimpleTaylorExpansion1D": lambda m: polynomial(m.x_ - m.x0_, m.ci_.tolist()),
    **{f"RooScaleHGamGamLOSM{extra}": lambda m: _loop_ratio(m, to_photons=True) for extra in ("", "PlusX")},
    **{f"RooScaleHGluGluLOSM{extra}": lambda m: _loop_ratio(m, to_photons=False) for extra in ("", "PlusX")},
}
