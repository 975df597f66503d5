"""The parameters and formulas that a set of cards defines."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from graphlib import CycleError, TopologicalSorter

from hepprof.errors import InputError, ModelError, check_choice, unknown_name
from hepprof.formula.nodes import Constant, Formula, Symbol, substitute, symbols
from hepprof.formula.parser import parse
from hepprof.io.datacard.card import Card, Column, Effect, Expression, down_and_up
from hepprof.io.lines import Line
from hepprof.io.root.formulas import root_formula
from hepprof.model.constraints import Poisson
from hepprof.model.parameters import Nuisance, Parameter

SIGNAL_STRENGTH = "r"
GAUSSIAN_RANGE = (-7.0, 7.0)
_SHAPE_RANGE, _FLAT_RANGE = (-4.0, 4.0), (-1.0, 1.0)


class Strengths:
    """What scales each signal process: the first of the user's patterns that matches it, or else `r`."""

    def __init__(self, signals: Mapping[str, str] | None, columns: Iterable[Column]) -> None:
        if signals is not None and not (
            isinstance(signals, Mapping) and all(isinstance(pattern, str) for pattern in signals)
        ):
            raise ModelError("signals must map patterns of process names to parameters, as in {'ggH*': 'r_ggH'}")
        formulas = {pattern: parse(str(text), Symbol) for pattern, text in (signals or {}).items()}
        chosen = {
            column: next((pattern for pattern in formulas if _is_for(pattern, column)), None) for column in columns
        }
        for pattern in formulas:
            if pattern not in chosen.values():
                known = sorted({column.process for column in chosen})
                raise ModelError(f"signals: {pattern!r} is the first match of none of the signal processes {known}")
        default = Symbol(SIGNAL_STRENGTH)
        self.by_column = {column: default if key is None else formulas[key] for column, key in chosen.items()}
        self.names = list(dict.fromkeys(s.name for s in symbols([*formulas.values(), *self.by_column.values()])))


def _is_for(pattern: str, column: Column) -> bool:
    return fnmatchcase("/".join(column) if "/" in pattern else column.process, pattern)


class Parameters:
    """`free` holds the parameters by name, and `formulas` those and the rateParams that are functions of them."""

    def __init__(self, cards: Sequence[Card], strengths: Strengths, mass: float | None) -> None:
        self.free: dict[str, Parameter] = {}
        self._origin: dict[str, Line] = {}
        self._expressions: dict[str, tuple[Line, Expression]] = {}
        self._define(cards, strengths.names)
        for card in cards:
            for effect in card.effects:
                if effect.entries:
                    self._add_effect(effect)
        self._constrain(cards)
        self._label(cards)
        self.formulas: dict[str, Formula] = {} if mass is None else {"MH": Constant(mass)}
        self.formulas.update(self.free)
        self._resolve()
        self.strengths = {column: substitute(item, self.formulas) for column, item in strengths.by_column.items()}

    def _define(self, cards: Sequence[Card], strengths: Sequence[str]) -> None:
        """The first definition of a name wins, and that of `r` comes before any card's."""
        definitions = [definition for card in cards for definition in card.definitions]
        defined = {definition.name for definition in definitions} - {SIGNAL_STRENGTH}
        self.free.update({name: Parameter(name, 1.0, bounds=(0, None)) for name in strengths if name not in defined})
        for line, name, value, _ in definitions:
            if name not in self.free and name not in self._expressions:
                self._origin[name] = line
                if isinstance(value, Expression):
                    self._expressions[name] = (line, value)
                else:
                    self.free[name] = value
        self._unconstrained = {*self.free, *self._expressions}

    def _add_effect(self, effect: Effect) -> None:
        """Lines of one name share a parameter, whose range is that of the first."""
        name, new = effect.name, _nuisance(effect)
        if name in self._unconstrained:
            effect.line.fail(f"{name!r} is also a rateParam, an extArg or a signal strength; rename one of them")
        earlier = self.free.setdefault(name, new)
        if earlier.constraint != new.constraint:
            effect.line.fail(f"{name!r} has another constraint here than at {self._origin[name]}")
        self._origin.setdefault(name, effect.line)
        if effect.kind == "trG":  # no factor may turn negative
            zeros = [-1 / down_and_up(entry)[1] for entry in effect.entries.values()]
            lower = max([earlier.limits[0], *(zero for zero in zeros if zero < 0)])
            upper = min([earlier.limits[1], *(zero for zero in zeros if zero > 0)])
            self.free[name] = replace(earlier, bounds=(lower, upper))

    def _constrain(self, cards: Sequence[Card]) -> None:
        for card in cards:
            for line, parameter in card.constrained:
                name = parameter.name
                if name in self._expressions:
                    line.fail(f"{name!r} is a formula, which a param line cannot constrain")
                is_taken = name in self.free and name not in self._unconstrained
                if is_taken and self.free[name].constraint != parameter.constraint:
                    line.fail(f"{name!r} has another constraint here than at {self._origin[name]}")
                self.free[name], self._origin[name] = parameter, line
                self._unconstrained.discard(name)

    def _label(self, cards: Sequence[Card]) -> None:
        """Freezes and groups. A parameter can be in one group only, and stays in the first that lists it."""
        known = set(self.free).union(*(card.names() for card in cards))
        for card in cards:
            for name in card.frozen & self._expressions.keys():
                self._origin[name].fail(f"{name!r} is a formula, which cannot be frozen; freeze its arguments")
            for name in card.frozen & self.free.keys():
                self.free[name] = replace(self.free[name], fixed=True)
            for group, members in card.groups.items():
                for name, line in members.items():
                    if name not in known:
                        line.fail(unknown_name("nuisance", name, sorted(known)))
                    if name in self.free and self.free[name].group is None:
                        self.free[name] = replace(self.free[name], group=group)

    def _resolve(self) -> None:
        needs = {name: expression.arguments for name, (_, expression) in self._expressions.items()}
        try:
            order = [name for name in TopologicalSorter(needs).static_order() if name in needs]
        except CycleError as error:
            cycle = error.args[1]
            self._origin[cycle[0]].fail(f"these formulas depend on each other: {' -> '.join(cycle[:10])}")
        for name in order:
            line, expression = self._expressions[name]
            with line.blamed():
                self.formulas[name] = self._formula(expression)

    def _formula(self, expression: Expression) -> Formula:
        for name in expression.arguments:
            if name == "MH" and name not in self.formulas:
                raise InputError("the formula uses MH, so a mass must be given")
            check_choice("parameter", name, self.formulas)
        return root_formula(expression.text, [(name, self.formulas[name]) for name in expression.arguments])


def _nuisance(effect: Effect) -> Parameter:
    if effect.kind == "gmN":
        return Parameter(effect.name, effect.events + 1, constraint=Poisson(effect.events))
    if effect.kind in ("lnU", "shapeU"):
        return Parameter(effect.name, 0.0, bounds=_FLAT_RANGE)
    return Nuisance(effect.name, bounds=_SHAPE_RANGE if effect.kind == "shape" else GAUSSIAN_RANGE)
