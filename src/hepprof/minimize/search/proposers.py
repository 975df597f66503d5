"""Which proposers a model needs. -ln L is convex in linear yields, so only the coordinates found here hide minima."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from hepprof.arrays import Floats, Mask
from hepprof.formula.derivatives import gradient
from hepprof.formula.nodes import Call, Formula, walk
from hepprof.likelihood.likelihood import Likelihood
from hepprof.minimize.local.local import Minimum
from hepprof.minimize.search.couplings import Couplings, Screen
from hepprof.minimize.search.forms import PERIODIC, POLYNOMIAL, beyond_squares, forms_of, is_localised, turns_back
from hepprof.minimize.search.pool import Cases, Proposer
from hepprof.minimize.search.shapes import Feasible, Mixtures, Restarts, Stranded, Tails
from hepprof.model.restarts import Restarted

_FEW_FACTORS = 12
_SAME = 0.01  # in -ln L


@dataclass(frozen=True)
class _Proposers:
    """`shaping` are the unconstrained parameters of shapes; `exchangeable` are their positions, widths and slopes."""

    shaping: Mask
    exchangeable: Mask
    of_channels: list[Proposer]
    of_functions: list[Proposer]


def proposers_of(cases: Cases, is_local: bool = False) -> list[Proposer]:
    """All that these cases need. A local fit only chooses the envelopes' functions, and looks for a possible start."""
    likelihood = cases.likelihood
    if "proposers" not in likelihood.cache:
        likelihood.cache["proposers"] = _find(likelihood)
    found: _Proposers = likelihood.cache["proposers"]
    feasible = Feasible(found.shaping)
    if likelihood.envelopes is None or cases.held[likelihood.envelopes.positions].all():
        return [feasible] if is_local else [feasible, *found.of_channels, *found.of_functions]
    from hepprof.likelihood.categories import categories_of
    from hepprof.minimize.search.choices import Choices

    choices = Choices(partial(proposers_of, is_local=is_local))
    if len(categories_of(likelihood)) == 1:
        return [choices]
    return [choices, feasible, *found.of_channels * (not is_local)]


def distinct(cases: Cases, x: Floats, nll: float, known: Sequence[Minimum]) -> bool:
    """Whether a minimum of the first case is none of those known, nor one of them in another guise.

    Components may have been exchanged, or a phase be a period further. Two minima are one unless
    -ln L rises somewhere between them.
    """
    proposers: _Proposers = cases.likelihood.cache["proposers"]
    if any(isinstance(one, Screen) and one.is_beyond(x) for one in proposers.of_channels):
        return False
    shaping = proposers.exchangeable
    for other in known:
        if abs(other.nll - nll) < _SAME and np.count_nonzero(shaping) > 1:
            pair = np.array([x[shaping], other.x[shaping]])
            if np.ptp(np.sort(pair), axis=0).sum() < 0.05 * np.ptp(pair, axis=0).sum():
                return False
    ends = np.array([(other.nll, *other.x) for other in known])
    between = x + np.array([0.1, 0.3, 0.5, 0.8])[:, None, None] * (ends[:, 1:] - x)
    found = cases.evaluate(np.zeros(4 * len(known), dtype=np.intp), between.reshape(-1, len(x))).nll.reshape(4, -1)
    return bool((found.max(axis=0) > np.maximum(ends[:, 0], nll) + _SAME).all())


def _find(likelihood: Likelihood) -> _Proposers:
    shaping, exchangeable = np.zeros((2, len(likelihood.names)), dtype=bool)
    found = _Proposers(shaping, exchangeable, list(_of_formulas(likelihood)), [])
    if (templates := likelihood.templates) is not None:
        from hepprof.minimize.search.variations import Factors, Variations

        if len(templates.interpolated):
            found.of_channels.append(Variations(templates.interpolated))
        factors = templates.parameters[templates.parameters < likelihood.outer]
        factors = factors[~(likelihood.constraints.constrained | likelihood.fixed)[factors]]
        is_uncertain = len(templates.interpolated) or likelihood.outer < len(likelihood.names)
        signed = {likelihood.names[index] for index in factors if likelihood.lower[index] < 0}
        if (
            1 < len(factors) <= _FEW_FACTORS
            and not likelihood.is_large
            and (is_uncertain or _are_multiplied(likelihood, signed))
        ):
            found.of_channels.append(Factors(factors))
    if likelihood.components:
        _add_shapes(likelihood, found)
    return found


