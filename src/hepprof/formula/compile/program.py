"""Formulas as straight-line source, run by NumPy on numbers or arrays."""

from collections.abc import Callable, Sequence
from functools import lru_cache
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


class Program:
    """Evaluates several formulas at once, each shared subexpression only once.

    The source holds only positions and operation templates: no name or number that a user wrote.
    """

    def __init__(self, outputs: Sequence[Formula], inputs: Sequence[str]) -> None:
        position = {name: index for index, name in enumerate(inputs)}
        constants: dict[str, int] = {}
        externals: dict[tuple[Any, Partial], int] = {}
        variables: dict[str, str] = {}
        variable_of: dict[int, str] = {}
        last_reader: dict[str, str] = {}
        for node in walk(outputs):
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
                if node.name not in position:
                    raise FormulaError(unknown_name("name", node.name, inputs))
                source = f"x[{position[node.name]}]"
            elif isinstance(node, Constant):
                source = f"c[{constants.setdefault(node.value.hex(), len(constants))}]"
            variable_of[id(node)] = variables.setdefault(source, f"v{len(variables)}")
        for output in outputs:
            last_reader.pop(variable_of[id(output)], None)
        spent: dict[str, str] = {}  # arrays are freed as soon as possible, so that they stay in the cache
        for variable, source in last_reader.items():
            spent[source] = f"{spent.get(source, '')}; del {variable}"
        lines = [f"    {variable} = {source}{spent.get(source, '')}" for source, variable in variables.items()]
        results = "".join(f"{variable_of[id(output)]}, " for output in outputs)
        self._source = "\n".join(["def program(x, c, e):", *lines, f"    return ({results})"])
        self._constants = [np.float64(float.fromhex(text)) for text in constants]
        self._externals = [(function, (by,)) for function, by in externals]

    def __call__(self, inputs: Any) -> tuple[Any, ...]:
        """The outputs for float64 numbers or arrays in the order of `inputs`; NaN where undefined."""
        with np.errstate(all="ignore"):
            return _compiled(self._source)(inputs, self._constants, self._externals)


def _where(test: Any, if_true: Any, if_false: Any) -> Any:
    if isinstance(test, np.ndarray):
        return np.where(test, if_true, if_false)
    return if_true if test else if_false  # many times faster than NumPy is on numbers


@lru_cache(maxsize=1024)
def _compiled(source: str) -> Callable[..., tuple[Any, ...]]:
    namespace: dict[str, Any] = {name: getattr(np, name) for name in _NUMPY_NAMES} | {"where": _where}
    if any(name in source for name in _SCIPY_NAMES):
        import scipy.special

        namespace |= {name: getattr(scipy.special, name) for name in _SCIPY_NAMES}
    exec(compile(source, "<hepprof formula>", "exec"), namespace)
    function: Callable[..., tuple[Any, ...]] = namespace["program"]
    return function
