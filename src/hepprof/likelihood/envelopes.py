"""Envelopes in the likelihood. A choice is an entry of the parameter vector, so whatever takes a point
(a fit's start, an Asimov set, a toy) takes the functions with it."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

from hepprof.arrays import Floats, Indices, Mask
from hepprof.errors import ModelError
from hepprof.likelihood.curvature import submatrix
from hepprof.likelihood.entry import Entry
from hepprof.likelihood.evaluation import FISHER, HESSIAN, Evaluation, Evaluator
from hepprof.likelihood.parametric import parametric_evaluator
from hepprof.model.model import Model
from hepprof.model.parameters import Choice, Parameter
from hepprof.model.parametric.channel import BinnedChannel, ParametricChannel
from hepprof.model.parametric.envelope import envelopes_in, names_outside_envelopes, with_choices
from hepprof.model.parts import Part

_MOST_VARIANTS = 100  # of one channel, to lay out for compiled code


class Envelopes:
    """For each choice, at `positions` in the vector: what each function costs, and which parameters it uses."""

    def __init__(self, model: Model, parts: Sequence[Part], position: Mapping[str, int]) -> None:
        used: dict[str, list[set[str]]] = {}
        for envelope in (envelope for part in parts for envelope in envelopes_in(part)):
            functions = used.setdefault(envelope.name, [set() for _ in envelope.children])
            for names, shape in zip(functions, envelope.children, strict=True):
                names.update(symbol.name for symbol in shape.symbols if isinstance(symbol, Parameter))
        self.choices: list[Choice] = [model.choices[name] for name in sorted(used)]
        self.positions: Indices = np.array([position[choice.name] for choice in self.choices], dtype=np.intp)
        self._rows = np.arange(len(used))
        self._uses = np.zeros((len(used), max(map(len, used.values()), default=0), len(position)), dtype=bool)
        for row, choice in enumerate(self.choices):
            for column, names in enumerate(used[choice.name]):
                self._uses[row, column, [position[name] for name in names]] = True
        free = np.array([not model.parameters[name].fixed for name in position], dtype=bool)
        self.free_counts = (self._uses & free).sum(axis=2)
        self.penalties = np.zeros(self.free_counts.shape)
        for row, counts, choice in zip(self.penalties, self.free_counts, self.choices, strict=True):
            rate: Any = 1.0 if choice.penalty == "p-value" else choice.penalty
            row[: len(choice.options)] = (
                np.array(rate) / 2 if isinstance(rate, tuple) else (rate * counts / 2)[: len(choice.options)]
            )
        self.optional: Mask = self._uses.any(axis=(0, 1)) & np.array(
            [not model.parameters[n].constraint for n in position]
        )
        self.optional[
            [position[name] for part in parts for name in names_outside_envelopes(part) if name in position]
        ] = False

    def penalty(self, x: Floats) -> float:
        chosen = x[self.positions]
        if math.isnan(chosen.sum()):  # a step that is no number spoils the whole vector
            return math.inf
        return float(self.penalties[self._rows, chosen.astype(np.intp)].sum())

    def held(self, x: Floats) -> Mask:
        """For `x` or each of its rows, what a fit leaves alone: the choices, and the other functions' parameters."""
        chosen = x[..., self.positions].astype(np.intp)
        held: Mask = self.optional & ~self._uses[self._rows, chosen].any(axis=-2)
        held[..., self.positions] = True
        return held

    def always_uses(self, index: int, x: Floats, held: Mask) -> bool:
        """Whether a parameter is part of the fit whatever is chosen, with the `held` choices as in `x`."""
        return not self.optional[index] or any(
            uses[int(x[position]), index] if held[position] else uses[: len(choice.options), index].all()
            for choice, position, uses in zip(self.choices, self.positions, self._uses, strict=True)
        )

    def labels(self, x: Floats) -> dict[str, str]:
        return {c.name: c.options[int(x[index])] for c, index in zip(self.choices, self.positions, strict=True)}


