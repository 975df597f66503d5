"""The whole likelihood of a model, as a function of one vector of parameters."""

import copy
import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from hepprof.arrays import Floats, Mask
from hepprof.blas import WORTH_THREADS, restore_threads
from hepprof.errors import ModelError, check_choice
from hepprof.likelihood.compiled.tables import CompiledLikelihood
from hepprof.likelihood.constraints import Constraints
from hepprof.likelihood.curvature import LARGE, block_pattern, entries
from hepprof.likelihood.datasets import Dataset as Dataset
from hepprof.likelihood.datasets import Datasets
from hepprof.likelihood.evaluation import FISHER, HUGE, STEEP, VALUE, Evaluation, Evaluator
from hepprof.likelihood.terms import MultivariateGaussianEvaluator, TermEvaluator
from hepprof.model.checks import finite
from hepprof.model.hidden import ShiftedParameter
from hepprof.model.model import Model, checked_model
from hepprof.model.parameters import Choice
from hepprof.model.parts import MultivariateGaussian, Part, Term
from hepprof.model.templates.channel import TemplateChannel
from hepprof.model.yields import Tie

if TYPE_CHECKING:  # these are imported only where a model needs them
    from hepprof.likelihood.envelopes import Envelopes
    from hepprof.likelihood.templates.evaluator import TemplateEvaluator
    from hepprof.model.parametric.channel import Component

# With more parameters in one fit, BLAS and the reuse of a factor gain more than the compiled solver saves.
_MOST_SMALL = 100
_MOST_WITH_FUNCTIONS = 500  # of a compiled pass, with those of all the envelopes' functions


