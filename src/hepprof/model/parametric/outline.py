"""Components with stand-ins for their arguments and yields, so that similar channels share their algebra."""

from functools import cache, lru_cache
from typing import Any, NamedTuple

from hepprof.formula.nodes import Formula, Symbol, sources_of
from hepprof.model.observables import Observable
from hepprof.model.parameters import Parameter, parameters_in
from hepprof.model.parametric.channel import Component, Expectation
from hepprof.model.shapes import continua
from hepprof.model.shapes.base import Product, Shape
from hepprof.model.shapes.combined import Sum
from hepprof.model.shapes.peaks import gaussians
from hepprof.model.shapes.peaks.resonances import BreitWigner

# These have closed integrals. Others may suit their grids and tables to their arguments, or integrate fixed ones once.
_CLOSED = {
    *(Sum, Product, BreitWigner, gaussians.Gaussian, gaussians.BifurcatedGaussian, gaussians.JohnsonSU),
    *(gaussians.CrystalBall, gaussians.DoubleCrystalBall, gaussians.DecayGaussian),
    *(continua.Uniform, continua.Exponential, continua.PowerLaw, continua.Chebyshev, continua.Bernstein),
}


class _Number(Parameter):
    """Stands in for what holds no parameter."""


class _Made(NamedTuple):
    kind: type[Shape]
    arguments: tuple[Any, ...]


class _NotClosed(Exception):
    pass


@lru_cache(maxsize=1024)
def outlined(expectation: Expectation) -> tuple[Expectation, dict[str, Formula]]:
    """The outline, and by name what its parameters stand for. Where there is none, the expectation is its own."""
    stand_ins: dict[object, tuple[Parameter, Formula]] = {}

    def of(part: Any) -> Any:
        if isinstance(part, Formula) and not isinstance(part, Observable):
            if not all(isinstance(source, Parameter) for source in sources_of(part)):
                raise _NotClosed
            new = _stand_in(len(stand_ins), bool(sources_of(part)))
            return stand_ins.setdefault(part.name if isinstance(part, Symbol) else id(part), (new, part))[0]
        if type(part) is tuple:
            return tuple(map(of, part))
        if isinstance(part, Observable | float):
            return part
        if type(shape := getattr(part, "built_in", None) or part) not in _CLOSED:
            raise _NotClosed
        return _Made(type(shape), of(shape.arguments()))

    try:
        parts = tuple([(of(component.shape), of(component.events)) for component in expectation.components])
    except _NotClosed:
        return expectation, {}
    return _outline(parts, *expectation.settings), {new.name: part for new, part in stand_ins.values()}


def is_fitted(formula: Formula) -> bool:
    """Whether it holds a parameter, or a stand-in for a formula that does."""
    return not all(isinstance(parameter, _Number) for parameter in parameters_in([formula]))


@cache
def _stand_in(index: int, holds_parameters: bool) -> Parameter:
    return (Parameter if holds_parameters else _Number)(f"\0argument {index}", 1.0)


@lru_cache(maxsize=256)
def _outline(parts: tuple[tuple[_Made, Parameter], ...], *settings: Any) -> Expectation:
    components = (Component(str(index), _built(shape), events) for index, (shape, events) in enumerate(parts))
    return Expectation(tuple(components), *settings)


def _built(part: Any) -> Any:
    if isinstance(part, _Made):
        return part.kind(*_built(part.arguments))
    return tuple(map(_built, part)) if isinstance(part, tuple) else part
