"""Pdfs made of other pdfs: sums, products, extended pdfs and envelopes."""

import re
from collections.abc import Iterable, Sequence
from functools import reduce
from operator import mul
from typing import NamedTuple

from hepprof.errors import InputError
from hepprof.formula.nodes import Formula, as_formula, call
from hepprof.io.rooworkspace.classes.roofit import REAL_SUMS, area, flat, product, with_last
from hepprof.io.rooworkspace.graph import Node
from hepprof.io.rooworkspace.scope import Definition, Members, Scope, blamed_on, has_external, intervals
from hepprof.model import shapes
from hepprof.model.observables import Category, Observable, limit, observables_in
from hepprof.model.parametric.envelope import Envelope
from hepprof.model.shapes import Shape
from hepprof.model.shapes.combined import Mixture, Scaled
from hepprof.model.shapes.density import ONE, total
from hepprof.model.shapes.marginals import marginal

Given = frozenset[str]
_SIMULTANEOUS, _YIELD = "RooSimultaneous", re.compile(r"n_exp_.*?_proc_(.+)$")


class Process(NamedTuple):
    name: str
    shape: Shape
    weight: Formula


class Processes(NamedTuple):
    """The terms of a pdf. Their weights are yields if it `is_extended`, and otherwise only relative."""

    terms: list[Process]
    is_extended: bool


def process_name(pdf: Node, coefficient: Node | None = None) -> str:
    """Combine puts the process's name at the end of its coefficient's."""
    found = coefficient and _YIELD.match(coefficient.name)
    return found[1] if found else pdf.name


def distinct(names: Iterable[str]) -> list[str]:
    """The names, with a number after each repeat."""
    found: dict[str, None] = {}
    for name in names:
        found[name if name not in found else f"{name}_{len(found)}"] = None
    return list(found)


def factors(scope: Scope, node: Node, given: Given = frozenset()) -> list[tuple[Node, Given]]:
    """The factors of a product that hold observables, each with those on which it is conditional."""
    if node.kind != "RooProdPdf":
        return [(node, given)] if scope.observables_of(node, given) else []
    found, pdfs = [], node["_pdfList"]
    for pdf, (kind, names) in zip(pdfs, node.get("_pdfNSetList") or [("", [])] * len(pdfs), strict=True):
        if not scope.varies(pdf):
            continue
        conditions = set(names) if kind == "cset" or not names else set(scope.observables) - set(names)
        found += factors(scope, pdf, (given | conditions) & pdf.leaves)
    for term in (pdf for pdf in pdfs if pdf.kind == "RooExtendedTerm" and found):
        found[0] = Node(term.name, "RooExtendPdf", {"_pdf": found[0][0], "_n": term["_n"]}, True), found[0][1]
    return found


def independent(scope: Scope, terms: Sequence[tuple[Node, Given]], strictly: bool) -> list[list[tuple[Node, Given]]]:
    """Factors in groups that are densities of different observables; `strictly`, that share none in any way."""
    groups: list[tuple[set[str], list[tuple[Node, Given]]]] = []
    for node, given in terms:
        names = {x.name for x in scope.observables_of(node, () if strictly else given)}
        joined = [group for group in groups if not names.isdisjoint(group[0])]
        groups = [group for group in groups if names.isdisjoint(group[0])]
        groups.append((names.union(*(n for n, _ in joined)), [*(t for _, own in joined for t in own), (node, given)]))
    return [members for _, members in groups]


def is_extended(scope: Scope, node: Node) -> bool:
    if node.kind == "RooAddPdf":
        return len(node["_coefList"]) == len(node["_pdfList"]) or (
            not node["_coefList"] and all(is_extended(scope, pdf) for pdf in node["_pdfList"])
        )
    if node.kind == _SIMULTANEOUS:
        return all(is_extended(scope, pdf) for pdf in node["components"])
    if node.kind == "RooProdPdf":
        return any(is_extended(scope, pdf) for pdf, _ in factors(scope, node))
    return node.kind in ("RooExtendPdf", "RooExtendedTerm") or (node.kind in REAL_SUMS and bool(node.get("_extended")))


