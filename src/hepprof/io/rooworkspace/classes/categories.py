"""Categories that follow from other variables, and functions of categories."""

from fnmatch import fnmatchcase

from hepprof.errors import InputError
from hepprof.formula.functions import maximum, minimum, where
from hepprof.formula.nodes import Formula, Operand, as_formula, call
from hepprof.io.rooworkspace.scope import Definition, Members
from hepprof.model.shapes.density import total


def _by_state(category: Formula, values: dict[int, Operand]) -> Formula:
    return total(where(call("equal", category, state), value, 0) for state, value in values.items())


def _threshold(m: Members) -> Formula:
    result = as_formula(m._defIndex)
    for end, state in sorted(m._threshList, reverse=True):
        result = where(m._inputVar < end, state, result)
    return result


def _bin_number(m: Members) -> Formula:
    x = m.source["_inputVar"]
    edges = x["ranges"].get(m._bname, x["binning"]).edges
    return total(m._inputVar >= edge for edge in edges[1:-1].tolist())


def _mapped(m: Members) -> Formula:
    patterns = sorted((pattern, entry["_catIdx"]) for pattern, entry in m.source["_mapArray"])
    states = m.source["_inputCat"]["states"].items()
    found = {i: next((to for text, to in patterns if fnmatchcase(label, text)), m._defCat) for label, i in states}
    return _by_state(m._inputCat, found)


def _efficiency(m: Members) -> Formula:
    states = m.source["_cat"]["states"]
    if m._sigCatName not in states or len(states) != 2:
        raise InputError(f"its category must have two states, one of them {m._sigCatName!r}")
    chance = minimum(maximum(m._effFunc, 0), 1)
    return where(call("equal", m._cat, states[m._sigCatName]), chance, 1 - chance)


VALUES: dict[str, Definition] = {
    "RooThresholdCategory": _threshold,
    "RooBinningCategory": _bin_number,
    "RooMappedCategory": _mapped,
    "RooMultiReal": lambda m: _by_state(m._index, dict(enumerate(m._models))),
    "RooEfficiency": _efficiency,
}