def _are_multiplied(likelihood: Likelihood, names: set[str]) -> bool:
    scales = (formula for part in likelihood.all_parts for formula in part.scales())
    return len(names) > 1 and any(len(names.intersection(forms_of([formula]))) > 1 for formula in scales)


def _of_formulas(likelihood: Likelihood) -> Iterator[Proposer]:
    scales = [formula for part in likelihood.all_parts for formula in part.scales()]
    arguments = [f for component in likelihood.components for shape in component.shape.walk() for f in shape.formulas]
    constrained, position = likelihood.constraints.constrained, likelihood.position
    # Imported nuisance parameters' interpolations, and a shape's widths and squared coefficients, hide no other fit.
    in_scales = forms_of(scales)
    turning = {n for n, f in in_scales.items() if (POLYNOMIAL in f if constrained[position[n]] else turns_back(f))}
    signed = {name for name in beyond_squares(arguments) if not constrained[position[name]]}
    turning |= {name for name, forms in forms_of(arguments).items() if POLYNOMIAL in forms and name in signed}
    rates: dict[str, list[Formula]] = {n: [] for n in turning if any(map(is_localised, in_scales.get(n, ())))}
    for node in walk([*scales, *arguments]):
        if isinstance(node, Call) and node.operation in PERIODIC:
            for name, rate in gradient(node.operands[0]).items():
                if name in position and not constrained[position[name]]:
                    rates.setdefault(name, []).append(rate)
    for name, own in rates.items():
        if not likelihood.fixed[position[name]]:
            yield Screen(likelihood, position[name], own)
    # Beyond a ridge of a periodic function lie only its repeats.
    if turning := {name for name in turning if not rates.get(name)}:
        yield Couplings(np.array(sorted(position[name] for name in turning)))


def _add_shapes(likelihood: Likelihood, found: _Proposers) -> None:
    from hepprof.minimize.search.features import Feature, features_of, unconstrained
    from hepprof.minimize.search.peaks import Exchanges, Peak
    from hepprof.model.shapes import Bernstein, Chebyshev, Steps, Sum

    groups: dict[tuple[int | None, int | None], list[Feature]] = {}
    for feature in (features := list(features_of(likelihood))):
        for index in feature.positions:
            groups.setdefault((index, None), []).append(feature)
        if not feature.positions and feature.scale is not None:
            groups.setdefault((None, feature.scale), []).append(feature)
    peaks = [Peak(likelihood, position, own) for (position, _), own in groups.items()]
    found.of_channels.extend([*peaks, Exchanges(peaks)] if len(peaks) > 1 else peaks)
    tails = {index for one in features if one.has_width for index in np.flatnonzero(one.shaping & ~likelihood.fixed)}
    if tails := tails.difference(*(peak.coordinates for peak in peaks)):
        found.of_channels.append(Tails(np.array(sorted(tails))))
    starts: dict[tuple[str, int], Floats] = {}
    restarted = np.zeros(len(likelihood.names), dtype=bool)
    for index, name in enumerate(likelihood.names):
        if isinstance(parameter := likelihood.parameters[name], Restarted):
            restarted[index] = True
            for count, value in enumerate(parameter.restarts):
                starts.setdefault((parameter.function, count), np.full(len(restarted), np.nan))[index] = value
    if starts:
        found.of_functions.append(Restarts(np.array(list(starts.values()))))
    components = likelihood.components
    found.shaping[:] = unconstrained(likelihood, (s for component in components for s in component.shape.symbols))
    shapes = (shape for component in components for shape in component.shape.walk() if not shape.children)
    curved = (
        s for shape in shapes if not isinstance(shape, Bernstein | Chebyshev | Steps | Sum) for s in shape.symbols
    )
    screened = np.logical_or.reduce([restarted, *(peak.shaping for peak in peaks)])
    masks = np.zeros((len(components), len(restarted)), dtype=bool)
    for mask, component in zip(masks, components, strict=True):
        mask[[likelihood.position[parameter.name] for parameter in component.parameters]] = True
    found.exchangeable[:] = unconstrained(likelihood, curved)
    found.of_functions.append(Stranded(found.shaping, found.exchangeable & ~restarted, screened, masks))
    if len(components) > 1 and likelihood.envelopes is None:
        first = len(likelihood.evaluators) - len(likelihood.parts)
        places = [place for place, part in enumerate(likelihood.parts, first) if hasattr(part, "components")]
        found.of_functions.append(Mixtures(np.flatnonzero(found.exchangeable & ~restarted), places))
