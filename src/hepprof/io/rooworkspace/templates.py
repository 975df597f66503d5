"""Pdfs that are constant within bins, as the samples of a template channel.

HistFactory's and Combine's classes become modifiers. Whatever else a bin depends on becomes a formula for that bin.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import chain, product
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import InputError
from hepprof.formula.nodes import Call, Constant, Formula, constant_value
from hepprof.io.rooworkspace.classes import steps
from hepprof.io.rooworkspace.classes.composites import factors, is_extended, process_name
from hepprof.io.rooworkspace.classes.roofit import REAL_SUMS, with_last
from hepprof.io.rooworkspace.graph import CATEGORY, INTEGRATED, MAX_BINS, VARIABLE, Node, centres_along
from hepprof.io.rooworkspace.samples import Norm, Template, Variation
from hepprof.io.rooworkspace.scope import Members, Scope, as_linear, blamed_on, has_external
from hepprof.model.observables import Observable
from hepprof.model.parameters import Parameter
from hepprof.model.shapes.density import ONE, total
from hepprof.model.templates.modifiers import BinFactors, Morphing

_SMOOTHED = ("RooFFTConvPdf", "RooNumConvPdf", "RooMomentMorph", "RooParametricShapeBinPdf")
_WITHOUT_STEPS = {VARIABLE, CATEGORY, "RooMultiPdf", *INTEGRATED, *_SMOOTHED}
_HISTO_CODES = {0: "linear", 2: "quadratic", 3: "quadratic", 4: "polynomial"}
_NORM_CODES = {1: "exponential", 4: "polynomial", 5: "polynomial"}
_Factor = tuple[float, tuple[Formula, ...], tuple[Norm, ...]]  # a number, times scales and norms


class NeedsShapes(Exception):
    """The pdf is constant within bins, but only a channel of shapes can hold it."""


def edges_of(scope: Scope, pdf: Node) -> dict[str, Floats] | None:
    """For each observable, the edges of bins within which the pdf is constant; None if there are no such bins."""
    found: dict[str, dict[bytes, Floats]] = {}
    pending, seen = [pdf], {pdf}
    for node in pending:
        if node.kind in _WITHOUT_STEPS:
            return None
        with blamed_on(node):
            axes = steps.axes_of(node)
        if axes is None:
            pending += (fresh := [a for a in dict.fromkeys(node.arguments) if a not in seen and scope.varies(a)])
            seen.update(fresh)
        elif any(x.name not in scope.observables for x, _ in axes):
            return None
        for x, edges in axes or ():
            found.setdefault(x.name, {})[edges.tobytes()] = edges
    merged = {x.name: merged_edges(list(found.get(x.name, {}).values()), x) for x in scope.observables_of(pdf)}
    return merged if all(len(edges) > 1 and np.isfinite(edges).all() for edges in merged.values()) else None


def merged_edges(binnings: list[Floats], x: Observable) -> Floats:
    edges = np.sort(np.concatenate([[], *binnings])).clip(x.lower, x.upper)
    is_new = np.ones(len(edges), dtype=bool)
    is_new[1:] = edges[1:] - edges[:-1] > 1e-7 * (edges[-1:] - edges[:1])
    return edges[is_new]


class Templates:
    """Lowers nodes on a grid of bins, whose last axis runs fastest. Without `edges` the bins are `size` repeats."""

    def __init__(self, scope: Scope, edges: Mapping[str, Floats], size: int = 1) -> None:
        self._scope, self.edges = scope, edges
        self.size = size * math.prod(len(along) - 1 for along in edges.values())
        if self.size > MAX_BINS:
            raise InputError(f"{self.size:,} bins are over the limit of {MAX_BINS:,}")
        self.centres = {name: centres_along(list(edges.values()), axis) for axis, name in enumerate(edges)}
        self._ones, self._volumes = np.ones(self.size), steps.volumes(list(edges.items())).repeat(size)
        self.pooled: list[Parameter | None] | None = None
        self._heights: dict[Node, list[Template]] = {}
        self._factors: dict[Node, _Factor] = {}
        self._places: dict[object, Any] = {}
        self._bin_scopes: list[Scope] = []

    def counts(self, node: Node) -> list[Template]:
        """The expected events of an extended pdf."""
        scope = self._scope
        with blamed_on(node):
            if node.kind in REAL_SUMS:
                return [term.times(self._volumes) for term in self.heights(node)]
            if node.kind == "RooExtendPdf":
                if node.get("_rangeName") or scope.fitted or is_extended(scope, node["_pdf"]):
                    raise NeedsShapes
                return self.process(node["_pdf"].name, node["_pdf"], self.factor(node["_n"]))
            if node.kind == "RooProdPdf" and len(own := factors(scope, node)) == 1:
                return self.counts(own[0][0])
            if node.kind != "RooAddPdf" or node.get("_refCoefRangeName"):
                raise NeedsShapes
            if not node["_coefList"]:
                return [term for pdf in node["_pdfList"] for term in self.counts(pdf)]
            pairs = zip(node["_pdfList"], node["_coefList"], strict=True)
            return [term for pdf, c in pairs for term in self.process(process_name(pdf, c), pdf, self.factor(c))]

    def process(self, name: str, pdf: Node, events: Template) -> list[Template]:
        """A pdf, normalised to a number of events."""
        events = replace(events, name=name)
        with blamed_on(pdf):
            own = steps.volumes(steps.axes_of(pdf) or ()) if pdf.kind in steps.PARAMETRIC else None
            if own is not None and np.allclose(self._spread(pdf, own), self._volumes):
                # Its yield is usually the sum of its bins, which then cancels.
                contents = steps.parametric_contents(Members(self._scope, pdf))
                scales = [part for scale in events.scales for part in _operands(scale, "mul")]
                terms = _ids([term for content in contents for term in _operands(content, "add")])
                for place, scale in enumerate(scales):
                    if len(contents) == self.size and _ids(_operands(scale, "add")) == terms:
                        rest = replace(events, scales=(*scales[:place], *scales[place + 1 :]))
                        return [rest * self._per_bin(pdf.name, self._placed(pdf, contents))]
            return [events * share for share in self._shares(pdf)]

    def _shares(self, node: Node) -> list[Template]:
        if node.kind == "RooExtendPdf":
            return self._shares(node["_pdf"])
        if node.kind == "RooProdPdf" and len(own := factors(self._scope, node)) == 1:
            return self._shares(own[0][0])
        if node.kind == "RooAddPdf" and node["_coefList"] and not node.get("_refCoefRangeName"):
            weights = with_last([self._scope.argument(c) for c in node["_coefList"]], len(node["_pdfList"]))
            whole = total(weights) if is_extended(self._scope, node) else ONE
            pairs = zip(node["_pdfList"], weights, strict=True)
            return [term for pdf, w in pairs for term in self.process(f"_{pdf.name}", pdf, self.scaled(w / whole))]
        terms = [term.times(self._volumes) for term in self.heights(node)]
        first = terms[0]
        if (
            len(terms) == 1
            and not first.factors
            and (not first.is_morphed or getattr(first.morphing, "keep_total", False))
        ):
            if not first.nominal.any():  # an empty process, whose yield is 0 too
                return [Template(first.nominal)]
            return [replace(first, name="", scales=(), norms=()).times(1 / first.nominal.sum())]
        contents = [value * volume for value, volume in zip(self._values(node), self._volumes.tolist(), strict=True)]
        return [self.scaled(1 / total(contents)) * self._per_bin(node.name, contents)]

    def summands(self, node: Node) -> list[Template]:
        """A function of parameters alone, term by term."""
        if node.kind == "RooAddition" and "_set" in node.members:
            return [term for part in node["_set"] for term in self.summands(part)]
        return [self.factor(node, process_name(node, node))]

    def heights(self, node: Node) -> list[Template]:
        """Terms that add up to a node's value in each bin."""
        if node not in self._heights:
            with blamed_on(node):
                terms = self._modelled(node) if self._scope.varies(node) else [self.factor(node)]
                self._heights[node] = [self._per_bin(node.name, self._values(node))] if terms is None else terms
        return self._heights[node]

    def _modelled(self, node: Node) -> list[Template] | None:
        if (fixed := steps.fixed_heights(node)) is not None:
            return [Template(self._spread(node, fixed))]
        if node.kind == "RooProduct" and not node["_compCSet"]:
            return self._product([self.heights(part) for part in node["_compRSet"]])
        if node.kind == "RooProdPdf" and not any(given for _, given in factors(self._scope, node)):
            return self._product([self.heights(pdf) for pdf, _ in factors(self._scope, node)])
        if node.kind == "RooAddition" and "_set" in node.members:
            return [term for part in node["_set"] for term in self.heights(part)]
        if node.kind in (*REAL_SUMS, "RooRealSumFunc") and len(node["_coefList"]) == len(node["_funcList"]):
            pairs = zip(node["_funcList"], node["_coefList"], strict=True)
            named = (self._named(function, coefficient) for function, coefficient in pairs)
            return None if any(map(self._scope.varies, node["_coefList"])) else list(chain(*named))
        if node.kind == "PiecewiseInterpolation":
            return self._interpolated(node)
        if node.kind in steps.MORPHED:
            morphed = self._morphed(node, given := steps.morphed(node, self._scope.value))
            return None if morphed is None else self._with_external(replace(morphed, errors=None), given)
        return self._with_bin_parameters(node) if node.kind in steps.SUMMED else None

    def _named(self, function: Node, coefficient: Node) -> Iterator[Template]:
        name = re.sub(r"^L_x_|_(overallSyst_x_.*|shapes)$", "", process_name(function, coefficient))
        weight = self.factor(coefficient, "" if function.kind in steps.SUMMED else name)
        return (weight * term for term in self.heights(function))

    def _product(self, parts: list[list[Template]]) -> list[Template] | None:
        morphed = {place for place, terms in enumerate(parts) for term in terms if term.is_morphed}
        if len(morphed) > 1 or sum([len(terms) > 1 for terms in parts]) > 1:
            return None
        return [reduce(Template.__mul__, terms) for terms in product(*parts)]

    def _interpolated(self, node: Node) -> list[Template] | None:
        histograms = [self.heights(part) for part in (node["_nominal"], *node["_highSet"], *node["_lowSet"])]
        parameters = [self._scope.argument(parameter) for parameter in node["_paramSet"]]
        kinds = [_HISTO_CODES.get(int(code)) for code in node.get("_interpCode", [0] * len(parameters))]
        is_fixed = all(
            len(h) == 1 and not (h[0].is_morphed or h[0].scales or h[0].norms or h[0].factors) for h in histograms
        )
        if not (is_fixed and all(kinds) and _are_distinct_parameters(parameters)):
            return None
        nominal, *sides = (terms[0].nominal for terms in histograms)
        variations = tuple(map(Variation, parameters, sides, sides[len(parameters) :], kinds))  # type: ignore[arg-type]
        if not node.get("_positiveDefinite"):
            return [Template(nominal, variations=variations)]
        return [
            Template(nominal if variations else nominal.clip(0), variations=variations, morphing=Morphing(floor=0.0))
        ]

    def _morphed(self, node: Node, given: steps.Morphed) -> Template | None:
        nominal, variations = self._spread(node, given.nominal), []
        for coefficient, *sides in given.variations:
            # A card whose templates are not one standard deviation away scales the parameter.
            parameter, slope, offset = as_linear(self._scope.argument(coefficient)) or (None, 0.0, 0.0)
            if parameter is None or offset or not 0 < given.width <= slope * (1 + 1e-6):
                return None
            up, down = (self._spread(node, side) for side in sides)
            if slope != 1 and given.logarithmic:
                up, down = (nominal * np.where((nominal > 0) & (s > 0), s / nominal, 1) ** slope for s in (up, down))
            elif slope != 1:
                up, down = (nominal + slope * (side - nominal) for side in (up, down))
            variations.append(Variation(parameter, up, down, width=min(given.width / slope, 1.0)))
        if not _are_distinct_parameters([variation.parameter for variation in variations]):
            return None
        errors = None if given.errors is None else self._spread(node, given.errors)
        if not variations:
            return Template(self._spread(node, np.maximum(given.nominal, steps.FLOOR)), errors=errors)
        morphing = Morphing(given.logarithmic, steps.FLOOR, given.keep_total)
        return Template(nominal, variations=tuple(variations), errors=errors, morphing=morphing)

    def _with_external(self, term: Template, given: steps.Morphed) -> list[Template]:
        """The nominal times an external morph, and beside it the variations and errors, which that leaves alone."""
        if given.external is None:
            return [term]
        if given.logarithmic and term.variations:
            raise InputError("an external morph is supported only with variations that add")
        changes = tuple(v._replace(up=v.up - term.nominal, down=v.down - term.nominal) for v in term.variations)
        rest = replace(term, nominal=0 * term.nominal, variations=changes, morphing=None, name="_variations")
        scaled = Template(term.nominal, factors=term.factors) * self.heights(given.external)[0]
        return [scaled, rest] if rest.is_morphed else [scaled]

    def _with_bin_parameters(self, node: Node) -> list[Template]:
        """Combine's autoMCStats: one parameter for a bin (kind 1), or a factor (2) or shift (3) for each process."""
        processes, pending = steps.summed(node, self._scope.value), iter(node["binpars_"])
        if self.pooled is not None or len(processes[0][1].nominal) != self.size:
            raise InputError("it must be the only sum of its channel, and have the channel's bins")
        pooled: list[Parameter | None] = [None] * self.size
        own: dict[tuple[int, int], list[Formula]] = {}
        for place, kinds in enumerate(node["bintypes_"][: self.size]):
            for process, kind in enumerate(map(int, kinds)):
                value = self._scope.argument(next(pending)) if kind in (1, 2, 3) else None
                if kind == 1 and isinstance(value, Parameter):
                    pooled[place] = value
                elif value is not None and (kind == 2 or constant_value(value) != 0):
                    own.setdefault((process, kind), [Constant(kind == 2)] * self.size)[place] = value
        terms = []
        for process, (coefficient, given) in enumerate(processes):
            term, factor = self._morphed(node, given), self._per_bin(node.name, own.get((process, 2), [ONE]))
            shifts = [value if isinstance(value, Parameter) else None for value in own.get((process, 3), ())]
            loose = [v for kind in (1, 3) for v in own.get((process, kind), ()) if not isinstance(v, Parameter)]
            if term is None or term.errors is None or any(constant_value(value) != 0 for value in loose):
                raise InputError("its morphing and bin parameters must be plain variables")
            term = replace(term, shifts=((shifts, term.errors),) if shifts else (), factors=factor.factors)
            term = term if any(p is not None for p in pooled) else replace(term, errors=None)
            weight = self.factor(coefficient, process_name(coefficient, coefficient))
            terms += [weight * part for part in self._with_external(term, given)]
        self.pooled = pooled if any(parameter is not None for parameter in pooled) else None
        return terms

    def scaled(self, scale: Formula) -> Template:
        size, scales, _ = _as_factor(scale)
        return Template(self._ones * size, scales=scales)

    def factor(self, node: Node, name: str = "") -> Template:
        """A function of parameters alone."""
        if self._scope.varies(node):
            raise NeedsShapes
        size, scales, norms = self._factor(node)
        return Template(self._ones * size, name, scales, norms)

    def _factor(self, node: Node) -> _Factor:
        if node not in self._factors:
            self._factors[node] = self._new_factor(node)
        return self._factors[node]

    def _new_factor(self, node: Node) -> _Factor:
        scope, kind = self._scope, node.kind.rpartition("::")[2]
        parts: Sequence[Node] = ()
        size, norms = 1.0, list[tuple[Node, float, float, Any]]()
        if kind == "RooProduct" and not node["_compCSet"]:
            parts = node["_compRSet"]
        elif kind == "ProcessNormalization":
            size, parts = node["nominalValue_"], node["otherFactorList_"]
            sides = [*((-size, size) for size in node["logKappa_"]), *node["logAsymmKappa_"]]
            pairs = zip([*node["thetaList_"], *node["asymmThetaList_"]], sides, strict=True)
            norms = [(theta, math.exp(up), math.exp(down), "combine") for theta, (down, up) in pairs]
        elif kind == "AsymPow":
            up, down = (constant_value(scope.value(node[side])) or 0.0 for side in ("kappaHigh_", "kappaLow_"))
            norms = [(node["theta_"], up, down, "combine")]
        elif kind == "FlexibleInterpVar" and node["_nominal"] > 0 and node.get("_interpBoundary", 1) == 1:
            size, kinds = node["_nominal"], [_NORM_CODES.get(int(code)) for code in node["_interpCode"]]
            norms = list(zip(node["_paramList"], node["_high"] / size, node["_low"] / size, kinds, strict=True))
        else:
            return _as_factor(scope.value(node))
        found = tuple([Norm(scope.value(theta), *rest) for theta, *rest in norms])  # type: ignore[arg-type]
        if not all(isinstance(n.parameter, Parameter) and n.interpolation and min(n.up, n.down) > 0 for n in found):
            return _as_factor(scope.value(node))
        scales: tuple[Formula, ...] = ()
        for its_size, its_scales, its_norms in map(self._factor, parts):
            size, scales, found = size * its_size, scales + its_scales, found + its_norms
        return size, scales, found

    def _spread(self, node: Node, values: Floats) -> Floats:
        """The values in a step function's own bins, on the grid; 0 beyond its edges."""
        axes = steps.axes_of(node) or ()
        if (key := tuple([(x.name, edges.tobytes()) for x, edges in axes])) not in self._places:
            flat, inside = np.zeros((), np.intp), np.ones((), bool)
            for x, edges in axes:
                place = edges.searchsorted(self.centres[x.name], "right") - 1
                flat, inside = flat * (len(edges) - 1) + place, inside & (place >= 0) & (place < len(edges) - 1)
            self._places[key] = flat * inside, inside
        flat, inside = self._places[key]
        return np.where(inside, values[flat], 0.0)

    def _placed(self, node: Node, values: Sequence[Formula]) -> list[Formula]:
        """`_spread` for formulas."""
        numbers = self._spread(node, np.arange(1, len(values) + 1.0)).astype(int)
        return [values[number - 1] if number else Constant(0) for number in numbers]

    def _values(self, node: Node) -> list[Formula]:
        """A node's value in each bin."""
        if node.kind in steps.OF_FORMULAS:
            return self._placed(node, steps.formula_heights(Members(self._scope, node)))
        pending = [node]
        for inner in pending:  # in a single bin, nothing can be normalised
            if inner.kind in ("RooAddPdf", "RooProdPdf", "RooExtendPdf", "RooEffProd", *steps.SUMMED):
                raise NeedsShapes
            pending += (varying := [a for a in inner.arguments if self._scope.varies(a)])
            if len(pending) > MAX_BINS or (inner.kind not in REAL_SUMS and any(a.is_pdf for a in varying)):
                raise NeedsShapes
        if not self._bin_scopes:
            rows = ({name: Constant(c[row]) for name, c in self.centres.items()} for row in range(self.size))
            self._bin_scopes = [Scope(self._scope.variables, row) for row in rows]
        return [scope.value(node) for scope in self._bin_scopes]

    def _per_bin(self, name: str, values: Sequence[Formula]) -> Template:
        """A factor on each bin. Where that is proportional to a parameter, the bin can solve for it."""
        unit, per_bin = np.ones(len(values)), list[Formula | None]([None] * len(values))
        for place, value in enumerate(values):
            if (number := constant_value(value)) is not None:
                unit[place] = number
            elif (linear := as_linear(value)) and not linear[2]:
                per_bin[place], unit[place] = linear[:2]
            elif has_external(value):
                raise NeedsShapes
            else:
                per_bin[place] = value
        if all(factor is None for factor in per_bin):
            return Template(unit * self._ones)
        return Template(self._ones, factors=(BinFactors(name, per_bin, None if (unit == 1).all() else unit),))


def _as_factor(scale: Formula) -> _Factor:
    if has_external(scale):
        raise NeedsShapes
    return (scale.value, (), ()) if isinstance(scale, Constant) else (1.0, (scale,), ())


def _operands(formula: Formula, operation: str) -> list[Formula]:
    """The terms of a sum, or the factors of a product."""
    found, pending = [], [formula]
    while pending:
        node = pending.pop()
        if isinstance(node, Call) and node.operation == operation:
            pending += reversed(node.operands)
        else:
            found.append(node)
    return found


def _ids(formulas: Sequence[Formula]) -> list[int]:
    return sorted(map(id, formulas))


def _are_distinct_parameters(formulas: Sequence[Formula]) -> bool:
    return len({formula.name for formula in formulas if isinstance(formula, Parameter)}) == len(formulas)
