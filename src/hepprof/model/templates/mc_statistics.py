"""Barlow and Beeston's likelihood: the count of MC events behind each yield is a Poisson measurement.

Samples that always scale together form a *pool* with one parameter in each bin, since their proportions are known
before the fit. So nothing here depends on a parameter's value, its units, or on which one is of interest.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hepprof.arrays import Floats, Mask
from hepprof.formula.nodes import Call, Constant, Formula, Symbol, walk
from hepprof.model.constraints import Poisson
from hepprof.model.parameters import Nuisance, Parameter
from hepprof.model.templates.modifiers import BinFactors, BinShifts, ShapeFactor
from hepprof.model.templates.quadratic import Quadratic
from hepprof.model.templates.samples import Sample, tables_of

MC_STAT_GROUP = "mc_stat"
_MAX_FACTORS = 16  # second derivatives cost the cube of this; longer products stay formulas
_LARGEST_ERROR = 2.0  # relative; beyond it weights of both signs cancel, and the error is taken as Gaussian
_TOKEN = 1e-3  # of the weight of a sample's events
_NO_EVENT = Poisson(0, 1)


@dataclass(frozen=True, eq=False, kw_only=True)
class PartialFactors(BinFactors):
    """Multiplies bin i by `1 + shares[i] * (parameters[i] - 1)`."""

    shares: Floats


def factors_of(scale: Formula) -> tuple[float, list[Formula]]:
    """A constant, and the parameters and formulas whose product with it is the scale."""
    constant, factors, pending = 1.0, list[Formula](), [scale]
    while pending:
        match node := pending.pop():
            case Constant(value=value):
                constant *= value
            case Call(operation="mul", operands=operands) if len(factors) + len(pending) < _MAX_FACTORS:
                pending += operands
            case Call(operation="div", operands=(operand, Constant(value=value))) if value:
                pending += [operand, Constant(1 / value)]
            case _:
                factors.append(node)
    return constant, factors


def is_scale(factor: Formula | None) -> bool:
    """Whether a factor sets a sample's size, as a free parameter or a formula does, rather than varies it."""
    return factor.constraint is None if isinstance(factor, Parameter) else factor is not None


def barlow_beeston(channel: str, samples: Sequence[Sample]) -> Iterator[tuple[Sample, BinFactors | BinShifts]]:
    """The per-bin modifiers of a channel's samples, which all have variances.

    The pool with the fewest factors, or of those the largest, is named for the channel; the rest for a sample too.
    """
    pools: dict[frozenset[Hashable], list[Sample]] = {}
    numbers: dict[Hashable, int] = {}
    for sample in sorted(samples, key=lambda sample: sample.name):
        pools.setdefault(_scaling(sample, numbers), []).append(sample)
    ranked = sorted(pools, key=lambda key: (len(key), -sum(sample.nominal.sum() for sample in pools[key])))
    main = next((key for key in ranked if pools[key][0].mc_stat != "separate"), None)
    for key, pool in pools.items():
        yield from _pool_modifiers(f"staterror_{channel}" + ("" if key is main else f"_{pool[0].name}"), pool)


def _scaling(sample: Sample, numbers: dict[Hashable, int]) -> frozenset[Hashable]:
    """All that sets the sample's size in a fit. Equal formulas get equal `numbers`."""
    factors, number_of = factors_of(sample.scale)[1], dict[int, int]()
    for node in walk(factors):
        key: Hashable = node.name if isinstance(node, Symbol) else node.value if isinstance(node, Constant) else None
        if key is None:
            key = (
                (node.operation, *(number_of[id(o)] for o in node.operands)) if isinstance(node, Call) else (id(node),)
            )
        number_of[id(node)] = numbers.setdefault(key, len(numbers))
    powers = [number_of[id(factor)] for factor in factors]
    scaling: set[Hashable] = {(number, powers.count(number)) for number in powers}
    if any(map(is_scale, tables_of(sample).norms.parameters)):
        scaling.add(sample.name)
    for item in tables_of(sample).others:
        if isinstance(item, ShapeFactor):
            scaling.add(("shape factor", item.name))
        elif isinstance(item, BinFactors | Quadratic):
            scaling.add(sample.name)
    return frozenset({*scaling, sample.name} if sample.mc_stat == "separate" else scaling)


