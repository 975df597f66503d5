"""A workspace as plain Python, whichever format it came from. Classes and members have RooFit's names."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from operator import attrgetter
from typing import Any, Generic, NoReturn, TypeVar

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import InputError

T = TypeVar("T")
MAX_BINS = 10_000_000
VARIABLE, CONSTANT, CATEGORY = "RooRealVar", "RooConstVar", "RooCategory"
# The members that list the variables which a class integrates over.
INTEGRATED = {"RooRealIntegral": ("_intList", "_anaList", "_facList"), "RooProjectedPdf": ("intobs",)}
_NO_NAMES, _leaves_of = frozenset[str](), attrgetter("leaves")


class Lazy(Mapping[str, T], Generic[T]):
    """A mapping whose values are made when they are first asked for."""

    def __init__(self, sources: Mapping[str, Any], make: Callable[[Any], T]) -> None:
        self._sources, self._make = sources, make
        self._made: dict[str, T] = {}

    def __getitem__(self, name: str) -> T:
        if name not in self._made:
            self._made[name] = self._make(self._sources[name])
        return self._made[name]

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self._sources else default

    def __contains__(self, name: object) -> bool:
        return name in self._sources

    def __iter__(self) -> Iterator[str]:
        return iter(self._sources)

    def __len__(self) -> int:
        return len(self._sources)


@dataclass(frozen=True, eq=False)
class Binning:
    """A range, divided evenly into a number of `bins` or at these edges."""

    low: float = -math.inf
    high: float = math.inf
    bins: int | Floats = 100

    @cached_property
    def edges(self) -> Floats:
        if isinstance(self.bins, np.ndarray):
            return self.bins
        if not (0 < self.bins <= MAX_BINS and 0 < self.high - self.low < math.inf):
            raise InputError(
                f"[{self.low:g}, {self.high:g}] cannot have {self.bins:,} bins: "
                f"they need a finite range, and the limit is {MAX_BINS:,}"
            )
        edges = np.arange(self.bins + 1.0) * ((self.high - self.low) / self.bins) + self.low  # as np.linspace, sooner
        edges[-1] = self.high
        return edges


class Node:
    """A variable, function or pdf. A member is a node, a list of nodes, `Data`, or numbers and text.

    A variable has the members `value`, `constant`, `binning`, `ranges` (binnings by name) and `unit`; a category
    has `value`, `constant`, `states` (indices by label) and `ranges` (indices by name); a constant has `value`.
    """

    def __init__(self, name: str, kind: str, members: Mapping[str, Any], is_pdf: bool = False) -> None:
        self.name, self.kind, self._members, self.is_pdf = name, kind, members, is_pdf
        if kind in (VARIABLE, CATEGORY, CONSTANT):
            self.arguments, self.leaves = (), _NO_NAMES if kind == CONSTANT else frozenset([name])

    @property
    def members(self) -> Mapping[str, Any]:
        return self._members

    def __getitem__(self, member: str) -> Any:
        return self._members[member] if member in self._members else self._refuse(member)

    def _refuse(self, member: str) -> NoReturn:
        raise InputError(
            f"{self} has no member {member!r}, which the definition of its class needs; give one with classes= "
            f"that uses {', '.join(self.members)}"
        )

    def get(self, member: str, default: Any = None) -> Any:
        value = self._members.get(member)
        return default if value is None else value

    @cached_property
    def arguments(self) -> Sequence["Node"]:
        """The nodes that it is computed from."""
        found = []
        for name in self._argument_names():
            if isinstance(member := self[name], Node):
                found.append(member)
            elif isinstance(member, list):
                found += [item for item in member if isinstance(item, Node)]
        return found

    @cached_property
    def leaves(self) -> frozenset[str]:
        """The names of the variables and categories that it depends on."""
        found = _NO_NAMES.union(*map(_leaves_of, self.arguments))
        if self.kind in INTEGRATED:
            return found - {x.name for member in INTEGRATED[self.kind] for x in self[member]}
        return found

    def _argument_names(self) -> Iterable[str]:
        return self._members

    def __repr__(self) -> str:
        return f"{self.kind} {self.name!r}"


def reached(nodes: Iterable[Node]) -> list[Node]:
    """The nodes and all that they are computed from."""
    found = list(dict.fromkeys(nodes))
    seen = set(found)
    for node in found:
        for argument in node.arguments:
            if argument not in seen:
                seen.add(argument)
                found.append(argument)
    return found


@dataclass(frozen=True, eq=False)
class Data:
    """Rows of variables and categories. A histogram has `is_binned`, and a row at the centre of each bin.

    `binnings` and `states` are those of its own copies of the variables and categories, which may differ from the
    workspace's. In a histogram the last variable runs fastest.
    """

    name: str
    columns: Mapping[str, Floats]
    weights: Floats | None
    binnings: Mapping[str, Binning]
    is_binned: bool = False
    variances: Floats | None = None
    global_observables: Mapping[str, float] = field(default_factory=dict)
    states: Mapping[str, Mapping[str, int]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.weights) if self.weights is not None else len(next(iter(self.columns.values()), ()))

    @property
    def total(self) -> float:
        return float(len(self) if self.weights is None else self.weights.sum())

    def where(self, kept: Any) -> "Data":
        weights, variances = (None if values is None else values[kept] for values in (self.weights, self.variances))
        columns = Lazy({name: name for name in self.columns}, lambda name: self.columns[name][kept])
        return Data(self.name, columns, weights, self.binnings, self.is_binned, variances, {}, self.states)


def histogram_data(name: str, binnings: Mapping[str, Binning], contents: Floats, variances: Floats | None) -> Data:
    edges = [binning.edges for binning in binnings.values()]
    if (size := math.prod([len(along) - 1 for along in edges])) != contents.size:
        raise InputError(f"the histogram {name!r} has {contents.size} contents for {size} bins")
    centres = Lazy({key: axis for axis, key in enumerate(binnings)}, partial(centres_along, edges))
    return Data(name, centres, contents, binnings, True, variances)


def centres_along(edges: Sequence[Floats], axis: int) -> Floats:
    """One coordinate of each bin of a grid, whose last axis runs fastest."""
    sizes = [len(along) - 1 for along in edges]
    centres = ((edges[axis][1:] + edges[axis][:-1]) / 2).repeat(math.prod(sizes[axis + 1 :]))
    return np.tile(centres, math.prod(sizes[:axis])) if axis else centres


def stacked(name: str, index: str, parts: Mapping[int, Data]) -> Data:
    """One dataset from one for each state of a category. A variable is NaN in the rows of those that lack it."""

    def column(key: str) -> Floats:
        if key == index:
            return np.repeat(np.array(list(parts), dtype=np.float64), [len(part) for part in parts.values()])
        return np.concatenate([p.columns[key] if key in p.columns else np.full(len(p), np.nan) for p in parts.values()])

    keys = {key: key for part in parts.values() for key in (*part.columns, index)}
    weights = np.concatenate([[], *(np.ones(len(p)) if p.weights is None else p.weights for p in parts.values())])
    binnings = {key: binning for part in parts.values() for key, binning in part.binnings.items()}
    return Data(name, Lazy(keys, column), weights, binnings)


@dataclass(frozen=True)
class Setup:
    """What a ModelConfig or an HS3 analysis names. `data` is empty if it leaves that open."""

    pdf: str
    data: str = ""
    pois: Sequence[str] = ()
    global_observables: Sequence[str] = ()
    conditional: Sequence[str] = ()
    constraints: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class Workspace:
    """Everything by name. A snapshot holds its own copies of variables."""

    name: str
    nodes: Mapping[str, Node]
    data: Mapping[str, Data]
    setups: Mapping[str, Setup]
    snapshots: Mapping[str, Mapping[str, Node]]