class Likelihood:
    """-ln L of a model for one dataset. Get it with `likelihood_of`.

    Vectors follow `names`: the `outer` parameters, which the minimiser moves, then the local ones, which
    each bin solves for by itself.
    """

    def __init__(self, model: Model) -> None:
        parts = sorted((part for part in model.parts if part.name not in model.masked), key=lambda part: part.name)
        channels = [part for part in parts if isinstance(part, TemplateChannel)]
        others = [part for part in parts if not isinstance(part, TemplateChannel)]
        local = _local_parameters(model, channels, others)
        self.names = (*(name for name in model.parameters if name not in local), *local)
        self.position = {name: index for index, name in enumerate(self.names)}
        self.outer = len(self.names) - len(local)
        parameters = [model.parameters[name] for name in self.names]
        self.start = np.array([parameter.value for parameter in parameters])
        self.lower, self.upper = np.array([parameter.limits for parameter in parameters]).reshape(-1, 2).T.copy()
        self.constraints = Constraints(parameters, self.outer)
        self.templates: TemplateEvaluator | None = None
        self.envelopes: Envelopes | None = None
        if any(isinstance(p, Choice) for part in others for p in part.declared_parameters()):
            from hepprof.likelihood import envelopes

            self.envelopes = envelopes.Envelopes(model, others, self.position)
        self.parts = others  # those of the last evaluators, one each
        self.evaluators = [_evaluator(part, self.position, self.envelopes) for part in others]
        self.parameters = dict(model.parameters)
        self._datasets: list[Datasets] = []
        self.cache: dict[str, Any] = {}  # between copies
        if channels:
            from hepprof.likelihood.templates import evaluator

            self.templates = evaluator.TemplateEvaluator(channels, model.parameters, self.position, local)
            self.evaluators.insert(0, self.templates)
        fitted = self.outer - (
            int(self.envelopes.optional.sum()) + len(self.envelopes.positions) if self.envelopes else 0
        )
        self.all_parts, self.is_small, self.is_large = parts, fitted <= _MOST_SMALL, self.outer >= LARGE
        self.pattern = block_pattern(self.outer, (block for part in self.evaluators for block in part.blocks()))
        self.data = Dataset(tuple(part.observed() for part in self.evaluators), self.constraints.centres)
        used = self.constraints.constrained.copy()
        for part in self.evaluators:
            used[part.parameters] = True
        in_shapes = {symbol.name for component in self.components for symbol in component.shape.symbols}
        self.in_shapes = np.array([name in in_shapes for name in self.names], dtype=bool)
        self.unused: Mask = ~used  # only masked channels depend on these
        self.fixed: Mask = np.array([p.fixed for p in parameters], dtype=bool) | (self.lower == self.upper)

    def evaluate(self, x: Floats, order: int, profiled: Mask | None = None, barrier_width: float = 1.0) -> Evaluation:
        """One pass. With `profiled`, a mask over the local parameters, it is the objective of a fit: those
        are solved for in the result's copy of `x`. The value is infinite wherever it is undefined."""
        total = Evaluation(x.astype(np.float64), self.data.centres, self.outer, order, profiled, self.pattern)
        total.barrier_width = barrier_width
        if (compiled := self.compiled) is None or not compiled.add(total, self.datasets.spans(self.evaluators)[0]):
            self.add_in_python(total)
        return total

    def add_in_python(self, total: Evaluation) -> None:
        """What the compiled pass does, for models that are too large for it or call Python."""
        with np.errstate(all="ignore"):
            for evaluator, data in zip(self.evaluators, self.data.parts, strict=True):
                evaluator.add(total, data)
            self.constraints.add(total)
            if self.envelopes is not None:
                total.value += self.envelopes.penalty(total.x)
            if not math.isfinite(total.value):
                total.value = math.inf
            elif (
                total.order >= FISHER
                and not abs(total.own_curvature().diagonal().dot(total.gradient[: self.outer])) < HUGE**3
            ):
                _drop_undefined_derivatives(total)

    def log_density(self, x: Floats) -> float:
        """ln L, up to a constant that is set by the data alone."""
        return (self.envelopes.penalty(x) if self.envelopes else 0.0) - self.evaluate(x, VALUE).value

    def with_data(self, data: Dataset) -> Self:
        """The same layout over another outcome."""
        changed = copy.copy(self)
        changed.data, changed._datasets = data, []
        return changed

    @property
    def components(self) -> "list[Component]":
        """The components of all channels of shapes."""
        return [component for part in self.parts for component in getattr(part, "components", ())]

    @property
    def compiled(self) -> CompiledLikelihood | None:
        """The form that compiled code evaluates, unless the model is too large for that or needs Python."""
        if "compiled" not in self.cache:
            self.cache["compiled"] = self._compile()
        compiled: CompiledLikelihood | None = self.cache["compiled"]
        return compiled if compiled and compiled.is_usable else None

    def _compile(self) -> CompiledLikelihood | None:
        envelopes = self.envelopes
        if self.is_large and not (self.is_small and self.outer <= _MOST_WITH_FUNCTIONS):
            return None
        found = [own for part in self.evaluators if (own := part.entries(part.observed())) is not None]
        if len(found) < len(self.evaluators):
            return None
        choices = (envelopes.positions, envelopes.penalties) if envelopes else (np.zeros(0, np.intp), np.zeros((0, 0)))
        return CompiledLikelihood(found, self.position, self.constraints, *choices)

    @property
    def datasets(self) -> Datasets:
        """Its own data, as a batch of one."""
        if not self._datasets:
            self._datasets.append(Datasets([[part] for part in self.data.parts], self.data.centres[None]))
        return self._datasets[0]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"cache": {}, "_datasets": []}  # addresses mean nothing in another process

    def __copy__(self) -> Self:
        changed = object.__new__(type(self))  # every toy makes one, and the general way is slow
        vars(changed).update(vars(self))
        return changed

    def excess_score_covariance(self, x: Floats) -> Floats | None:
        """What event weights add to the covariance of the gradient, over the outer parameters."""
        total = None
        for evaluator, data in zip(self.evaluators, self.data.parts, strict=True):
            if (excess := evaluator.excess_score_covariance(x, data)) is not None:
                total = np.zeros((self.outer, self.outer)) if total is None else total
                total[np.ix_(evaluator.parameters, evaluator.parameters)] += excess
        if self.is_simulated:
            from hepprof.likelihood.parametric.evaluator import from_simulations

            values = dict(zip(self.names[: self.outer], x.tolist(), strict=False))
            total = from_simulations(self.parts, self.data.parts, values) + (0 if total is None else total)
        if pairs := [p for p in zip(self.evaluators, self.data.parts, strict=True) if getattr(p[1], "first_fit", None)]:
            from hepprof.likelihood.parametric.weighted import first_fit_covariance

            total = first_fit_covariance(pairs, x, self.outer) + (0.0 if total is None else total)
        return total

    @property
    def measured_numbers(self) -> int:
        """The bins and points, each of which adds about a half to -ln L in a good fit; 0 if that is not known."""
        sizes = [part.measured_numbers for part in self.evaluators]
        return 0 if None in sizes else sum(filter(None, sizes))

    @property
    def is_simulated(self) -> bool:
        """Whether a shape is normalised on a simulated sample, whose error -ln L itself does not hold."""
        return any(getattr(getattr(part, "expectation", None), "is_simulated", False) for part in self.parts)

    @property
    def is_weighted(self) -> bool:
        """Whether any events have weights, so that this is no true likelihood."""
        return any(getattr(data, "typical_weight", None) is not None for data in self.data.parts)

    def expected(self, x: Floats) -> Dataset:
        """The Asimov dataset of `x`, auxiliary measurements included."""
        return Dataset(tuple(part.expected(x) for part in self.evaluators), self.constraints.expected(x))

    def batch_sampler(self, x: Floats) -> Callable[[np.random.Generator, int], Datasets]:
        """Draws so many random datasets at `x`, auxiliary measurements included."""
        parts, measure = [part.batch_sampler(x) for part in self.evaluators], self.constraints.sample
        return lambda random, count: Datasets([draw(random, count) for draw in parts], measure(x, random, count))

    def sampler(self, x: Floats) -> Callable[[np.random.Generator], Dataset]:
        """Draws one."""
        draw = self.batch_sampler(x)
        return lambda random: draw(random, 1)[0]

    def prior_sampler(self, x: Floats, held: Mask) -> Callable[[np.random.Generator, int], Datasets]:
        """Draws the constrained parameters from their constraints, within their bounds, and then the events."""
        varied = (self.constraints.constrained & ~held).nonzero()[0]
        pairs = list(zip(self.evaluators, self.data.parts, strict=True))
        correlated = [(part, data) for part, data in pairs if isinstance(part, MultivariateGaussianEvaluator)]

        def one(random: np.random.Generator) -> Datasets:
            truth, left = x.copy(), varied
            while len(left):
                truth[left] = self.constraints.sample_prior(self.data.centres, random)[left]
                left = left[(truth[left] < self.lower[left]) | (truth[left] > self.upper[left])]
            for part, measured in correlated:
                truth[part.parameters] = measured
                truth[part.parameters] = part.batch_sampler(truth)(random, 1)[0]
            truth, kept = (
                np.where(held, x, truth.clip(self.lower, self.upper)),
                MultivariateGaussianEvaluator | TermEvaluator,
            )
            parts = [data[None] if isinstance(p, kept) else p.batch_sampler(truth)(random, 1) for p, data in pairs]
            return Datasets(parts, self.data.centres[None])

        return lambda random, count: Datasets.joined([one(random) for _ in range(count)])

    @property
    def is_density(self) -> bool:
        """Whether it gives the very density of its toys, once they are put `as_drawn`."""
        return all(part.is_density for part in self.evaluators)

    def index(self, name: str) -> int:
        check_choice("parameter", name, self.position)
        return self.position[name]

    def vector(self, values: Mapping[str, float | str] | None) -> Floats:
        """The start values, with the named ones replaced."""
        if not isinstance(values, Mapping | None):
            raise ModelError(f"parameter values must be given by name, as a dict, not as {type(values).__name__}")
        x = self.start.copy()
        for name, value in (values or {}).items():
            index, parameter = self.index(name), self.parameters[name]
            x[index] = (
                parameter.position(value) if isinstance(parameter, Choice) else finite(value, f"the value of {name!r}")
            )
        return x

    def choices(self, x: Floats) -> dict[str, str]:
        """The function that each envelope has at `x`."""
        return self.envelopes.labels(x) if self.envelopes else {}

    def why_impossible(self, x: Floats) -> str:
        if any(isinstance(parameter, ShiftedParameter) for parameter in self.parameters.values()):
            return "the likelihood is zero; the details are withheld, since they would give a hidden parameter away"
        for evaluator, data in zip(self.evaluators, self.data.parts, strict=True):
            if cause := evaluator.why_impossible(x, data):
                return cause
        for index in self.constraints.impossible(x, self.data.centres):
            return f"the constraint of {self.names[index]!r} does not allow the value {x[index]:g}"
        return "the likelihood is not finite"

    def remarks(self, x: Floats) -> list[tuple[str, str]]:
        pairs = zip(self.evaluators, self.data.parts, strict=True)
        return [remark for evaluator, data in pairs for remark in evaluator.remarks(x, data)]


