"""Envelopes in the likelihood. A choice is an entry of the parameter vector, so whatever takes a point
(a fit's start, an Asimov set, a toy) takes the functions with it."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from scipy.special import chdtrc, chdtri, gammaln

from hepprof.arrays import Floats, Indices, Mask
from hepprof.errors import ModelError
from hepprof.likelihood.curvature import submatrix
from hepprof.likelihood.evaluation import FISHER, HESSIAN, Evaluation, Evaluator
from hepprof.likelihood.parametric import parametric_evaluator
from hepprof.model.model import Model
from hepprof.model.parameters import Choice, Parameter
from hepprof.model.parametric.channel import BinnedChannel
from hepprof.model.parametric.envelope import envelopes_in, names_outside_envelopes, with_choices
from hepprof.model.parts import Part

_MOST_REMEMBERED = 256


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
        self._held: dict[bytes, Mask] = {}
        self._uses = np.zeros((len(used), max(map(len, used.values()), default=0), len(position)), dtype=bool)
        for row, choice in enumerate(self.choices):
            for column, names in enumerate(used[choice.name]):
                self._uses[row, column, [position[name] for name in names]] = True
        free = np.array([not model.parameters[name].fixed for name in position], dtype=bool)
        self.free_counts = (self._uses & free).sum(axis=2)
        rates = [1.0 if choice.penalty == "p-value" else choice.penalty for choice in self.choices]
        self._penalties: list[list[float]] = (self.free_counts * np.array(rates, dtype=float)[:, None] / 2).tolist()
        self.optional: Mask = self._uses.any(axis=(0, 1)) & np.array(
            [not model.parameters[n].constraint for n in position]
        )
        self.optional[
            [position[name] for part in parts for name in names_outside_envelopes(part) if name in position]
        ] = False

    def penalty(self, x: Floats) -> float:
        chosen = x[self.positions].tolist()
        if math.isnan(sum(chosen)):  # a step that is no number spoils the whole vector
            return math.inf
        return sum(penalties[int(option)] for penalties, option in zip(self._penalties, chosen, strict=True))

    def penalties(self) -> dict[tuple[int, int], float]:
        """By the position of the choice, and the option."""
        rows = zip(self.positions.tolist(), self._penalties, strict=True)
        return {(position, option): penalty for position, row in rows for option, penalty in enumerate(row)}

    def held(self, x: Floats) -> Mask:
        """What a fit of the functions chosen in `x` leaves alone: the choices, and the others' parameters."""
        chosen = x[self.positions]
        if (held := self._held.get(key := chosen.tobytes())) is None:
            held = self.optional & ~self._uses[self._rows, chosen.astype(np.intp)].any(axis=0)
            held[self.positions] = True
            if len(self._held) < _MOST_REMEMBERED:
                self._held[key] = held
        return held.copy()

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

    def __init__(self, channel: Part, position: Mapping[str, int], envelopes: Envelopes) -> None:
        self._channel, self._many_fits = channel, False
        self._position = {parameter.name: position[parameter.name] for parameter in channel.declared_parameters()}
        self.parameters = np.array(sorted(self._position.values()), dtype=np.intp)
        self._names = sorted({envelope.name for envelope in envelopes_in(channel)})
        self._choices = np.array([position[name] for name in self._names], dtype=np.intp)
        self._options = len(envelopes_in(channel)[0].children)
        self._variants: dict[bytes, Evaluator] = {}
        self._corrected = [
            (position[choice.name], counts)
            for choice, counts in zip(envelopes.choices, envelopes.free_counts, strict=True)
            if choice.name in self._names and choice.penalty == "p-value"
        ]
        self.is_density = not self._corrected
        if self._corrected and not isinstance(channel, BinnedChannel):
            raise ModelError(f"channel {channel.name!r}: the p-value correction needs bins; use penalty=1")

    def variant(self, x: Floats) -> Evaluator:
        return self._variant(x[self._choices])

    def plain_variants(self) -> tuple[int, list[Evaluator]]:
        """The position of the choice, and each option's evaluator; none unless that is all there is to it."""
        count = self._options if len(self._choices) == 1 and not self._corrected else 0
        return int(self._choices[0]), [self._variant(option) for option in np.arange(float(count))[:, None]]

    def _variant(self, chosen: Floats) -> Evaluator:
        if (key := chosen.tobytes()) not in self._variants:
            channel = with_choices(self._channel, dict(zip(self._names, chosen.tolist(), strict=True)))
            evaluator = parametric_evaluator(channel, self._position)
            self._variants[key] = evaluator.for_many_fits() if self._many_fits else evaluator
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
        own.softness = total.softness
        self.variant(total.x).add(own, data)
        total.walled |= own.walled
        free = sum(int(counts[int(total.x[index])]) for index, counts in self._corrected)
        value, slope, bend = _p_value_correction(2 * own.value, len(data.values), free + 1, self._channel.name)
        total.value += (value - free) / 2  # the likelihood adds the penalty of 1
        total.gradient += slope * own.gradient
        if total.order >= FISHER:
            gradient = own.gradient[self.parameters]
            outer_product = (total.order == HESSIAN) * 2 * bend * np.outer(gradient, gradient)
            total.add_curvature(slope * submatrix(own.curvature, self.parameters) + outer_product, self.parameters)

    def observed(self) -> Any:
        return self._channel.data  # type: ignore[attr-defined]

    def expected(self, x: Floats) -> Any:
        return self.variant(x).expected(x)

    def sample(self, x: Floats, random: np.random.Generator) -> Any:
        return self.variant(x).sample(x, random)

    def sampler(self, x: Floats) -> Callable[[np.random.Generator], Any]:
        return self.variant(x).sampler(x)

    def as_model_data(self, data: Any) -> Mapping[str, Any]:
        return {self._channel.name: data}

    def why_impossible(self, x: Floats, data: Any) -> str | None:
        return self.variant(x).why_impossible(x, data)

    def touches_wall(self, x: Floats, data: Any) -> bool:
        return self.variant(x).touches_wall(x, data)

    def remarks(self, x: Floats, data: Any) -> list[tuple[str, str]]:
        return self.variant(x).remarks(x, data)

    def excess_score_covariance(self, x: Floats, data: Any) -> Floats | None:
        if data.typical_weight is not None:
            raise ModelError(
                f"channel {self._channel.name!r}: the penalties of an envelope do not hold for weighted events"
            )
        return None

    def for_many_fits(self) -> Self:
        changed = copy.copy(self)
        changed._many_fits, changed._variants = True, {}
        return self if self._many_fits else changed


def _p_value_correction(deviance: float, bins: int, fitted: int, channel: str) -> tuple[float, float, float]:
    """The chi-squared of `bins` degrees of freedom with the p-value that the deviance has with `fitted` fewer;
    and its first two derivatives. Where that p-value is no number any more, it goes on at a fixed offset."""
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
