"""Observables whose range ends at functions of other variables, such as each event's earliest decay time."""

import math
from collections.abc import Collection

from hepprof.errors import InputError
from hepprof.io.rooworkspace.classes import decays
from hepprof.io.rooworkspace.classes.roofit import REAL_SUMS
from hepprof.io.rooworkspace.graph import CONSTANT, VARIABLE, Binning, Node
from hepprof.io.rooworkspace.scope import Definition, Members
from hepprof.model import shapes
from hepprof.model.shapes import Shape

_TRUNCATED = "pdf between moving ends"
# The member with the pdfs of each class that only combines them.
_PARTS = {
    **dict.fromkeys(("RooAddPdf", "RooProdPdf"), "_pdfList"),
    **dict.fromkeys(("RooExtendPdf", "RooEffProd"), "_pdf"),
    "RooSimultaneous": "components",
    "RooMultiPdf": "c",
}


def truncated(node: Node, x: Node) -> Node:
    """The pdf with each of its shapes normalised between the `ends` of `x`."""
    if x.name not in node.leaves:
        return node
    if (member := _PARTS.get(node.kind)) is None:
        holds_pdfs = any(a.is_pdf and x.name in a.leaves for a in node.arguments)
        if node.kind in REAL_SUMS or (holds_pdfs and node.kind not in decays.SHAPES):
            raise InputError(f"{node} cannot be normalised on the range of {x.name!r}, which depends on variables")
        return Node(node.name, _TRUNCATED, {"pdf": node, "x": x, "ends": x["ends"]}, True)
    parts = node[member]
    cut = [truncated(p, x) for p in parts] if isinstance(parts, list) else truncated(parts, x)
    return Node(node.name, node.kind, {**node.members, member: cut}, True)


def widest(x: Node) -> Node:
    """The variable with a fixed range that holds all that its `ends` allow."""
    (low, _), (_, high) = map(_reach, x["ends"])
    return Node(x.name, VARIABLE, {"binning": Binning(low, high), "ranges": {}, "unit": x["unit"]})


def _reach(end: Node) -> Collection[float]:
    if end.kind == VARIABLE:
        return min(end["binning"].low, end["value"]), max(end["binning"].high, end["value"])
    return (end["value"],) * 2 if end.kind == CONSTANT else (-math.inf, math.inf)


def _shape(m: Members) -> Shape:
    if others := [x.name for end in m.source["ends"] for x in m.scope.observables_of(end, m.given)]:
        raise InputError(f"its range depends on {others[0]!r}, so it must be conditional on that")
    return shapes.Truncated(m.scope.shape(m.source["pdf"], m.given), *m.ends)


SHAPES: dict[str, Definition] = {_TRUNCATED: _shape}