def processes(scope: Scope, node: Node, given: Given = frozenset()) -> Processes:
    with blamed_on(node):
        if node.kind == "RooAddPdf":
            return _summed(scope, node, given)
        if node.kind == "RooProdPdf":
            return multiplied(scope, factors(scope, node, given))
        if not is_extended(scope, node):
            return Processes([Process(node.name, scope.shape(node, given), ONE)], False)
        if node.kind == _SIMULTANEOUS:
            return _by_state(scope, node, given)
        if node.kind in REAL_SUMS:
            shape = scope.shape(node, given)
            if shape.given:
                raise InputError(f"its yield cannot depend on {shape.given[0].name!r}, on which it is conditional")
            return Processes([Process(node.name, shape, area(scope.value(node), shape.observables))], True)
        shape, events = scope.shape(node["_pdf"], given), scope.argument(node["_n"])
        if is_extended(scope, node["_pdf"]):  # then the two yields multiply
            events *= total(term.weight for term in processes(scope, node["_pdf"], given).terms)
        elif scope.fitted and not node.get("_rangeName"):  # its yield is that of whatever is fitted
            events /= total(marginal(shape, region) for region in scope.fitted)
        events /= _share_in(node, shape, node.get("_rangeName"))
        return Processes([Process(node["_pdf"].name, shape, events)], True)


def _share_in(node: Node, shape: Shape, range_name: str | None) -> Formula:
    """The probability of a named range, to which a coefficient refers."""
    if not range_name:
        return ONE
    wanted, region, pending = {x.name: x for x in shape.observables}, {}, [node]
    while wanted:
        pending += (found := pending.pop()).arguments
        x = wanted.pop(found.name, None)
        if x is not None and (ends := intervals(found, range_name)) != [(x.lower, x.upper)]:
            region[x.name] = [(limit(low), limit(high)) for low, high in ends]
    return marginal(shape, region) if region else ONE


def _summed(scope: Scope, node: Node, given: Given) -> Processes:
    pdfs, coefficients, own = node["_pdfList"], node["_coefList"], scope.observables_of(node, given)
    if is_extended(scope, node) and not coefficients:
        whole = Scope(scope.variables, scope.observables) if scope.fitted else scope  # as for coefficients
        terms = [term for pdf in pdfs for term in processes(whole, pdf, given).terms]
        return Processes([term._replace(shape=padded(term.shape, own)) for term in terms], True)
    reference = {x.name for x in node.get("_refCoefNorm", [])} & node.leaves
    if reference and reference != {x.name for x in own}:
        raise InputError("coefficients that refer to other observables than the fitted ones are not supported")
    terms = []
    weights = with_last([scope.argument(coefficient) for coefficient in coefficients], len(pdfs))
    for pdf, coefficient, weight in zip(pdfs, [*coefficients, None], weights, strict=False):
        shape = padded(scope.shape(pdf, given) if scope.observables_of(pdf, given) else None, own)
        share = _share_in(node, shape, node.get("_refCoefRangeName"))
        terms.append(Process(process_name(pdf, coefficient), shape, weight / share))
    if any(map(scope.varies, coefficients)) and observables_in(weights):
        if len(coefficients) == len(pdfs):
            raise InputError("its yields cannot depend on observables; its fractions can")
        value = total(term.weight * term.shape.density().value for term in terms)
        return Processes([Process(node.name, shapes.Formula(own, value), ONE)], False)
    return Processes(terms, len(coefficients) == len(pdfs))


def _by_state(scope: Scope, node: Node, given: Given) -> Processes:
    """A RooSimultaneous that is extended, as a factor of a product."""
    category, own = node["_indexCat"], scope.observables_of(node, given)
    if not isinstance(index := scope.value(category), Category) or index not in own:
        raise InputError("inside another pdf, it must be a density of its index, which must be a plain category")
    terms, others = [], [x for x in own if x is not index]
    for label, pdf in zip(node["labels"], node["components"], strict=True):
        state = shapes.Formula(index, call("equal", index, category["states"][label]))
        found = processes(scope, pdf, given | {index.name}).terms
        terms += [term._replace(shape=shapes.Product([padded(term.shape, others), state])) for term in found]
    return Processes(terms, True)


def padded(shape: Shape | None, observables: Sequence[Observable]) -> Shape:
    """A term of a sum is flat in the observables that it does not depend on."""
    present = {x.name for x in shape.observables} if shape else set()
    missing = [x for x in observables if x.name not in present]
    if shape is None or not missing:
        return shape or flat(missing)
    return shapes.Product([shape, flat(missing)])


