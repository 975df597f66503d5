"""The parameters of a HistFactory measurement. ROOT's names tell which are the same, and pyhf's are shown."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hepprof.errors import ModelError
from hepprof.formula.functions import erf, exp, log
from hepprof.formula.interpolation import smooth_factor
from hepprof.formula.nodes import Formula, as_formula
from hepprof.io.histfactory.elements import Element
from hepprof.io.lines import is_strict
from hepprof.io.pyhf.parameters import VARIATION_BOUNDS
from hepprof.io.root.formulas import root_formula
from hepprof.model.checks import positive
from hepprof.model.constraints import Gaussian, Poisson
from hepprof.model.model import Model
from hepprof.model.parameters import UNIT_GAUSSIAN, Parameter
from hepprof.model.parts import Part, Penalty
from hepprof.model.templates.modifiers import NormSys

_DEPENDENT = re.compile(r"(\w+)(?:\[([^\[\]]*)\])?(?:,|$)")
_TERMS = ("Gaussian", "Uniform", "Gamma", "LogNormal", "NoConstraint", "NoSyst")
_FACTOR_RANGE = (0.0, 10.0)  # of a factor under a Gamma term, and of the measured value of a bin's factor
_NEGLIGIBLE_TRUNCATION = 0.15  # a Gaussian at 1 that is narrower loses under 1e-10 below 0
_PYHF_LUMI_SIGMAS, _ROOT_LUMI_ERROR = 5, 0.1
_NEARLY_ZERO = 1e-30  # interpolates as ROOT does a factor of 0


class Variables:
    """Each parameter or function by its name in ROOT. The first declaration of a name counts, as it does there."""

    def __init__(self, top: Element, measurement: Element, channels: Sequence[Element], as_root: bool) -> None:
        self._measurement, self._as_root = measurement, as_root
        self._terms = _constraint_terms(measurement)
        self._of_functions = {name for f in top.all("Function") for name in (f.get("Name"), *dict(_dependents(f)))}
        modifiers = [item for channel in channels for sample in channel.all("Sample") for item in sample.children]
        taken = self._of_functions | {item.get("Name") for item in modifiers if item.tag == "NormFactor"}
        self._shown = {"Lumi": "Lumi" if "lumi" in taken else "lumi"}
        for name in {item.get("Name") for item in modifiers if item.tag in ("OverallSys", "HistoSys")}:
            keeps_prefix = name in taken or name in ("lumi", "Lumi") or name.startswith(("alpha_", "beta_"))
            self._shown[f"alpha_{name}"] = f"alpha_{name}" if keeps_prefix else name
        self.lumi = self._lumi()
        self._known: dict[str, Formula] = {"Lumi": self.lumi}
        self._first_channel: dict[str, str] = {}
        for function in top.all("Function"):
            with function.line.blamed():
                self._add_function(function)

    def lumi_floats(self) -> bool:
        settings = self._measurement.all("ParamSetting")
        return not (
            self.lumi.fixed
            or any(item.attributes.get("Const") == "True" and "Lumi" in item.text.split() for item in settings)
        )

    def norm_factor(self, element: Element) -> Formula:
        name = element.get("Name")
        known = self._known.get(name)
        if known is not None and not isinstance(known, Parameter):
            return known
        bounds = (element.number("Low", 1.0), element.number("High", 1.0))
        if known is None and bounds[0] == bounds[1] and not {"Low", "High"} <= element.attributes.keys():
            element.line.fail(f"NormFactor {name!r} needs the attributes Low and High")
        if known is None:
            known = Parameter(self._shown.get(name, name), element.number("Val", 1.0), bounds=bounds)
        elif known.bounds != bounds and name not in self._of_functions and name not in self._shown:
            element.line.note(f"NormFactor {name!r} has two ranges; as in ROOT, {list(known.limits)} counts")
        if element.flag("Const") and self._as_root:
            element.line.note(f"NormFactor {name!r} stays free: ROOT takes Const only from a <ParamSetting>")
        self._known[name] = replace(known, fixed=True) if element.flag("Const") and not self._as_root else known
        return known

    def nuisance(self, name: str) -> Parameter:
        """The parameter of a `HistoSys`, and of an `OverallSys` that has no other constraint."""
        key = f"alpha_{name}"
        known = self._known[key] if key in self._known else Parameter(self._shown[key], 0.0, bounds=VARIATION_BOUNDS)
        if not isinstance(known, Parameter):
            raise ModelError(f"{key!r} is a function, so it cannot be the parameter of a systematic")
        if known.constraint is None and (name, "Uniform") not in self._terms:
            known = replace(known, constraint=UNIT_GAUSSIAN)
        self._known[key] = known
        return known

    def overall(self, element: Element) -> NormSys | Formula:
        """An `OverallSys`, as a modifier or as a factor on its sample."""
        name, high, low = element.get("Name"), element.number("High"), element.number("Low")
        if (name, "NoConstraint") in self._terms:
            return as_formula(1)
        if min(high, low) == 0:
            element.line.slip(f"OverallSys {name!r} scales the yield to 0", "it is interpolated towards 0, as in ROOT")
            high, low = high or _NEARLY_ZERO, low or _NEARLY_ZERO
        if relative := self._terms.get((name, "Gamma")):
            count = 1 / relative / relative
            beta = Parameter(f"beta_{name}", 1.0, bounds=_FACTOR_RANGE, constraint=Poisson(count, count))
            return _overall_factor((self._known.setdefault(beta.name, beta) - 1) / relative, high, low)
        if relative := self._terms.get((name, "LogNormal")):
            return _overall_factor((exp(self.nuisance(name) * math.log1p(relative)) - 1) / relative, high, low)
        return NormSys(self.nuisance(name), high, low)

    def bin_factors(
        self, stem: str, channel: str, shape: tuple[int, ...], factors: Sequence[Parameter]
    ) -> list[Parameter]:
        """The parameters `gamma_STEM_bin_i`.

        One that is known already keeps its constraint. Within its first channel, ROOT lets a further one set its range.
        """
        is_first_channel = self._first_channel.setdefault(stem, channel) == channel
        shared = []
        for index, factor in zip(np.ndindex(shape), factors, strict=True):
            key = f"gamma_{stem}_bin_{'_'.join(map(str, index))}"
            known = self._known.get(key, factor)
            if not isinstance(known, Parameter):
                raise ModelError(f"{key!r} is a function, so it cannot be the factor of a bin")
            if known.constraint is None and factor.constraint is not None:
                known = replace(factor, name=known.name)
            elif known is not factor and factor.constraint is not None and is_first_channel:
                known = replace(known, fixed=True) if factor.fixed else replace(known, bounds=factor.bounds)
            self._known[key] = known
            shared.append(known)
        return shared

    def model(self, parts: Sequence[Part]) -> Model:
        """The model with the measurement's settings. These may name parameters that its channels lack."""
        used = set[str]().union(*(part.parameter_names() for part in parts))
        by_root_name = {key: p for key, p in self._known.items() if isinstance(p, Parameter) and p.name in used}
        factors = [parameter for key, parameter in by_root_name.items() if key.startswith("gamma_")]
        if self._as_root and (truncations := _truncations(factors)):
            parts = [*parts, Penalty(f"{parts[0].name}_truncated_constraints", sum(truncations))]
        model = Model(parts, parameters=list({p.name: p for p in by_root_name.values()}.values()))

        for element in self._measurement.all("ParamSetting"):
            named = [by_root_name[word].name for word in element.text.split() if word in by_root_name]
            for word in element.text.split():
                if word in used and word not in by_root_name and self._as_root:
                    root_name = next(key for key, parameter in by_root_name.items() if parameter.name == word)
                    element.line.note(
                        f"as in ROOT, this setting passes over {word!r}, whose name there is {root_name!r}"
                    )
                elif word in used and word not in by_root_name:
                    named.append(word)
            with element.line.blamed():
                model = model.with_parameters({name: self._setting(element, model.parameters[name]) for name in named})
        return self._with_pois(model, {key: parameter.name for key, parameter in by_root_name.items()})

    def _with_pois(self, model: Model, our_names: Mapping[str, str]) -> Model:
        listed = [(item, our_names.get(w, w)) for item in self._measurement.all("POI") for w in item.text.split()]
        if not listed:
            return model
        for element, name in listed[1:]:
            if name not in model.parameters:
                element.line.note(
                    f"as in ROOT, the further parameter of interest {name!r} is skipped: no sample has it"
                )
        with listed[0][0].line.blamed():
            names = [listed[0][1], *(name for _, name in listed if name in model.parameters)]
            return Model(model.parts, list(dict.fromkeys(names)), parameters=list(model.parameters.values()))

    def _setting(self, element: Element, parameter: Parameter) -> dict[str, Any]:
        changes: dict[str, Any] = {}
        if "Const" in element.attributes and not self._as_root:
            changes["fixed"] = element.flag("Const")
        elif element.attributes.get("Const") == "True":
            changes["fixed"] = True
        elif element.flag("Const"):
            element.line.slip('ROOT fixes a parameter only with Const="True", spelt so', "it stays free")
        if "Val" in element.attributes:
            value, (lower, upper) = element.number("Val"), parameter.limits
            changes["value"] = min(max(value, lower), upper)
            if changes["value"] != value:
                cause = f"Val is {value:g}, outside the range [{lower:g}, {upper:g}] of {parameter.name!r}"
                element.line.slip(cause, "it moves to the nearest end")
        return changes

    def _lumi(self) -> Parameter:
        value, relative = (
            self._measurement.number("Lumi", 1.0),
            self._measurement.number("LumiRelErr", _ROOT_LUMI_ERROR),
        )
        if value <= 0 or relative < 0:
            self._measurement.line.fail("Lumi must be positive, and LumiRelErr cannot be negative")
        if not (sigma := value * relative):
            return Parameter(self._shown["Lumi"], value, fixed=True)
        reach = _PYHF_LUMI_SIGMAS * sigma
        bounds = (0.0, 10 * value) if self._as_root else (max(value - reach, 0.0), value + reach)
        return Parameter(self._shown["Lumi"], value, bounds=bounds, constraint=Gaussian(value, sigma))

    def _add_function(self, element: Element) -> None:
        arguments = []
        for name, numbers in _dependents(element):
            if name not in self._known:
                self._known[name] = _dependent(element, self._shown.get(name, name), numbers)
            arguments.append((name, self._known[name]))
        text, report = element.get("Expression"), element.line.tolerated
        self._known[element.get("Name")] = root_formula(text, arguments, strict=is_strict(), report=report)