class EnvelopeEvaluator(Evaluator):
    """A channel with envelopes: passes everything on to the evaluator of the chosen functions."""

    measured_numbers = None  # it has poor functions on purpose

    def __init__(self, channel: Part, position: Mapping[str, int], envelopes: Envelopes) -> None:
        assert isinstance(channel, ParametricChannel)
        self._channel = channel
        self._position = {parameter.name: position[parameter.name] for parameter in channel.declared_parameters()}
        self.parameters = np.array(sorted(self._position.values()), dtype=np.intp)
        self._names = sorted({envelope.name for envelope in envelopes_in(channel)})
        self._choices = np.array([position[name] for name in self._names], dtype=np.intp)
        self._options = [len(choice.options) for choice in envelopes.choices if choice.name in self._names]
        self._variants: dict[bytes, Evaluator] = {}
        self._corrected = [
            (position[choice.name], counts)
            for choice, counts in zip(envelopes.choices, envelopes.free_counts, strict=True)
            if choice.name in self._names and choice.penalty == "p-value"
        ]
        self.is_density = not self._corrected and not channel.expectation.is_simulated
        if self._corrected and not isinstance(channel, BinnedChannel):
            raise ModelError(f"channel {channel.name!r}: the p-value correction needs bins; use penalty=1")

    def variant(self, x: Floats) -> Evaluator:
        return self._variant(x[self._choices])

    def entries(self, data: Any) -> list[Entry] | None:
        if self._corrected or math.prod(self._options) > _MOST_VARIANTS:
            return None
        found = []
        for options in product(*map(range, self._options)):
            choices = tuple(zip(self._choices.tolist(), options, strict=True))
            own = self._variant(np.array(options, dtype=float)).entries(data) or [Entry(None, None, ())]
            found += [one._replace(choices=choices) for one in own]
        return found if any(one.function for one in found) else None

    def flat(self, data: Any) -> Floats:
        return self._variant(np.zeros(len(self._choices))).flat(data)

    def _variant(self, chosen: Floats) -> Evaluator:
        if (key := chosen.tobytes()) not in self._variants:
            channel = with_choices(self._channel, dict(zip(self._names, chosen.tolist(), strict=True)))
            self._variants[key] = parametric_evaluator(channel, self._position)
        return self._variants[key]

    def add(self, total: Evaluation, data: Any) -> None:
        if math.isnan(total.x[self._choices[0]]):
            total.value = math.inf
            return
        # Asimov data have no p-value; they keep the penalty of 1, which is the correction's average.
        if not self._corrected or (data.values % 1).any():
            self.variant(total.x).add(total, data)
            return
        own = total.again(total.order)
        own.barrier_width = total.barrier_width
        self.variant(total.x).add(own, data)
        total.barrier += own.barrier
        free = sum(int(counts[int(total.x[index])]) for index, counts in self._corrected)
        value, slope, second = _p_value_correction(2 * own.value, len(data.values), free + 1, self._channel.name)
        total.value += (value - free) / 2  # the likelihood adds the penalty of 1
        total.gradient += slope * own.gradient
        if total.order >= FISHER:
            gradient = own.gradient[self.parameters]
            outer_product = (total.order == HESSIAN) * 2 * second * np.outer(gradient, gradient)
            total.add_curvature(slope * submatrix(own.curvature, self.parameters) + outer_product, self.parameters)

    def observed(self) -> Any:
        return self._channel.data  # type: ignore[attr-defined]

    def expected(self, x: Floats) -> Any:
        return self.variant(x).expected(x)

    def as_drawn(self, toys: Any) -> Any:
        return self._variant(np.zeros(len(self._choices))).as_drawn(toys)

    def toy_size(self, x: Floats) -> int:
        return self.variant(x).toy_size(x)

    def batch_sampler(self, x: Floats) -> Callable[[np.random.Generator, int], Any]:
        return self.variant(x).batch_sampler(x)

    def as_model_data(self, data: Any) -> Mapping[str, Any]:
        return {self._channel.name: data}

    def why_impossible(self, x: Floats, data: Any) -> str | None:
        return self.variant(x).why_impossible(x, data)

    def remarks(self, x: Floats, data: Any) -> list[tuple[str, str]]:
        return self.variant(x).remarks(x, data)

    def remarks_at(self, point: Evaluation, data: Any) -> list[tuple[str, str]]:
        return self.variant(point.x).remarks_at(point, data)

    def excess_score_covariance(self, x: Floats, data: Any) -> Floats | None:
        if data.typical_weight is not None:
            raise ModelError(
                f"channel {self._channel.name!r}: the penalties of an envelope do not hold for weighted events"
            )
        return None


def _p_value_correction(deviance: float, bins: int, fitted: int, channel: str) -> tuple[float, float, float]:
    """The chi-squared of `bins` degrees of freedom with the p-value that the deviance has with `fitted` fewer;
    and its first two derivatives. Where that p-value is no number any more, it goes on at a fixed offset."""
    from scipy.special import chdtrc, chdtri, gammaln

    freedom = bins - fitted
    if freedom < 1:
        raise ModelError(f"channel {channel!r} has too few bins for the p-value correction")
    within = min(max(deviance, float(chdtri(freedom, 1 - 1e-9))), float(chdtri(freedom, 1e-250)))
    value = float(chdtri(bins, chdtrc(freedom, within)))
    if within != deviance:
        return value + deviance - within, 1.0, 0.0

    def log_pdf(x: float, degrees: int) -> float:
        return float((degrees / 2 - 1) * np.log(x / 2) - x / 2 - gammaln(degrees / 2))

    slope = float(np.exp(log_pdf(deviance, freedom) - log_pdf(value, bins)))
    return value, slope, slope * ((freedom / 2 - 1) / deviance - 0.5 - slope * ((bins / 2 - 1) / value - 0.5))