def multiplied(scope: Scope, terms: Sequence[tuple[Node, Given]]) -> Processes:
    """A product's processes are those of its only factor, or those of its extended one times the others."""
    if len(terms) == 1:
        return processes(scope, *terms[0])
    extended = [term for term in terms if is_extended(scope, term[0])]
    if len(extended) > 1:
        raise InputError(f"several of its factors are extended: {extended[0][0]} and {extended[1][0]}")
    groups = independent(scope, terms, False)
    if not extended and terms:
        return Processes([Process("model", _product([_joint(scope, group) for group in groups]), ONE)], False)
    leading = extended[0]
    inner = processes(scope, *leading)
    others = [_joint(scope, group) for group in groups if group != [leading]]
    if [leading] not in groups:
        return Processes([Process(leading[0].name, _product(others), total(t.weight for t in inner.terms))], True)
    return inner._replace(terms=[term._replace(shape=_product([term.shape, *others])) for term in inner.terms])


def _product(parts: Sequence[Shape]) -> Shape:
    return parts[0] if len(parts) == 1 else shapes.Product(parts)


def _joint(scope: Scope, group: Sequence[tuple[Node, Given]]) -> Shape:
    """Factors that share an observable are normalised as a whole."""
    own = {x.name: x for node, given in group for x in scope.observables_of(node, given)}
    if len(group) == 1 or len(own) == 1:
        return reduce(mul, (scope.shape(node, given) for node, given in group))
    values = [scope.shape(node, given).density().value if given else scope.value(node) for node, given in group]
    return shapes.Formula(list(own.values()), product(values))


def as_one(found: Processes) -> Shape:
    parts, weights = [term.shape for term in found.terms], [term.weight for term in found.terms]
    if len(parts) == 1:
        return parts[0]
    whole = total(weights)
    if has_external(whole):
        return Mixture([Scaled(part, w / whole) for part, w in zip(parts, weights, strict=True)], [ONE] * len(parts))
    return shapes.Sum(parts, [weight / whole for weight in weights[:-1]])


def _sum(m: Members) -> Shape:
    if not m.scope.observables_of(m.source, m.given):
        raise InputError("a sum of pdfs as a constraint needs a ModelConfig that lists its global observable")
    found = _summed(m.scope, m.source, m.given)
    if found.is_extended or m.source.get("_refCoefRangeName") or any(has_external(t.weight) for t in found.terms):
        return as_one(found)
    parts = [term.shape for term in found.terms]
    return parts[0] if len(parts) == 1 else shapes.Sum(parts, [term.weight for term in found.terms[:-1]])


def _product_shape(m: Members) -> Shape:
    groups = independent(m.scope, factors(m.scope, m.source, m.given), False)
    return _product([_joint(m.scope, group) for group in groups])


def _efficiency(m: Members) -> Shape | Formula:
    shape, efficiency = m.scope.shape(m.source["_pdf"], m.given), as_formula(m._eff)  # a stored CDF only looks flat
    if not m.scope.varies(m.source["_eff"]):
        return shape
    is_simple = len(m.scope.observables_of(m.source)) == 1
    return shape * efficiency if is_simple else shape.density().value * efficiency


def _envelope(m: Members) -> Shape:
    node = m.source
    # What RooMultiPdf stores for each function, times its factor, is added to -ln L.
    penalties = [2 * node.get("cFactor", 0.5) * correction["value"] for correction in node["corr"]]
    labels = m.scope.variables.add_envelope(node["x"], distinct(pdf.name for pdf in node["c"]), penalties)
    functions = {label: m.scope.shape(pdf, m.given) for label, pdf in zip(labels, node["c"], strict=True)}
    return Envelope(node["x"].name, functions, penalty=0)


SHAPES: dict[str, Definition] = {
    "RooAddPdf": _sum,
    "RooAddModel": _sum,
    "RooProdPdf": _product_shape,
    "RooExtendPdf": lambda m: m.scope.shape(m.source["_pdf"], m.given),
    "RooBinSamplingPdf": lambda m: None,  # only as a channel's whole pdf, or as each of its terms
    "RooEffProd": _efficiency,
    "RooMultiPdf": _envelope,
    _SIMULTANEOUS: lambda m: None,  # as a density of its index, RooFit's own backends disagree about it
}