def _constraint_terms(measurement: Element) -> dict[tuple[str, str], float]:
    """The relative uncertainty for each systematic's name and kind of term."""
    terms = {}
    for element in measurement.all("ConstraintTerm"):
        kind = element.choice("Type", _TERMS, "").replace("NoSyst", "NoConstraint")  # ROOT writes one, reads the other
        relative = element.number("RelativeUncertainty", 0.0)
        if relative <= 0 and kind in ("Gamma", "LogNormal"):
            element.line.fail(f"a {kind} term needs a positive RelativeUncertainty")
        if kind == "Gamma" and relative * relative < 1 / _FACTOR_RANGE[1]:
            element.line.note(
                "ROOT 6.38 caps the count of so narrow a Gamma term at 10 and misplaces it; here it peaks at 1"
            )
        terms.update({(name, kind): relative for name in element.text.split()})
    return terms


def _dependents(element: Element) -> Iterator[tuple[str, str | None]]:
    text, position = "".join(element.get("Dependents").split()), 0
    while position < len(text):
        if (match := _DEPENDENT.match(text, position)) is None:
            element.line.fail("Dependents must read 'a[VALUE,LOW,HIGH],b[LOW,HIGH],c[VALUE],...'")
        position = match.end()
        yield match[1], match[2]


