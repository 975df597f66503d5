"""The one signature at which compiled code meets each kind of channel, constraint and term."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from hepprof.arrays import Floats, Mask
from hepprof.formula.compile.jit import entry
from hepprof.formula.compile.packing import Matrix
from hepprof.formula.nodes import Formula


class Call(NamedTuple):
    """The second argument of an entry, which returns its share of -ln L.

    Attributes:
        order: VALUE, GRADIENT, FISHER or HESSIAN.
        barrier_width: How much wider than usual the barriers against negative expectations are; 0 outside a fit.
        data: The evaluator's data, as one flat vector.
        inputs: The values of `Entry.inputs`.
        gradient: By the inputs. It arrives as zeros.
        curvature: By the inputs, both triangles, with the per-bin parameters profiled. It arrives as zeros.
        local_values: The per-bin parameters; the `profiled` ones are overwritten.
        local_gradient: By those; added to.
        profiled: A mask over those.
        local_centres: Their auxiliary measurements.
        scratch: `Entry.scratch` numbers, in any state.
        barrier: The barriers' share of the value is added to its first number.
    """

    order: int
    barrier_width: float
    data: Floats
    inputs: Floats
    gradient: Floats
    curvature: Matrix
    local_values: Floats
    local_gradient: Floats
    profiled: Mask
    local_centres: Floats
    scratch: Floats
    barrier: Floats


class Entry(NamedTuple):
    """Part of a likelihood, as a compiled function of some formulas of the outer parameters.

    Attributes:
        function: It takes the addresses of the packed `tables` and of a `Call`. None leaves its choices to Python.
        tables: A named tuple of numbers and arrays, which it only reads.
        inputs: Symbols of parameters, or formulas of them. The caller applies the chain rule.
        scratch: How many numbers of working space it needs.
        choices: The (position, option) of each envelope's choice under which it counts.
        supply: Compiles a formula's loop on first need, and tells whether it could. The function asks for it by
            putting a positive number in `barrier[1]`, and the pass is made again.
        exact: Whether the inputs' second derivatives also belong to the FISHER curvature.
    """

    function: entry | None
    tables: Any
    inputs: Sequence[Formula]
    scratch: int = 0
    choices: tuple[tuple[int, int], ...] = ()
    supply: Callable[[int], bool] | None = None
    exact: bool = False
