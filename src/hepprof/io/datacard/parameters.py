"""The parameters, formulas and constraints that a set of cards defines."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

from hepprof.errors import InputError, check_choice, unknown_name
from hepprof.formula.functions import exp, log1p
from hepprof.formula.nodes import Constant, Formula
from hepprof.io.datacard.card import LINEAR, Card, Constraint, Effect, Expression, Imported, down_and_up, start_within
from hepprof.io.datacard.signals import SIGNAL_STRENGTH
from hepprof.io.lines import NUMBER, Line, is_strict
from hepprof.io.root.formulas import root_formula
from hepprof.model.checks import positive
from hepprof.model.constraints import Poisson
from hepprof.model.model import Model
from hepprof.model.parameters import Nuisance, Parameter
from hepprof.model.parts import Penalty, Term

GAUSSIAN_RANGE = (-7.0, 7.0)
MASS = "MH"
_SHAPE_RANGE, _FLAT_RANGE = (-4.0, 4.0), (-1.0, 1.0)
_DECLARATION = re.compile(r"(\w+)\[([^\[\]]*)\]")


class Parameters:
    """`free` holds the parameters by name, and `formulas` those and their functions, once they are resolved.

    Combine makes them in this order, and the first of a name stays: the signal strengths, the nuisance parameters, the
    `extArg`s, the `rateParam`s with a value, and those with a formula.
    """

    def __init__(self, cards: Sequence[Card], strengths: Sequence[str], mass: float | None) -> None:
        self._cards = cards
        self.formulas: dict[str, Formula] = {}
        self._origin: dict[str, Line] = {}
        self._expressions: dict[str, Expression] = {}
        self._plateaus: dict[str, tuple[str, float]] = {}  # the type and steepness of each dFD
        self._renamed = {old: new for card in cards for old, new in card.renamed.items()}
        self._norm_names: dict[str, list[str]] = {}
        self.free: dict[str, Parameter] = {}
        self._add_nuisances()
        # A card may give a signal strength its own start and range, but not `r`.
        defined = {item.name for card in cards for item in card.definitions} - {SIGNAL_STRENGTH}
        for name in strengths:
            if name not in defined:
                self._add_strength(name)
        if mass is not None and MASS not in self.free:
            self.formulas[MASS] = Constant(mass)
        self.imports = self._add_definitions()

    def adopt(self, variable: Parameter) -> Formula:
        """The parameter for a variable in a RooWorkspace, which is the cards' own if they have one of that name."""
        name = self._renamed.get(variable.name, variable.name)
        if name in self._expressions:
            self._origin[name].fail(f"{name!r} is a formula here, but a variable in a workspace; rename one of them")
        return self.free.setdefault(name, variable if name == variable.name else replace(variable, name=name))

    def note_norm(self, name: str, new_name: str) -> None:
        """Lets `freeze` and `group` lines find the variable `PDF_norm`, which Combine renames."""
        self._norm_names.setdefault(name, []).append(new_name)
        if name in self._origin:
            self._origin[name].note(f"as in Combine, this line does not reach the yield, which is named {new_name!r}")

    def resolve(self) -> None:
        """Fills `formulas`. Until then, workspaces may bring more of their arguments."""
        self.formulas = {**self.free, **self.formulas}
        needs = {name: expression.arguments for name, expression in self._expressions.items()}
        try:
            order = [name for name in TopologicalSorter(needs).static_order() if name in needs]
        except CycleError as error:
            cycle = error.args[1]
            self._origin[cycle[0]].fail(f"these formulas depend on each other: {' -> '.join(cycle[:10])}")
        for name in order:
            self.formulas[name] = self._formula(self._origin[name], self._expressions[name])

    def terms(self, used: set[str]) -> Iterator[Term]:
        """The constraints that are not part of their parameter. Toys and Asimov sets move only that of a dFD."""
        for name, (kind, steepness) in self._plateaus.items():
            if name in used:
                x = self.free[name]
                edges = log1p(exp(steepness * (x - 1))) + log1p(exp(-steepness * (x + 1)))
                yield (Term if kind == "dFD" else Penalty)(f"{name}_Pdf", edges)
        penalties: dict[str, Constraint] = {}
        for penalty in (penalty for card in self._cards for penalty in card.penalties):
            if (first := penalties.setdefault(penalty.name, penalty))[2:] != penalty[2:]:
                penalty.line.slip(f"{penalty.name!r} has another formula or width at {first.line}", "the first counts")
        for line, name, formula, width in penalties.values():
            pull = self._formula(line, formula)
            with line.blamed():
                is_number = NUMBER.fullmatch(width)
                pull /= positive(line.number(width, ""), "the width") if is_number else self._argument(line, width)[1]
            yield Penalty(f"{name}_Pdf", 0.5 * pull * pull)

    def labelled(self, model: Model) -> Model:
        """The model with its freezes and groups. A parameter stays in the first group that lists it."""
        settings: dict[str, dict[str, Any]] = {}
        known = set(model.parameters).union(*(c.unconstrained_names() | c.nuisance_names() for c in self._cards))
        for card in self._cards:
            for name in card.frozen & self._expressions.keys():
                self._origin[name].fail(f"{name!r} is a formula, which cannot be frozen; freeze its arguments")
            for name in card.frozen:
                for current in self._norm_names.get(name, [name]):
                    settings.setdefault(current, {})["fixed"] = True
            for group, members in card.groups.items():
                for name, line in members.items():
                    if name not in known:
                        line.note(f"group {group!r} lists the {unknown_name('nuisance', name, sorted(known))}")
                    for current in self._norm_names.get(name, [name]):
                        settings.setdefault(current, {}).setdefault("group", group)
        self._check_discrete(model, settings)
        return model.with_parameters({name: item for name, item in settings.items() if name in model.parameters})

    def _check_discrete(self, model: Model, settings: dict[str, dict[str, Any]]) -> None:
        listed = {name: line for card in self._cards for name, line in card.discrete.items()}
        for name in listed.keys() - model.choices.keys():
            listed[name].note(f"{name!r} is the index of no RooMultiPdf in the model")
        for name in model.choices.keys() - listed.keys():
            if listed or "pdfindex" not in name:  # Combine's guess for cards from before `discrete` lines
                self._cards[0].rate_line.note(f"as in Combine, the index {name!r} is fixed: no line says 'discrete'")
                settings.setdefault(name, {})["fixed"] = True

    def _add_nuisances(self) -> None:
        """Lines of one name share a parameter, with the constraint of the first."""
        effects = [effect for card in self._cards for effect in card.effects if effect.entries]
        for effect in effects:
            with effect.line.blamed():
                self._add_effect(effect)
        kinds: dict[str, set[str]] = {}
        for effect in effects if len(self._cards) > 1 else ():
            # `combineCards.py` joins a lnN and a shape into a `shape?`, which has the wider range.
            kinds.setdefault(effect.name, set()).add(effect.kind)
            if kinds[effect.name] > {"shape"}:
                self.free[effect.name] = replace(self.free[effect.name], bounds=GAUSSIAN_RANGE)
        for line, parameter in (item for card in self._cards for item in card.constrained):
            earlier = self.free.get(parameter.name, parameter)
            if earlier.constraint != parameter.constraint:
                cause = f"{parameter.name!r} has another constraint here than at {self._origin[parameter.name]}"
                line.slip(cause, "the first counts")
            self.free[parameter.name] = replace(parameter, constraint=earlier.constraint)
            self._origin.setdefault(parameter.name, line)

    def _add_effect(self, effect: Effect) -> None:
        name, new = effect.name, _nuisance(effect)
        earlier = self.free.setdefault(name, new)
        plateau = (effect.kind, effect.arguments[0]) if "dFD" in effect.kind else None
        if earlier is not new and (earlier.constraint != new.constraint or self._plateaus.get(name) != plateau):
            effect.line.fail(f"{name!r} has another constraint here than at {self._origin[name]}")
        self._origin.setdefault(name, effect.line)
        if plateau is not None:
            self._plateaus[name] = plateau
        if effect.kind in LINEAR and effect.kind != "unif":  # no factor may turn negative
            zeros = [-1 / down_and_up(entry)[1] for entry in effect.entries.values()]
            lower = max([earlier.limits[0], *(zero for zero in zeros if zero < 0)])
            upper = min([earlier.limits[1], *(zero for zero in zeros if zero > 0)])
            self.free[name] = replace(earlier, bounds=(lower, upper))

    def _add_strength(self, name: str) -> None:
        if name in self._effect_names():
            self._origin[name].fail(f"{name!r} is also a signal strength; rename one of them")
        self.free.setdefault(name, Parameter(name, 1.0, bounds=(0, None)))

    def _effect_names(self) -> set[str]:
        return {effect.name for card in self._cards for effect in card.effects if effect.entries}

    def _add_definitions(self) -> list[tuple[int, Line, str, Imported]]:
        """Returns those to take from workspaces, each with the position of its card."""
        listed = [(index, item) for index, card in enumerate(self._cards) for item in card.definitions]
        # Of several extArg lines of one name, the last counts.
        external = [(index, item) for index, item in reversed(listed) if item.columns is None]
        rates = sorted(
            (pair for pair in listed if pair[1].columns is not None), key=lambda p: isinstance(p[1].value, Expression)
        )
        nuisances, first, imports = self._effect_names(), dict[str, Any](), []
        for index, (line, name, value, columns) in (*external, *rates):
            if name in nuisances and columns is not None:
                cause = f"{name!r} is also a nuisance at {self._origin[name]}; rename one of them"
                line.slip(cause, "the nuisance, which starts at 0, multiplies the yield")
            if name in self.free and isinstance(value, Expression) and name not in first and name not in nuisances:
                line.slip(f"{name!r} is a parameter, so it cannot be a formula", "the formula is skipped")
            if name in first and first[name] != value and not isinstance(value, Parameter):
                line.slip(f"{name!r} is defined otherwise at {self._origin[name]}", "that definition counts")
            if name in first or name in self.free or name in self.formulas:
                continue
            first[name], self._origin[name] = value, line
            if isinstance(value, Expression):
                self._expressions[name] = value
            elif isinstance(value, Imported):
                imports.append((index, line, name, value))
            else:
                self.free[name] = value
        return imports

    def _formula(self, line: Line, expression: Expression) -> Formula:
        with line.blamed():
            arguments = [self._argument(line, word) for word in expression.arguments]
            return root_formula(expression.text, arguments, strict=is_strict(), report=line.tolerated)

    def _argument(self, line: Line, word: str) -> tuple[str, Formula]:
        """A name, a number, or RooFit's declaration `name[value]`, `name[low,high]` or `name[value,low,high]`."""
        if NUMBER.fullmatch(word):
            return word, Constant(line.number(word, "an argument"))
        if match := _DECLARATION.fullmatch(word):
            word, numbers = match[1], [line.number(item, f"a setting of {word!r}") for item in match[2].split(",")]
            if len(numbers) > 3:
                line.fail(f"{word!r} needs [VALUE], [LOW,HIGH] or [VALUE,LOW,HIGH]")
            declared = Parameter(word, sum(numbers) / 2 if len(numbers) == 2 else numbers[0], fixed=len(numbers) == 1)
            bounds = (numbers[-2], numbers[-1]) if len(numbers) > 1 else (None, None)
            self.formulas.setdefault(word, start_within(line, declared, bounds))
        if word == MASS and word not in self.formulas:
            raise InputError("the formula uses MH, so a mass must be given")
        check_choice("parameter", word, self.formulas)
        return word, self.formulas[word]


def _nuisance(effect: Effect) -> Parameter:
    name = effect.name
    match effect.kind.removesuffix("?"), effect.arguments:
        case "gmN", (events,):
            return Parameter(name, events + 1, constraint=Poisson(events))
        case "gmM", _:
            if len(sizes := set(effect.entries.values())) > 1:
                effect.line.fail("the entries of a gmM line must be equal")
            size = down_and_up(sizes.pop())[1]
            shape = 1 / size / size  # of a gamma distribution with the mean 1
            bounds = (max(0.01, 1 - 5 * size), 1 + 5 * size)
            return Parameter(name, 1.0, bounds=bounds, constraint=Poisson(max(shape - 1, 0), shape))
        case "unif", (lower, upper):
            return Parameter(name, (lower + upper) / 2, bounds=(lower, upper))
        case "dFD" | "dFD2", (steepness,):
            reach = 1 + 8 / positive(steepness, "the steepness")
            return Parameter(name, 0.0, bounds=(-reach, reach))
        case "lnU" | "shapeU", _:
            return Parameter(name, 0.0, bounds=_FLAT_RANGE)
    return Nuisance(name, bounds=_SHAPE_RANGE if effect.kind == "shape" else GAUSSIAN_RANGE)