def _dependent(element: Element, name: str, numbers: str | None) -> Parameter:
    values = [element.line.number(word, f"a setting of {name!r}") for word in numbers.split(",")] if numbers else []
    match values:
        case [value]:
            return Parameter(name, value, fixed=True)
        case [lower, upper]:
            return Parameter(name, (lower + upper) / 2, bounds=(lower, upper))
        case [value, lower, upper]:
            return Parameter(name, value, bounds=(lower, upper))
    element.line.fail(f"{name!r} needs [VALUE,LOW,HIGH], [LOW,HIGH], or [VALUE] for a constant")


def _truncations(factors: Sequence[Parameter]) -> list[Formula]:
    """ROOT normalises the Gaussian constraint of a bin's factor over the range of its measured value."""
    terms = []
    for factor in factors:
        gaussian = factor.constraint
        if isinstance(gaussian, Gaussian) and gaussian.sigma > _NEGLIGIBLE_TRUNCATION and not factor.fixed:
            lower, upper = (erf((end - factor) / (math.sqrt(2) * gaussian.sigma)) for end in _FACTOR_RANGE)
            terms.append(log(0.5 * (upper - lower)))
    return terms


def _overall_factor(x: Formula, high: float, low: float) -> Formula:
    """The factor of an `OverallSys` that follows a function of its parameter."""
    return smooth_factor(x, positive(high, "High of an OverallSys"), positive(low, "Low of an OverallSys"))
