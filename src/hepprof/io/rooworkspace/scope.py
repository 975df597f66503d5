"""A workspace's nodes as formulas and shapes."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np

from hepprof.errors import HepprofError, InputError, check_choice
from hepprof.formula.compile.kernel import Graph
from hepprof.formula.external import External
from hepprof.formula.nodes import Constant, Formula, Symbol, as_formula, sources_of, symbols, walk
from hepprof.io.rooworkspace.graph import CATEGORY, CONSTANT, VARIABLE, Binning, Node
from hepprof.model.observables import Category, Observable
from hepprof.model.parameters import Choice, Parameter
from hepprof.model.shapes import Shape, custom
from hepprof.model.shapes.base import Univariate
from hepprof.model.shapes.marginals import Region

MAX_SHAPES = 20_000  # in one pdf, with every shared part written out
_LEAVES = (VARIABLE, CATEGORY)
Definition = Callable[["Members"], Shape | Formula | float | None]


@dataclass(frozen=True)
class Classes:
    """The definitions of classes by name. `values` give a function's value, or a pdf's before normalisation.

    `shapes` give a pdf as a shape or as a formula up to any factor; or None, if the arguments do not allow that.
    """

    values: Mapping[str, Definition]
    shapes: Mapping[str, Definition]
    _found: dict[tuple[str, bool], list[Definition]] = field(default_factory=dict)

    def definitions(self, kind: str, as_shape: bool) -> list[Definition]:
        """The definitions to try, in order. A class may be listed without its namespace and template arguments."""
        if (key := (kind, as_shape)) not in self._found:
            short = kind.partition("<")[0].rpartition("::")[2]
            tables = (self.shapes, self.values) if as_shape else (self.values, self.shapes)
            self._found[key] = [definition for table in tables if (definition := table.get(kind) or table.get(short))]
        return self._found[key]


class NodeError(InputError):
    """An error that already names the node at fault."""


def _naming(node: Node, error: HepprofError) -> NodeError:
    if isinstance(error, NodeError):
        return error
    return NodeError(str(error) if str(error).startswith(str(node)) else f"{node}: {error}")


class blamed_on:
    """Names the node in an error that names none yet."""

    __slots__ = ("_node",)

    def __init__(self, node: Node) -> None:
        self._node = node

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None and isinstance(error, HepprofError):
            raise _naming(self._node, error) from None


@dataclass
class Variables:
    """The parameters of a model, and all that is computed from them alone. Variables of one name are the same.

    A constant variable becomes a number unless it is in `kept`. `settings` replace the file's members of a variable,
    and `lookup` has the last word on each.
    """

    classes: Classes
    settings: dict[str, dict[str, Any]] = field(default_factory=dict)
    kept: set[str] = field(default_factory=set)
    lookup: Callable[[Parameter], Formula] | None = None
    choices: dict[str, Choice] = field(default_factory=dict)
    by_name: dict[str, Formula] = field(default_factory=dict)
    values: dict[Node, Formula] = field(default_factory=dict)
    trees: dict[str, Any] = field(default_factory=dict)  # for `root_formula`
    _in_formulas: set[str] = field(default_factory=set)

    def member(self, node: Node, name: str) -> Any:
        changed = self.settings.get(node.name)
        return changed[name] if changed and name in changed else node[name]

    def formula(self, node: Node, name: str | None = None) -> Formula:
        name = name or node.name
        if name not in self.by_name:
            self.by_name[name] = self._new_formula(node, name)
        return self.by_name[name]

    def _new_formula(self, node: Node, name: str) -> Formula:
        value, is_constant = self.member(node, "value"), self.member(node, "constant")
        if is_constant and self.lookup is None and name not in self.kept and math.isfinite(value):
            return Constant(value)
        declared = _parameter(name, value, self.member(node, "binning"), is_constant)
        used = declared if self.lookup is None else self.lookup(declared)
        is_number = declared.fixed and name not in self.kept and isinstance(used, Parameter) and used == declared
        return Constant(declared.value) if is_number else used

    def state(self, category: Node) -> Constant:
        """The stored state of a category that is no observable."""
        self._in_formulas.add(category.name)
        self._refuse_index_in_formula(category.name)
        return Constant(self.member(category, "value"))

    def _refuse_index_in_formula(self, name: str) -> None:
        if name in self._in_formulas and name in self.choices and not self.choices[name].fixed:
            raise InputError(f"{name!r} chooses among the pdfs of an envelope, so no function can depend on it")

    def add_envelope(self, index: Node, labels: Sequence[str], penalties: Sequence[float]) -> tuple[str, ...]:
        """Notes an envelope's penalties, and returns the labels that all envelopes of its index use."""
        state = self.member(index, "value")
        new = Choice(index.name, state, fixed=self.member(index, "constant"), options=tuple(labels), penalty=())
        choice = self.choices.get(index.name, replace(new, penalty=(0.0,) * len(labels)))
        if len(choice.options) != len(labels):
            raise InputError(f"its index {index.name!r} also chooses among {len(choice.options)} functions elsewhere")
        self.choices[index.name] = replace(choice, penalty=tuple(np.add(choice.penalty, penalties).tolist()))
        self._refuse_index_in_formula(index.name)
        return choice.options


