"""Samples in the making: histograms with their modifiers, which can still be multiplied together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from hepprof.arrays import Floats
from hepprof.formula.interpolation import norm_factor
from hepprof.formula.nodes import Formula
from hepprof.io.rooworkspace.classes.composites import distinct
from hepprof.model.parameters import Parameter
from hepprof.model.shapes.density import ONE
from hepprof.model.templates.modifiers import BinFactors, BinShifts, HistoSys, Modifier, Morphing, NormSys
from hepprof.model.templates.samples import Sample


class Norm(NamedTuple):
    parameter: Parameter
    up: float
    down: float
    interpolation: Any


class Variation(NamedTuple):
    parameter: Parameter
    up: Floats
    down: Floats
    interpolation: Any = "polynomial"
    width: float = 1.0


@dataclass(eq=False, slots=True)
class Template:
    """A sample in the making. Its `scales` and `norms` multiply it; `shifts` are (parameters, sizes)."""

    nominal: Floats
    name: str = ""
    scales: tuple[Formula, ...] = ()
    norms: tuple[Norm, ...] = ()
    variations: tuple[Variation, ...] = ()
    factors: tuple[BinFactors, ...] = ()
    shifts: tuple[tuple[Sequence[Parameter | None], Floats], ...] = ()
    errors: Floats | None = None
    morphing: Morphing | None = None

    @property
    def is_morphed(self) -> bool:
        return bool(self.variations or self.shifts) or self.errors is not None

    def times(self, factor: Floats | float) -> "Template":
        morphing = self.morphing
        if morphing is not None and morphing.floor:
            morphing = replace(morphing, floor=morphing.floor * float(np.max(np.abs(factor))))
        return Template(
            self.nominal * factor,
            self.name,
            self.scales,
            self.norms,
            tuple([Variation(p, up * factor, down * factor, *rest) for p, up, down, *rest in self.variations]),
            self.factors,
            tuple([(parameters, sizes * factor) for parameters, sizes in self.shifts]),
            None if self.errors is None else self.errors * factor,
            morphing,
        )

    def __mul__(self, other: "Template") -> "Template":
        first, second = (other, self) if other.is_morphed else (self, other)
        product = first.times(second.nominal)
        product.name, product.scales = self.name + other.name, self.scales + other.scales
        product.norms, product.factors = self.norms + other.norms, self.factors + other.factors
        return product


def samples_of(terms: Sequence[Template], channel: str, form: tuple[int, ...]) -> list[Sample]:
    """Samples whose histograms have the shape `form`."""
    names = distinct(term.name.removesuffix(f"_{channel}") or "model" for term in terms)
    return [_sample(name, term, form) for name, term in zip(names, terms, strict=True)]


def _sample(name: str, term: Template, form: tuple[int, ...]) -> Sample:
    scale, norms = reduce(Formula.__mul__, term.scales, ONE), dict[str, Norm]()
    for norm in term.norms:
        if (earlier := norms.get(norm.parameter.name)) is None:
            norms[norm.parameter.name] = norm
        elif norm.interpolation == earlier.interpolation != "polynomial":  # their logarithms add
            norms[norm.parameter.name] = norm._replace(up=norm.up * earlier.up, down=norm.down * earlier.down)
        else:
            scale = scale * norm_factor(norm.parameter, norm.up, norm.down, norm.interpolation)
    systematics: list[Modifier] = [NormSys(p, up, down, interpolation=how) for p, up, down, how in norms.values()]
    systematics += [
        HistoSys(parameter, up.reshape(form), down.reshape(form), interpolation=how, width=width)
        for parameter, up, down, how, width in term.variations
    ]
    labels = distinct(factor.name for factor in term.factors)
    systematics += [
        f if f.name == label else replace(f, name=label) for f, label in zip(term.factors, labels, strict=True)
    ]
    systematics += [BinShifts("autoMCStats", parameters, sizes) for parameters, sizes in term.shifts]
    variances = None if term.errors is None else term.errors.reshape(form) ** 2
    nominal, morphing = term.nominal.reshape(form), term.morphing or Morphing()
    return Sample(name, nominal, scale=scale, systematics=systematics, variances=variances, morphing=morphing)