def _pool_modifiers(name: str, pool: Sequence[Sample]) -> Iterator[tuple[Sample, BinFactors | BinShifts]]:
    """One Poisson term with the variance and the skewness of the sum of the samples' own terms.

    Where their events have one weight it is exact, and a factor on the whole yield. Where a few heavy events lie
    among many light ones, it scales only the share of the yield that the heavy ones make.
    """
    constants = np.array([[factors_of(sample.scale)[0]] for sample in pool])
    yields = constants * np.array([sample.nominal for sample in pool])
    variances = constants**2 * np.array([np.ravel(sample.histogram.variances) for sample in pool])  # type: ignore[arg-type]
    total, error = yields.sum(axis=0), np.sqrt(variances.sum(axis=0))
    weight = _ratio((variances * event_weights(yields, variances)).sum(axis=0), error**2)
    uncertain = np.maximum(np.minimum(_ratio(error**2, weight), total), error)
    scaled, shifted = (error > 0) & (error <= _LARGEST_ERROR * total), error > _LARGEST_ERROR * total.clip(0)
    if scaled.any():
        factors: list[Parameter | None] = [None] * len(total)
        for i, count in zip(
            np.flatnonzero(scaled).tolist(), (_ratio(uncertain, error)[scaled] ** 2).tolist(), strict=True
        ):
            factors[i] = Parameter(f"{name}[{i}]", 1.0, constraint=Poisson(count, count), group=MC_STAT_GROUP)
        shares = np.where(scaled & (abs(uncertain - total) > 1e-6 * total), _ratio(uncertain, total), 1.0)
        shared = PartialFactors(name, factors, shares=shares)
        yield from ((sample, shared) for sample in pool)
    shifts = [Nuisance(f"{name}[{i}]", group=MC_STAT_GROUP) if shift else None for i, shift in enumerate(shifted)]
    for sample, sizes in zip(pool, _ratio(variances * shifted, constants * error), strict=True):
        if sizes.any():
            yield sample, BinShifts(name, shifts, sizes)

    # A sample without an event in a bin has measured a count of 0 there. Only the heaviest such sample is ever
    # fitted above 0, and only if the pool's own parameter would cost more.
    empty = _without_events(yields, variances)
    if empty.any():
        unseen = empty * np.array([typical_weights(*sample) for sample in zip(yields, variances * ~empty, strict=True)])
        heaviest = abs(unseen).argmax(axis=0)
        for k, sample in enumerate(pool):
            if (chosen := (heaviest == k) & (abs(unseen[k]) > 1.001 * weight)).any():
                yield sample, BinShifts(name, _unseen_events(name, chosen), chosen * unseen[k] / constants[k])


def _without_events(yields: Floats, variances: Floats) -> Mask:
    """By sample and bin. Many frameworks put a token yield such as 1e-6 into an empty bin, far below any event's."""
    sums = np.maximum(abs(yields), np.sqrt(variances))
    weight = _ratio(variances.sum(axis=1), sums.sum(axis=1))[:, None]
    is_tiny = (abs(yields) < _TOKEN * weight) & (variances < _TOKEN * weight**2)
    empty: Mask = is_tiny & ((variances == 0) | (yields**2 < 1.5 * variances))
    return empty


def _unseen_events(name: str, chosen: Mask) -> list[Parameter | None]:
    return [
        Parameter(f"{name}_empty[{i}]", 0.0, constraint=_NO_EVENT, group=MC_STAT_GROUP) if is_empty else None
        for i, is_empty in enumerate(chosen.tolist())
    ]


def event_weights(yields: Floats, variances: Floats) -> Floats:
    """The size of the weight of equal events with these sums; where signs cancel, of a single one."""
    return _ratio(variances, np.maximum(abs(yields), np.sqrt(variances)))


def typical_weights(yields: Floats, variances: Floats) -> Floats:
    """For each bin the weight of its own events, or else of those in the nearest filled bin on either side."""
    filled, bins = np.flatnonzero(variances), np.arange(len(yields))
    if not len(filled):
        return np.zeros(len(yields))
    nearest = filled.take([filled.searchsorted(bins, "right") - 1, filled.searchsorted(bins)], mode="clip")
    events = _ratio(variances, event_weights(yields, variances))
    weights: Floats = np.copysign(variances[nearest].sum(axis=0) / events[nearest].sum(axis=0), yields.sum())
    return weights


def _ratio(above: Floats, below: Floats) -> Floats:
    """0 where there is nothing to divide by."""
    ratio: Floats = np.divide(above, below, out=np.zeros(above.shape), where=below != 0)
    return ratio
