"""The factors of a pdf that hold no observable, as auxiliary measurements."""

import math
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from hepprof.errors import InputError
from hepprof.formula.functions import erfc, log
from hepprof.formula.nodes import Formula, constant_value, symbols
from hepprof.io.lines import notice
from hepprof.io.rooworkspace.channels import counting_channel
from hepprof.io.rooworkspace.classes.roofit import log_normal_arguments
from hepprof.io.rooworkspace.graph import CONSTANT, INTEGRATED, VARIABLE, Node, reached
from hepprof.io.rooworkspace.scope import (
    Members,
    Scope,
    Variables,
    as_linear,
    blamed_on,
    folded,
    has_external,
    observable,
)
from hepprof.model import shapes
from hepprof.model.constraints import AsymmetricGaussian, Constraint, Gaussian, LogNormal, Poisson
from hepprof.model.measurement import Measurement
from hepprof.model.observables import Observable
from hepprof.model.parameters import Parameter
from hepprof.model.parts import MultivariateGaussian, Part, Penalty, Term
from hepprof.model.shapes.density import total

GAUSSIANS = ("RooGaussian", "SimpleGaussianConstraint")
POISSONS = ("RooPoisson", "SimplePoissonConstraint")
_REACH, _NEGLIGIBLE_TAIL = 4.0, 1e-5  # in standard deviations, and in -ln L


def constraints_in(scope: Scope, pdf: Node) -> list[Node]:
    """Each constraint once, however many channels hold it."""
    found: dict[str, Node] = {}
    pending, seen = [pdf], {pdf}
    for node in pending:
        listed = node["_pdfList"] if node.kind == "RooProdPdf" else node.get("_extraConstraints", [])
        own = [factor for factor in listed if not scope.varies(factor)]
        found |= {factor.name: factor for whole in own for factor in _single(whole)}
        arguments = () if node.kind in INTEGRATED else node.arguments
        inner = (a for a in arguments if a.is_pdf and (scope.varies(a) or (a.kind == "RooProdPdf" and a in own)))
        pending += (fresh := [argument for argument in dict.fromkeys(inner) if argument not in seen])
        seen.update(fresh)
    return list(found.values())


def _single(factor: Node) -> list[Node]:
    """The constraints that a factor without observables stands for, but for those of a product."""
    if factor.kind in ("RooProdPdf", "RooExtendedTerm"):
        return []
    if factor.kind != "RooHistConstraint":
        return [factor]
    found = []
    for gamma, nominal in zip(factor["_gamma"], factor["_nominal"], strict=True):
        count = Node(nominal.name, CONSTANT, {"value": float(int(nominal["value"]))})
        mean = Node(gamma.name, "RooProduct", {"_compRSet": [gamma, count], "_compCSet": []})
        members = {"x": count, "mean": mean if factor["_relParam"] else gamma}
        found.append(Node(f"{factor.name}_{gamma.name}", "RooPoisson", members, True))
    return found


