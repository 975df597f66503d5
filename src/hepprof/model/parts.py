"""What a model is a sum of, and the parts that are not channels."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from hepprof.arrays import Floats
from hepprof.errors import ModelError
from hepprof.formula.nodes import Formula, Operand, as_formula
from hepprof.model.checks import checked_name, copy_with, refuse_repeats, settle, tuple_of
from hepprof.model.histograms import float_array
from hepprof.model.parameters import Parameter, only_parameters, parameters_in


class Part(ABC):
    """One named term of -ln L."""

    name: str

    @abstractmethod
    def declared_parameters(self) -> Iterable[Parameter]:
        """The parameter objects that the user put into this part."""

    def implied_parameters(self) -> Iterable[Parameter]:
        """The parameters that this part only names, with the settings they get unless declared elsewhere."""
        return ()

    def parameter_names(self) -> set[str]:
        """The names of the declared and the implied parameters."""
        return {parameter.name for parameter in (*self.declared_parameters(), *self.implied_parameters())}

    def scales(self) -> Iterable[Formula]:
        """The formulas that -ln L follows directly: scales, yields or a term's own."""
        return ()

    @abstractmethod
    def with_data(self, data: Any) -> Self:
        """A copy with another outcome of the measurement."""


class Channel(Part):
    """A part that holds events."""


@dataclass(frozen=True, eq=False, init=False)
class Term(Part):
    """A formula of parameters that is added to -ln L, such as another experiment's result.

    Args:
        name: The term's name, unique in a model.
        formula: What it adds to -ln L.

    Examples:
        >>> mu = hp.Parameter("mu", 1.0)
        >>> model = hp.Model([hp.Term("other experiment", ((mu - 1.2) / 0.5) ** 2 / 2)])
        >>> round(hp.fit(model).errors["mu"], 3)
        0.5
    """

    name: str
    formula: Formula
    is_drawn: bool = False  # whether it is another outcome of the measurement, from an Asimov set or a toy

    def __init__(self, name: str, formula: Operand) -> None:
        settle(self, name=checked_name(name, "term"))
        settle(self, formula=only_parameters(as_formula(formula), f"term {name!r}"))

    def declared_parameters(self) -> Iterable[Parameter]:
        return parameters_in([self.formula])

    def scales(self) -> Iterable[Formula]:
        return [self.formula]

    def with_data(self, data: dict[str, float]) -> Self:
        """A copy tilted by the given slopes, which for a Gaussian term is the same as moving its centre."""
        by_name = {parameter.name: parameter for parameter in self.declared_parameters()}
        tilted = sum((-slope * by_name[name] for name, slope in data.items()), self.formula)
        return copy_with(self, formula=tilted, is_drawn=True)


@dataclass(frozen=True, eq=False, init=False)
class Penalty(Term):
    """A formula of parameters that is added to -ln L, but is no measurement: it is the same in Asimov sets and toys.

    Args:
        name: The penalty's name, unique in a model.
        formula: What it adds to -ln L.
    """


@dataclass(frozen=True, eq=False, init=False)
class MultivariateGaussian(Part):
    """One correlated Gaussian measurement of several parameters. It goes in a model's list of parts.

    Args:
        name: The measurement's name, unique in a model.
        parameters: The parameters measured. They must have no constraint of their own.
        covariance: The covariance matrix, symmetric and positive definite.
        mean: The measured values; by default the parameters' start values.

    Examples:
        >>> pair = [hp.Parameter("a", 0.0), hp.Parameter("b", 0.0)]
        >>> model = hp.Model([hp.MultivariateGaussian("pair", pair, [[1, 0.5], [0.5, 4]], mean=[1, 2])])
        >>> print(f"{hp.fit(model).covariance['a', 'b']:.3f}")
        0.500
    """

    name: str
    parameters: tuple[Parameter, ...]
    covariance: Floats
    mean: Floats

    def __init__(
        self, name: str, parameters: Sequence[Parameter], covariance: ArrayLike, mean: ArrayLike | None = None
    ) -> None:
        owner = f"constraint {checked_name(name, 'constraint')!r}"
        parameters = tuple_of(parameters, Parameter, f"the parameters of {owner}")
        refuse_repeats((parameter.name for parameter in parameters), "parameter", owner)
        for parameter in parameters:
            if parameter.constraint is not None:
                raise ModelError(
                    f"{owner}: {parameter.name!r} already has a constraint, which would count twice; "
                    "declare it with hp.Parameter and no constraint"
                )
        size = len(parameters)
        matrix = float_array(covariance, f"the covariance of {owner}")
        centres = float_array([p.value for p in parameters] if mean is None else mean, f"the mean of {owner}")
        if matrix.shape != (size, size) or centres.shape != (size,):
            raise ModelError(f"{owner} has {size} parameters, so it needs {size} means and a {size}x{size} covariance")
        if (abs(matrix - matrix.T) > 1e-6 * np.sqrt(abs(np.outer(matrix.diagonal(), matrix.diagonal())))).any():
            raise ModelError(f"the covariance of {owner} is not symmetric")
        try:
            np.linalg.cholesky(matrix)
        except np.linalg.LinAlgError:
            raise ModelError(f"the covariance of {owner} is not positive definite") from None
        settle(self, name=name, parameters=parameters, covariance=(matrix + matrix.T) / 2, mean=centres)

    def declared_parameters(self) -> Iterable[Parameter]:
        return self.parameters

    def with_data(self, data: ArrayLike) -> Self:
        """A copy with other measured values."""
        return replace(self, mean=data)  # type: ignore[arg-type]


def counts_events(part: Part) -> bool:
    """Whether it has samples or components. Points and efficiencies are measurements, like a term."""
    return hasattr(part, "samples") or hasattr(part, "components")