def _parameter(name: str, value: float, binning: Binning, is_constant: bool) -> Parameter:
    low, high = binning.low, binning.high
    if is_constant or low == high:
        return Parameter(name, value, bounds=(low, high) if low <= value <= high else (None, None), fixed=True)
    return Parameter(name, min(max(value, low), high), bounds=(low, high))


def observable(node: Node, binning: Binning | None = None) -> Observable:
    if node.kind == CATEGORY:
        return Category(node.name, node["states"].values())
    if node.kind != VARIABLE:
        raise InputError(f"{node} is no variable, so it cannot be an observable")
    binning = binning or node["binning"]
    return Observable(node.name, binning.low, binning.high, unit=node["unit"] or None)


class Scope:
    """Lowers nodes where some variables, by name, are `observables` or have given values.

    If only some ranges are `fitted`, they are boxes that do not overlap.
    """

    def __init__(self, variables: Variables, observables: Mapping[str, Formula], fitted: Sequence[Region] = ()) -> None:
        self.variables, self.observables, self.fitted = variables, observables, fitted
        self._names = frozenset(observables)
        self._values: dict[Node, Formula] = {}
        self._shapes: dict[tuple[Node, frozenset[str]], Shape] = {}

    def varies(self, node: Node) -> bool:
        return not self._names.isdisjoint(node.leaves)

    def observables_of(self, node: Node, given: Collection[str] = ()) -> list[Observable]:
        leaves = node.leaves
        pairs = self.observables.items()
        return [x for name, x in pairs if name in leaves and name not in given and isinstance(x, Observable)]

    def value(self, node: Node) -> Formula:
        """The value of a function, or that of a pdf before normalisation."""
        if (found := self._values.get(node)) is None:
            if node.kind == CONSTANT:
                found = Constant(node["value"])
            elif (is_leaf := node.kind in _LEAVES) and node.name in self._names:
                found = self.observables[node.name]
            else:
                known = self.variables.values if is_leaf or self._names.isdisjoint(node.leaves) else self._values
                try:  # cheaper than `blamed_on`, and every node passes here
                    found = known[node] = known[node] if node in known else self._new_value(node)
                except HepprofError as error:
                    raise _naming(node, error) from None
            self._values[node] = found
        return found

    def _new_value(self, node: Node) -> Formula:
        if node.kind == VARIABLE:
            return self.variables.formula(node)
        if node.kind == CATEGORY:
            return self.variables.state(node)
        value = self._defined(Members(self, node), as_shape=False)
        if isinstance(value, Shape):
            return (value.unlevelled().curve() if isinstance(value, Univariate) else value.density()).value
        return folded(value)

    def argument(self, node: Node) -> Formula:
        """What a node gives to those that use it: a pdf is normalised over its observables."""
        return self.shape(node).density().value if node.is_pdf and self.observables_of(node) else self.value(node)

    def shape(self, node: Node, given: Iterable[str] = ()) -> Shape:
        """A pdf as a density of the observables that it depends on, but for the `given` ones."""
        key = node, frozenset(given) & node.leaves
        if key not in self._shapes:
            own = self.observables_of(node, key[1])
            with blamed_on(node):
                if not own:
                    raise InputError("it depends on no observable, so it is no density")
                shape = self._defined(Members(self, node, key[1]), as_shape=True)
                if isinstance(shape, Shape) and {x.name for x in shape.observables} != {x.name for x in own}:
                    shape = self.value(node)
                self._shapes[key] = shape if isinstance(shape, Shape) else custom.Formula(own, shape)
                if next(islice(self._shapes[key].walk(), MAX_SHAPES, None), None) is not None:
                    raise InputError(f"written out, it is over the limit of {MAX_SHAPES:,} shapes")
        return self._shapes[key]

    def _defined(self, members: "Members", as_shape: bool) -> Shape | Formula:
        node = members.source
        definitions = self.variables.classes.definitions(node.kind, as_shape)
        for definition in definitions:
            if (result := definition(members)) is not None:
                return result if isinstance(result, Shape) else as_formula(result)
        if definitions:
            raise InputError("this use of its class is not supported")
        raise NodeError(
            f"the likelihood needs {node.name!r} of the class {node.kind}, which hepprof does not know, and code in a "
            f"file is never run. Its members are {', '.join(node.members) or 'none'}. Define it from them, as in "
            f"hp.read(path, classes={{{node.kind!r}: lambda m: hp.exp(m.slope * m.x)}})"
        )