class Measurements:
    """`constrained` are the parameters that have a constraint of their own, and `parts` are all other measurements."""

    def __init__(self, variables: Variables, nodes: Iterable[Node], global_observables: Collection[str]) -> None:
        self._scope, self._globals = Scope(variables, {}), set(global_observables)
        self.constrained: dict[str, Parameter] = {}
        self.parts: list[Part] = []
        self._truncations: list[Formula] = []
        for node in nodes:
            with blamed_on(node):
                self._add(node)
        if self._truncations:
            self.parts.append(Penalty("ranges_of_global_observables", total(self._truncations)))

    def _add(self, node: Node) -> None:
        m = Members(self._scope, node)
        used = [symbol for symbol in symbols(map(self._scope.value, node.arguments)) if isinstance(symbol, Parameter)]
        if not used or node.kind == "RooUniform":
            return
        parameter, constraint = _simple(m) or (used[0], None)
        cuts = None if constraint is None else self._cuts(m)
        if constraint is not None and cuts is not None and parameter.name not in self.constrained:
            if not parameter.fixed:
                for cut in cuts:
                    self._truncate(*cut, abs(m.sigma.value), parameter, constraint)
                if isinstance(constraint, Poisson | LogNormal) and parameter.value < 0:
                    parameter = replace(parameter, value=0.0)
            elif abs(parameter.value - constraint.centre) > 10 * constraint.width:
                return  # a constant that was moved, such as a luminosity, and not its measurement
            self.constrained[parameter.name] = replace(parameter, constraint=constraint)
        elif not all(parameter.fixed for parameter in used):
            self.parts.append(self._part(m))

    def note_own_parameters(self, channels: Collection[Part]) -> None:
        """Tells of a constraint whose parameters are not all used elsewhere, if it has no global observable."""
        for term in (part for part in self.parts if type(part) is Term):
            others = (part.parameter_names() for part in (*channels, *self.parts) if part is not term)
            free = {parameter.name for parameter in term.declared_parameters() if not parameter.fixed}
            if (own := free.difference(self.constrained, *others)) and own != free:
                notice(
                    f"{term.name!r} holds no variable of the data, so it is taken as a constraint, as it stands. "
                    f"RooFit normalises it over {', '.join(sorted(free - own))}, which changes how it depends on "
                    f"{min(own)!r}"
                )

    def _cuts(self, m: Members) -> list[tuple[list[float], Formula]] | None:
        """RooFit normalises a Gaussian over the range of its global observable, which may cut off a tail.

        This gives that range, in the argument that holds it, and the other argument; None if it is no linear function.
        """
        node, variables = m.source, self._scope.variables
        if node.kind != "RooGaussian" or not (measured := _variables_in(node, self._globals)):
            return []
        (name, variable), *others = measured.items()
        holders = [member for member in ("x", "mean", "sigma") if name in node[member].leaves]
        if others or holders not in (["x"], ["mean"]):
            return None
        ends = [variable["binning"].low, variable["binning"].high]
        if node[holders[0]] is not variable:
            line = as_linear(Scope(variables, {name: Parameter(name, 0.0)}).value(node[holders[0]]))
            if line is None:
                return None
            ends = sorted(line[1] * end + line[2] for end in ends)
        return [(ends, m.mean if holders == ["x"] else m.x)]

    def _truncate(
        self, ends: list[float], mean: Formula, sigma: float, parameter: Parameter, constraint: Constraint
    ) -> None:
        _, slope, offset = as_linear(mean) or (None, 1.0, 0.0)
        (lowest, highest), reach = parameter.limits, _REACH * constraint.width
        reached = (min(max(constraint.centre + side, lowest), highest) for side in (-reach, reach))
        low, high = sorted(offset + slope * value for value in reached)
        scale, nearest = math.sqrt(0.5) / sigma, min(low - ends[0], ends[1] - high)
        if 0.5 * math.erfc(nearest * scale) > _NEGLIGIBLE_TAIL:
            sides = zip(ends, (scale, -scale), strict=True)
            tails = (erfc((mean - end) * factor) for end, factor in sides if math.isfinite(end))
            self._truncations.append(log(1 - 0.5 * total(tails)))

    def _part(self, m: Members) -> Part:
        node, variables = m.source, self._scope.variables
        if node.kind in POISSONS and (count := constant_value(m.x)) is not None:
            return counting_channel(node.name, self._scope, node, np.array([count]))
        if node.kind == "RooMultiVarGaussian":
            return _correlated(m)
        if measured := _variables_in(node, self._globals) if node.kind != "SimpleGaussianConstraint" else {}:
            scope = Scope(variables, {name: observable(variable) for name, variable in measured.items()})
            values = {name: variables.member(variable, "value") for name, variable in measured.items()}
            return Measurement(node.name, scope.shape(node), values)
        if node.kind in GAUSSIANS:
            difference = Observable(f"{node.name}_difference", -math.inf, math.inf)
            return Measurement(node.name, shapes.Gaussian(difference, m.x - m.mean, m.sigma), 0.0)
        if has_external(value := self._scope.value(node)):
            raise InputError("a constraint of this class needs a ModelConfig that lists its global observable")
        return Term(node.name, -log(value))


def _variables_in(node: Node, names: Collection[str]) -> dict[str, Node]:
    return {inner.name: inner for inner in reached([node]) if inner.kind == VARIABLE and inner.name in names}


def _simple(m: Members) -> tuple[Parameter, Constraint] | None:
    """The parameter and the constraint, if it is one of our own kinds on a single parameter."""
    kind = m.source.kind

    def numbers(*formulas: Formula) -> Any:
        values = [constant_value(folded(formula)) for formula in formulas]
        return None if None in values else values

    if kind in GAUSSIANS and (linear := as_linear(m.x - m.mean)) and (known := numbers(m.sigma)):
        parameter, slope, offset = linear
        return parameter, Gaussian(-offset / slope + 0.0, abs(known[0] / slope))
    if kind == "RooBifurGauss" and (linear := as_linear(m.x - m.mean)) and (known := numbers(m.sigmaL, m.sigmaR)):
        parameter, slope, offset = linear
        down, up = (abs(width / slope) for width in (known if slope > 0 else known[::-1]))
        return parameter, AsymmetricGaussian(-offset / slope + 0.0, down, up)
    if kind in POISSONS and (linear := as_linear(m.mean)) and (known := numbers(m.x)):
        count = known[0] if m.optional("_noRounding") else math.floor(known[0])
        return (linear[0], Poisson(count, linear[1])) if linear[1] > 0 and not linear[2] else None
    if kind == "RooGamma" and (linear := as_linear(m.x - m.mu)) and (known := numbers(m.gamma, m.beta)):
        is_poisson = linear[1] > 0 and not linear[2] and known[0] >= 1
        return (linear[0], Poisson(known[0] - 1, linear[1] / known[1])) if is_poisson else None
    if kind == "RooLognormal" and not m.optional("_useStandardParametrization") and isinstance(m.m0, Parameter):
        known = numbers(m.x, log_normal_arguments(m)[1])
        return (m.m0, LogNormal(known[0], math.exp(known[1]))) if known else None
    return None


def _correlated(m: Members) -> Part:
    for parameters, centres in ((m._x, m._mu), (m._mu, m._x)):
        mean = [constant_value(centre) for centre in centres]
        if None not in mean and all(isinstance(parameter, Parameter) for parameter in parameters):
            return MultivariateGaussian(m.source.name, parameters, m._cov, mean)  # type: ignore[arg-type]
    raise InputError("it must have free variables on one side, and constants on the other")
