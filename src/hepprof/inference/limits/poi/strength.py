"""Rewriting a model in the signal strength of which its parameter of interest is a monotonic function.

With scales such as 10**x, g**2 or 1 / scale**4, the null is at infinity, or the likelihood is level or infinitely
steep there. In the strength it is an ordinary bound, and every result is the same under any monotonic map.
"""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import ModelError
from hepprof.formula.nodes import Call, Formula, Symbol, walk
from hepprof.inference.limits.poi.null import null_of
from hepprof.inference.limits.poi.scales import Scales, depending_on, monotonic_length, trends
from hepprof.model.checks import copy_with
from hepprof.model.model import Model
from hepprof.model.parameters import Parameter
from hepprof.model.parts import Part, counts_events
from hepprof.model.templates.channel import TemplateChannel


@dataclass(frozen=True, eq=False)
class Strength:
    """`model` has the strength `formula` as its parameter of interest, in place of the one that `scales` is of.

    `values` run from the null as far as the strength rises, and `strengths` are those at them.
    """

    model: Model
    formula: Formula
    scales: Scales
    values: Floats
    strengths: Floats

    def of(self, value: float) -> float:
        """The strength at a value of the original parameter; NaN beyond `values`."""
        if not self.values.min() <= value <= self.values.max():
            return math.nan
        return 0.0 if value == self.values[0] else float(self.scales.at(value, [self.formula])[0, 0])

    @property
    def bounds(self) -> tuple[float, float]:
        """The strengths that the stated bounds of the original parameter allow."""
        near, far = sorted([self.scales.lower, self.scales.upper], reverse=bool(self.values[0] > self.values[-1]))
        lower, upper, (before_last, last) = self.of(near), self.of(far), self.strengths[-2:].tolist()
        levels_off = last < before_last * (1 + 1e-9)
        return np.nan_to_num(lower).item(), (last if levels_off else math.inf) if math.isnan(upper) else upper

    def original(self, strength: float) -> float:
        """`inverse` for one strength. At the `bounds` it is exactly the stated one."""
        stated = (self.scales.lower, self.scales.upper)[:: 1 if self.values[-1] > self.values[0] else -1]
        return dict(zip(self.bounds, stated, strict=True)).get(strength, float(self.inverse(np.array([strength]))[0]))

    def inverse(self, strengths: Floats) -> Floats:
        """The values of the original parameter; infinite for strengths that it cannot give."""
        above = self.strengths.searchsorted(strengths).clip(1, len(self.values) - 1)
        low, high = self.values[np.where(np.isinf(self.values[above - 1]), above, above - 1)], self.values[above]
        for _ in range(8):  # each round narrows the bracket 64 times
            trials = np.linspace(low, high, 65, axis=1)
            found = self.scales.at(trials.reshape(-1), [self.formula]).reshape(trials.shape)
            step, rows = (found < strengths[:, None]).sum(axis=1).clip(1, 64), np.arange(len(trials))
            low, high = trials[rows, step - 1], trials[rows, step]
        beyond = math.inf if self.values[-1] > self.values[0] else -math.inf
        cases = [np.isnan(strengths), strengths <= 0, strengths > self.strengths[-1]]
        return np.select(cases, [math.nan, self.values[0], beyond], high)


