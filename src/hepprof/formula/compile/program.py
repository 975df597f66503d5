"""Formulas evaluated by NumPy, on numbers or arrays."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property, lru_cache, partial
from typing import Any

import numpy as np

from hepprof.errors import FormulaError, unknown_name
from hepprof.formula.external import External, Partial
from hepprof.formula.nodes import Call, Constant, Formula, Symbol, walk
from hepprof.formula.operations import OPERATIONS

_NUMPY_NAMES = (
    *("exp", "expm1", "log", "log1p", "log10", "sqrt", "floor", "copysign", "minimum", "maximum"),
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2", "sinh", "cosh", "tanh", "arcsinh"),
)
_SCIPY_NAMES = ("erf", "erfc", "erfcx", "wofz")
_WALKS = 8  # take as long as writing the source
_ZERO, _ONE = np.float64(0), np.float64(1)


class Program:
    """Evaluates several formulas at once, each shared subexpression only once.

    Most are called only a few times, so the first calls walk the formulas. Later ones run straight-line source, which
    does the same arithmetic. It holds only positions and operation templates: no name or number that a user wrote.
    """

    def __init__(self, outputs: Sequence[Formula], inputs: Sequence[str], walks: int = _WALKS) -> None:
        self._outputs, self._nodes, self._walks = tuple(outputs), walk(outputs), walks
        self._position = {name: index for index, name in enumerate(inputs)}
        self._inputs = inputs
        for node in self._nodes:
            if type(node) is External:  # equal ones are too costly to be called twice
                self._walks = 0
            elif isinstance(node, Symbol) and node.name not in self._position:
                raise FormulaError(unknown_name("name", node.name, inputs))

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (Call("", self._outputs), list(self._inputs))  # as one, so that shared parts stay so

    @np.errstate(all="ignore")
    def __call__(self, inputs: Any) -> tuple[Any, ...]:
        """The outputs for float64 numbers or arrays in the order of `inputs`; NaN where undefined."""
        if self._walks <= 0:
            return self._written(inputs)
        self._walks -= 1
        values: dict[int, Any] = {}
        node: Any
        for node in self._nodes:
            if type(node) is Call:
                values[id(node)] = _operation(node.operation)(*[values[id(operand)] for operand in node.operands])
            else:
                values[id(node)] = (
                    np.float64(node.value) if type(node) is Constant else inputs[self._position[node.name]]
                )
        return tuple([values[id(output)] for output in self._outputs])

    @cached_property
    def _written(self) -> Callable[[Any], tuple[Any, ...]]:
        constants: dict[str, int] = {}
        externals: dict[tuple[Any, Partial], int] = {}
        variables: dict[str, str] = {}
        variable_of: dict[int, str] = {}
        last_reader: dict[str, str] = {}
        for node in self._nodes:
            if operands := [variable_of[id(operand)] for operand in node.operands]:
                if isinstance(node, External):
                    number = externals.setdefault((node.function, node.by), len(externals))
                    source = f"e[{number}][0]([{', '.join(operands)}], e[{number}][1], 'numpy')[0]"
                else:
                    assert isinstance(node, Call)
                    source = OPERATIONS[node.operation].source.format(*operands)
                if source not in variables:
                    last_reader.update(dict.fromkeys(operands, source))
            elif isinstance(node, Symbol):
                source = f"x[{self._position[node.name]}]"
            elif isinstance(node, Constant):
                source = f"c[{constants.setdefault(node.value.hex(), len(constants))}]"
            variable_of[id(node)] = variables.setdefault(source, f"v{len(variables)}")
        for output in self._outputs:
            last_reader.pop(variable_of[id(output)], None)
        spent: dict[str, str] = {}  # arrays are freed as soon as possible, so that they stay in the cache
        for variable, source in last_reader.items():
            spent[source] = f"{spent.get(source, '')}; del {variable}"
        lines = [f"    {variable} = {source}{spent.get(source, '')}" for source, variable in variables.items()]
        results = "".join(f"{variable_of[id(output)]}, " for output in self._outputs)
        function = _compiled("\n".join(["def program(c, e, x):", *lines, f"    return ({results})"]))
        numbers = [np.float64(float.fromhex(text)) for text in constants]
        return partial(function, numbers, [(external, (by,)) for external, by in externals])


def _unpickled(outputs: Formula, inputs: Sequence[str]) -> Program:
    return Program(outputs.operands, inputs)


@cache
def _operation(name: str) -> Callable[..., Any]:
    operands = "abc"[: OPERATIONS[name].arity]
    return _compiled(f"def program({', '.join(operands)}): return {OPERATIONS[name].source.format(*operands)}")


def _truth(test: Any) -> Any:
    return test.astype(np.float64) if isinstance(test, np.ndarray) else _ONE if test else _ZERO


def _where(test: Any, if_true: Any, if_false: Any) -> Any:
    if isinstance(test, np.ndarray):
        return np.where(test, if_true, if_false)
    return if_true if test else if_false  # many times faster than NumPy is on numbers


@lru_cache(maxsize=1024)
def _compiled(source: str) -> Callable[..., Any]:
    namespace: dict[str, Any] = {name: getattr(np, name) for name in _NUMPY_NAMES} | {"where": _where, "truth": _truth}
    if any(name in source for name in _SCIPY_NAMES):
        import scipy.special

        namespace |= {name: getattr(scipy.special, name) for name in _SCIPY_NAMES}
    exec(compile(source, "<hepprof formula>", "exec"), namespace)
    function: Callable[..., Any] = namespace["program"]
    return function