def likelihood_of(model: Model) -> Likelihood:
    """The model's likelihood for its observed data, laid out once."""
    likelihood = checked_model(model).derived(Likelihood)
    if likelihood.outer >= WORTH_THREADS and likelihood.pattern is None:
        restore_threads()
    return likelihood


def _local_parameters(model: Model, channels: list[TemplateChannel], others: list[Part]) -> dict[str, int]:
    if not channels:
        return {}
    from hepprof.likelihood.templates.layout import local_parameters

    elsewhere = {p.name for part in others for p in (*part.declared_parameters(), *part.implied_parameters())}
    elsewhere.update([model.poi or ""], *(channel.sample_parameter_names() for channel in channels))
    return local_parameters(channels, model.parameters, elsewhere)


def _evaluator(part: Part, position: Mapping[str, int], envelopes: "Envelopes | None") -> Evaluator:
    if isinstance(part, Tie) and part.has_yields:
        from hepprof.likelihood.yields import TieEvaluator

        return TieEvaluator(part, position)
    if isinstance(part, Term):
        return TermEvaluator(part, position)
    if isinstance(part, MultivariateGaussian):
        return MultivariateGaussianEvaluator(part, position)
    if envelopes is not None and any(isinstance(parameter, Choice) for parameter in part.declared_parameters()):
        from hepprof.likelihood.envelopes import EnvelopeEvaluator

        return EnvelopeEvaluator(part, position, envelopes)
    from hepprof.likelihood.parametric import parametric_evaluator

    return parametric_evaluator(part, position)


def _drop_undefined_derivatives(total: Evaluation) -> None:
    """A steep slope with the sign of an infinite one keeps the others usable."""
    total.gradient = np.where(
        abs(total.gradient) < HUGE, total.gradient, STEEP * np.nan_to_num(np.sign(total.gradient))
    )
    numbers = entries(total.curvature)
    numbers[~(abs(numbers) < HUGE)] = 0.0
