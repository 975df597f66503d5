"""The `parameters` of a config, and the names that its formulas may use."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar

from hepprof.config.document import Node
from hepprof.config.schema import Bound, Section, mass_label, one_of, option
from hepprof.config.sources import filled
from hepprof.errors import FormulaError, ModelError, unknown_name
from hepprof.formula.nodes import Constant, Formula
from hepprof.formula.parser import parse
from hepprof.model import constraints
from hepprof.model.model import Model
from hepprof.model.names import matches
from hepprof.model.observables import Observable
from hepprof.model.parameters import Nuisance, Parameter, checked_bounds

MAX_FORMULA_CHAIN = 30


class ConstraintSection(Section):
    """No constraint: the parameter is free."""

    builds: ClassVar[type | None] = None

    def build(self) -> Any:
        return self.builds and self.builds(**self.given())


class Gaussian(ConstraintSection):
    """A Gaussian measurement."""

    builds = constraints.Gaussian
    mean: float | None = option("The measured value; 0 if left out.")
    sigma: float | None = option("Its uncertainty; 1 if left out.")


class AsymmetricGaussian(ConstraintSection):
    """A Gaussian with one width on each side."""

    builds = constraints.AsymmetricGaussian
    mean: float = option("The measured value.", ...)
    down: float = option("The width below it.", ...)
    up: float = option("The width above it.", ...)


class LogNormal(ConstraintSection):
    """A Gaussian in the logarithm."""

    builds = constraints.LogNormal
    median: float = option("The measured value.", ...)
    kappa: float = option("The factor of one standard deviation: 1.1 for 10%.", ...)


class Poisson(ConstraintSection):
    """A count in an auxiliary region."""

    builds = constraints.Poisson
    count: float = option("The events seen there.", ...)
    scale: float | None = option("The events expected there when the parameter is 1; 1 if left out.")


CONSTRAINTS: dict[str, type[ConstraintSection]] = {
    "gaussian": Gaussian,
    "asymmetric_gaussian": AsymmetricGaussian,
    "lognormal": LogNormal,
    "poisson": Poisson,
    "none": ConstraintSection,
}


class ParameterSection(Section):
    """Declares a parameter, or changes one that a systematic, MC statistics or an import brings."""

    value: float | None = option("Where fits start. A new parameter starts at its constraint's centre, or at 1.")
    bounds: tuple[Bound, Bound] | None = option("`[lower, upper]`, with `null` for an open end.")
    fixed: bool | None = option("Hold it at its value.")
    constraint: Annotated[ConstraintSection, one_of(CONSTRAINTS)] | None = option("An auxiliary measurement.")
    group: str | None = option("The group of uncertainties that it belongs to.")

    def settings(self) -> dict[str, Any]:
        return self.given() | ({} if self.constraint is None else {"constraint": self.constraint.build()})


@dataclass
class Names:
    """Gives one parameter or formula for each name. `root` is the whole config."""

    root: Node
    sections: Mapping[str, ParameterSection]
    formulas: Mapping[str, str]
    mass: float | None
    imported: Mapping[str, Parameter] = field(default_factory=dict)
    nuisances: dict[str, str | None] = field(default_factory=dict)  # each systematic's parameter, with its group
    observables: dict[str, Observable] = field(default_factory=dict)
    built: dict[str, Parameter] = field(default_factory=dict)
    _parsed: dict[str, Formula] = field(default_factory=dict)
    _parsing: list[str] = field(default_factory=list)

    def formula(self, text: str, at: Node) -> Formula:
        with at.blamed():
            return parse(filled(text, {} if self.mass is None else {"mass": mass_label(self.mass)}), self.lookup)

    def lookup(self, name: str) -> Formula:
        if name in self.formulas:
            return self._named_formula(name)
        if name in self.observables:
            if self.is_parameter(name):
                raise FormulaError(f"{name!r} names both an observable and a parameter")
            return self.observables[name]
        constants = {"pi": math.pi} | ({} if self.mass is None else {"mass": self.mass})
        if name in constants and not self.is_parameter(name):
            return Constant(constants[name])
        if not self.is_parameter(name):
            known = [*self.sections, *self.formulas, *self.nuisances, *self.imported, *self.observables, *constants]
            raise FormulaError(f"not declared under 'parameters': {unknown_name('name', name, known)}")
        section = self.sections.get(name)
        if name in self.nuisances and section and section.value is not None and not self.states_constraint(name):
            raise FormulaError(f"{name!r} names both a systematic and a parameter; rename one, or state its constraint")
        return self.parameter(name)

    def states_constraint(self, name: str) -> bool:
        return "constraint" in self._settings(name)

    def is_parameter(self, name: str) -> bool:
        return name in self.sections or name in self.nuisances or name in self.imported

    def parameter(self, name: str) -> Parameter:
        if not self.is_parameter(name):
            raise ModelError(unknown_name("parameter", name, [*self.sections, *self.nuisances, *self.imported]))
        if name not in self.built:
            self.built[name] = self.imported[name] if name in self.imported else self._new(name)
        return self.built[name]

    def applied_to(self, model: Model) -> Model:
        """The model, with the config's settings on those of its parameters that were not built here."""
        changes = {name: self._settings(name) for name in model.parameters if name not in self.built}
        changes = {name: settings for name, settings in changes.items() if settings}
        try:
            return model.with_parameters(changes)
        except ModelError:
            for name, settings in changes.items():  # one by one only to find the line
                with self._place(name).blamed():
                    model.with_parameters({name: settings})
            raise

    def _new(self, name: str) -> Parameter:
        settings = self._settings(name)
        if name in self.nuisances:
            settings = {"constraint": Nuisance(name).constraint, "group": self.nuisances[name]} | settings
        constraint = settings.get("constraint")
        start = constraint.centre if constraint else 0.0 if name in self.nuisances else 1.0
        with self._place(name).blamed():
            lower, upper = checked_bounds(settings.get("bounds"), f"parameter {name!r}")
            start = min(max(start, -math.inf if lower is None else lower), math.inf if upper is None else upper)
            return Parameter(name, settings.pop("value", start), **settings)

    def _keys(self, name: str) -> list[str]:
        """The entries that apply to a name: patterns in their order, then its own."""
        return sorted((key for key in self.sections if matches(name, key)), key=lambda key: key == name)

    def _place(self, name: str) -> Node:
        return self.root["parameters"][[name, *self._keys(name)][-1]]

    def _settings(self, name: str) -> dict[str, Any]:
        settings: dict[str, Any] = {}
        for key in self._keys(name):
            with self.root["parameters"][key]["constraint"].blamed():
                settings |= self.sections[key].settings()
        return settings

    def _named_formula(self, name: str) -> Formula:
        at = self.root["formulas"][name]
        if self.is_parameter(name):
            at.fail(f"{name!r} names both a formula and a parameter")
        if name in self._parsing:
            at.fail(f"formula {name!r} depends on itself: {' -> '.join([*self._parsing, name])}")
        if len(self._parsing) >= MAX_FORMULA_CHAIN:
            at.fail(f"formulas refer to each other more than {MAX_FORMULA_CHAIN} deep")
        if name not in self._parsed:
            self._parsing.append(name)
            self._parsed[name] = self.formula(self.formulas[name], at)
            self._parsing.pop()
        return self._parsed[name]