class Members:
    """The members of a RooFit object as attributes: formulas for its arguments, lists, arrays, numbers and text."""

    def __init__(self, scope: Scope, node: Node, given: frozenset[str] = frozenset()) -> None:
        self.scope, self.source, self.given = scope, node, given

    def __getattr__(self, name: str) -> Any:
        return self._lowered(self.source[name])

    def optional(self, name: str, default: Any = None) -> Any:
        """A member that may be null, or missing in some versions of the class."""
        return self._lowered(self.source.get(name, default))

    def range_of(self, name: str, range_name: str | None = None) -> tuple[float, float]:
        """The range of the variable that a member is, or one of its named ranges."""
        variable = self.source[name]
        if variable.kind != VARIABLE:
            raise InputError(f"its member {name!r} must be a variable, not {variable}")
        if range_name:
            return intervals(variable, range_name)[0]
        x, binning = self.scope.observables.get(variable.name), variable["binning"]  # which refuses moving ends
        return (x.lower, x.upper) if isinstance(x, Observable) else (binning.low, binning.high)

    def _lowered(self, value: Any) -> Any:
        if isinstance(value, Node):
            return self.scope.argument(value)
        return [self._lowered(item) for item in value] if isinstance(value, list) else value


def intervals(variable: Node, names: str) -> list[tuple[float, float]]:
    """The named ranges of a variable, within its own. Commas separate names; one that it lacks is all of it."""
    if variable.kind == CATEGORY:
        return _state_intervals(variable, names)
    whole = variable["binning"]
    found = {variable["ranges"].get(name.strip(), whole) for name in names.split(",")}
    return sorted((max(part.low, whole.low), min(part.high, whole.high)) for part in found)


def _state_intervals(category: Node, names: str) -> list[tuple[float, float]]:
    states, edges = sorted(category["states"].values()), Category(category.name, category["states"].values()).edges
    kept = {state for name in names.split(",") for state in category.get("ranges", {}).get(name.strip(), states)}
    cells = [(edges[index], edges[index + 1]) for index, state in enumerate(states) if state in kept]
    return [(edges[0], edges[-1])] if len(cells) == len(states) else cells


def check_ranges(variables: Iterable[Node], names: str) -> None:
    known = sorted({name for variable in variables for name in variable.get("ranges", ())})
    for name in names.split(","):
        check_choice("range", name.strip(), known)


def folded(formula: Formula) -> Formula:
    """A formula without symbols as its value; any other as it is."""
    leaf = formula
    while leaf.operands:  # its arguments are folded already, so this nearly always ends at a symbol
        leaf = leaf.operands[0] if isinstance(leaf.operands[-1], Constant) else leaf.operands[-1]
    if isinstance(leaf, Symbol) or isinstance(formula, Constant) or symbols([formula]):
        return formula
    return Constant(Graph([formula]).values({})[0, 0])


def at_start(formula: Formula) -> float:
    """A formula of parameters at their start values."""
    starts = {symbol.name: symbol.value for symbol in symbols([formula]) if isinstance(symbol, Parameter)}
    return float(Graph([formula]).values(starts)[0, 0])


def has_external(formula: Formula) -> bool:
    """Whether it holds a table or an integral, which a formula of parameters alone may not."""
    return any(isinstance(node, External) for node in sources_of(formula))


def as_linear(formula: Formula) -> tuple[Parameter, float, float] | None:
    """The parameter, slope and offset of a formula that is linear in one parameter."""
    if isinstance(formula, Parameter):
        return formula, 1.0, 0.0
    found: dict[int, tuple[float, float]] = {}
    parameter: Parameter | None = None
    for node in walk([formula]):
        (a, b), (c, d) = (found[id(node.operands[i])] for i in (0, -1)) if node.operands else ((0.0, 0.0),) * 2
        operation = getattr(node, "operation", None)
        if isinstance(node, Constant):
            found[id(node)] = 0.0, node.value
        elif isinstance(node, Parameter) and (parameter is None or parameter.name == node.name):
            parameter, found[id(node)] = node, (1.0, 0.0)
        elif operation in ("add", "sub"):
            found[id(node)] = (a + c, b + d) if operation == "add" else (a - c, b - d)
        elif operation == "neg":
            found[id(node)] = -a, -b
        elif operation == "mul" and not (a and c):
            found[id(node)] = a * d + b * c, b * d
        elif operation == "div" and d and not c:
            found[id(node)] = a / d, b / d
        else:
            return None
    return (parameter, *found[id(formula)]) if parameter is not None and found[id(formula)][0] else None
