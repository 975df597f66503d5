"""Formulas as RooFit takes them: text, and a list of arguments."""

from collections.abc import Sequence

from hepprof.errors import FormulaError
from hepprof.formula.nodes import Formula
from hepprof.formula.parser import parse


def root_formula(text: str, arguments: Sequence[tuple[str, Formula]]) -> Formula:
    """The text may call the first argument `@0`, `x[0]` or by its name."""
    known = dict(arguments)
    for index, (_, argument) in enumerate(arguments):
        known[f"@{index}"] = known[f"x[{index}]"] = argument

    def lookup(name: str) -> Formula:
        if name not in known:
            raise FormulaError(f"{name!r} is not among the {len(arguments)} arguments")
        return known[name]

    return parse(text, lookup)