def strength_of(model: Model, scales: Scales, null: float, sign: float) -> Strength | None:
    """None unless the scales hold the parameter only through powers of one function, which rises from 0 at the
    null. Also None if that function is the distance from the null already."""
    if not scales.is_only_in_scales or not scales.can_bend:
        return None
    values = scales.outwards(null, sign)
    stated = values[: np.flatnonzero(scales.within_bounds(values)).max(initial=1) + 1]
    roots = [scale for part in model.parts if part.name not in model.masked for scale in part.scales()]
    if not (leaves := _leaves(roots, scales, stated)):
        return None
    table = scales.at(stated[1:], list(leaves.values()))
    # The laws are read where the numbers are neither rounded near the null nor overflowing far from it.
    typical = abs(table[0, abs(stated[1:] - scales.start).argmin() if scales.start != null else len(stated) // 2])
    table = table[:, usable := (abs(table[0]) > 1e-4 * typical) & (abs(table[0]) < 1e4 * typical)]
    if (laws := _power_laws(table, abs(table[0]))) is None:
        return None
    base = int(laws[1].argmin())
    if math.isfinite(null) and (law := _power_laws(table[[base]], abs(stated[1:][usable] - null))) and law[1] == 1:
        return None
    if (laws := _power_laws(table, abs(table[base]))) is None:
        return None
    formula = list(leaves.values())[base] * float(np.sign(table[base, -1]))
    strengths = np.concatenate([[0.0], scales.at(values[1:], [formula])[0]])
    length = monotonic_length(strengths[None])
    start = float(np.interp(sign * scales.start, sign * values[1:length], strengths[1:length], left=0.0))
    strength = Parameter(f"strength({scales.name})", start, bounds=(0, None))
    powers = {key: float(c) * strength ** float(p) for key, c, p in zip(leaves, *laws, strict=True)}
    parts = [_rescaled(part, powers) for part in model.parts if part.name not in model.masked]
    rewritten = model.with_parts(parts).with_poi(strength.name)
    return Strength(rewritten, formula, scales, values[:length], np.maximum.accumulate(strengths[:length]))


def strength_with_null_at_infinity(model: Model, scales: Scales) -> Strength | None:
    """The strength of a parameter such as log10(mu), whose likelihood levels off towards no signal."""
    with suppress(ModelError):
        if scales.factors and math.isinf(null := null_of(scales)):
            return strength_of(model, scales, null, -math.copysign(1.0, null))
    return None


def _leaves(roots: list[Formula], scales: Scales, values: Floats) -> dict[tuple[int, bool], Formula]:
    """The largest functions of the parameter alone that go monotonically from 0 at `values[0]`, by (id, whether it
    is the reciprocal of that node). Empty if the parameter also occurs outside them."""
    dependent, mixed = depending_on(roots, scales.name), set()
    for node in walk(roots):
        is_other = isinstance(node, Symbol) and node.name != scales.name and not scales.is_constant(node)
        if is_other or any(id(operand) in mixed for operand in node.operands):
            mixed.add(id(node))
    leaves: dict[tuple[int, bool], Formula] = {}
    level, seen = {(id(root), False): root for root in roots if id(root) in dependent}, set[tuple[int, bool]]()
    while level:
        seen.update(level)
        alone = {key: 1 / node if key[1] else node for key, node in level.items() if key[0] not in mixed}
        table = scales.at(values, list(alone.values()))
        table[:, 0] = np.where(np.isnan(table[:, 0]), table[:, 1], table[:, 0])  # a limit like inf / inf
        size = abs(table[:, len(values) // 2 :]).max(axis=1).clip(max=1.0)
        found = (abs(table[:, 0]) <= 1e-12 * size) & (trends(table) != 0)
        leaves |= {key: formula for (key, formula), is_leaf in zip(alone.items(), found, strict=True) if is_leaf}
        below: dict[tuple[int, bool], Formula] = {}
        for key, node in level.items():
            if key in leaves:
                continue
            if key[1]:
                below[key[0], False] = node
            elif not isinstance(node, Call):
                return {}
            else:
                inverted = [False, True] if node.operation == "div" else [False] * len(node.operands)
                below |= {(id(o), flag): o for o, flag in zip(node.operands, inverted, strict=True)}
        level = {key: node for key, node in below.items() if key[0] in dependent and key not in seen}
    return leaves


def _power_laws(table: Floats, base: Floats) -> tuple[Floats, Floats] | None:
    """The coefficient and power of each row as a function of `base`, if each is such a law."""
    if len(base) < 3 or base[0] == base[-1]:
        return None
    with np.errstate(all="ignore"):
        powers = (np.log(table[:, -1] / table[:, 0]) / math.log(base[-1] / base[0])).round(6)
        coefficients = table[:, -1] / base[-1] ** powers
        holds = np.allclose(coefficients[:, None] * base ** powers[:, None], table, rtol=1e-4, atol=0)
    return (coefficients, powers) if holds else None


def _rescaled(part: Part, powers: Mapping[tuple[int, bool], Formula]) -> Part:
    if not counts_events(part):
        return part
    if isinstance(part, TemplateChannel):
        return copy_with(part, samples=tuple(copy_with(s, scale=_replaced(s.scale, powers)) for s in part.samples))
    from hepprof.model.parametric.channel import Component, ParametricChannel

    assert isinstance(part, ParametricChannel)
    components = tuple(Component(c.name, c.shape, _replaced(c.events, powers)) for c in part.components)
    return copy_with(part, expectation=replace(part.expectation, components=components))


def _replaced(formula: Formula, powers: Mapping[tuple[int, bool], Formula]) -> Formula:
    new: dict[int, Formula] = {}
    for node in walk([formula]):
        operands = tuple(new[id(operand)] for operand in node.operands)
        if (id(node), False) in powers or not isinstance(node, Call):
            new[id(node)] = powers.get((id(node), False), node)
        elif node.operation == "div" and (id(node.operands[1]), True) in powers:
            new[id(node)] = operands[0] * powers[id(node.operands[1]), True]
        else:
            new[id(node)] = Call(node.operation, operands)
    return new[id(formula)]
