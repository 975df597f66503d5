"""The question that a limit or test asks of the parameter of interest: against which value, and in which direction."""

import math
import numbers
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self, get_args

import numpy as np
from numpy.typing import ArrayLike

from hepprof.arrays import Floats
from hepprof.errors import ModelError, check_choice
from hepprof.inference.arguments import freed
from hepprof.inference.limits.poi.null import null_of, vanishing
from hepprof.inference.limits.poi.scales import Scales, is_one_line, monotonic_length, steps, trends
from hepprof.inference.limits.poi.strength import Strength, strength_of
from hepprof.inference.result import Notice
from hepprof.minimize.fitter import Fitter, Fix, Minimizer
from hepprof.model.model import Model, checked_model

Alternative = Literal["auto", "greater", "less", "two-sided"]
# A parameter that both adds and removes events, each for more than this share, is a coupling of either sign.
# Less than that are the negative bins of a signal simulated with weights of both signs.
_SMALL_SHARE = 0.1
_MOST_TURNS = 20


class Side(NamedTuple):
    """The values on one side of the null, as far as `edge`, in the terms of the fitter.

    If `is_linear`, the expectation moves along one straight line, so each test statistic rises steadily.
    """

    sign: float
    edge: float
    is_linear: bool


@dataclass(frozen=True, eq=False)
class Interest:
    """The parameter of interest `name`, with its `null` and stated `bounds`, and the `sides` of the null that count.

    The `fitter` has at `index` either that parameter or its `strength`, and the null is at `origin` there.
    If `is_even`, the model does not tell the two sides apart, and the one in `sides` stands for both.
    It `may_be_coupling` if it was taken for a signal that removes events, although its bounds let it add some.
    """

    name: str
    null: float
    bounds: tuple[float, float]
    start: float
    fitter: Fitter
    index: int
    origin: float
    sides: tuple[Side, ...]
    strength: Strength | None
    is_even: bool
    may_be_coupling: bool

    @classmethod
    def of(
        cls,
        model: Model,
        null: float | None = None,
        alternative: Alternative = "auto",
        fix: Fix | None = None,
        minimizer: Minimizer = "newton+migrad",
        blind: bool = False,
    ) -> Self:
        check_choice("alternative", alternative, get_args(Alternative))
        _check_blinding(checked_model(model), blind)
        fitter, (index,) = freed(model, [None], fix, minimizer)
        scales = Scales(model, fitter, index)
        origin = null = null_of(scales) if null is None else _checked_null(scales, null)
        signs, is_even = _signs(scales, null, alternative)
        strength, own = strength_of(model, scales, null, signs[0]) if len(signs) == 1 else None, scales
        if strength is not None:
            kept = {name: value for name, value in (fix or {}).items() if name in strength.model.parameters}
            fitter, (index,) = freed(strength.model, [None], kept, minimizer)
            own, origin, signs = Scales(strength.model, fitter, index), 0.0, [1.0]
        elif math.isinf(null):
            raise ModelError(
                f"the signal vanishes only at {scales.name} = {null:g}, and the model is no function of one signal "
                "strength. Write it with that strength as a parameter, or measure this one with hp.interval"
            )
        sides, bounds = tuple(_side(own, origin, sign) for sign in signs), (scales.lower, scales.upper)
        is_guess = alternative == "auto" and len(sides) == 1 and scales.lower < null < scales.upper and not is_even
        may_be_coupling = is_guess and math.isfinite(null) and _removed_share(scales, null) > 0.5
        return cls(
            scales.name, null, bounds, scales.start, fitter, index, origin, sides, strength, is_even, may_be_coupling
        )

    @property
    def alternative(self) -> str:
        """Which values of the parameter itself count as a signal."""
        if len(self.sides) > 1:
            return "two-sided"
        values = self.strength.values if self.strength else [0, self.sides[0].sign]
        return "greater" if values[-1] > values[0] else "less"

    @property
    def tested_range(self) -> tuple[float, float]:
        """The stated bounds, less a side that does not count."""
        (lower, upper), both = self.bounds, self.is_even or len(self.sides) > 1
        if self.strength and not both:  # its formula may be undefined within the bounds, as 1 / x is beyond 0
            lower, upper = max(lower, self.strength.scales.domain[0]), min(upper, self.strength.scales.domain[1])
        if both:
            return lower, upper
        return (max(lower, self.null), upper) if self.alternative == "greater" else (lower, min(upper, self.null))

    def shown(self, fitted: ArrayLike) -> Floats:
        """Values of the fitter's parameter as those of the user's."""
        values = np.asarray(fitted, dtype=np.float64)
        return self.strength.inverse(values.reshape(-1)).reshape(values.shape) if self.strength else values

    def fitted(self, value: float) -> float:
        """A value of the user's parameter as that of the fitter's."""
        mirrored = self.null + abs(value - self.null) if self.is_even else value
        if math.isnan(found := self.strength.of(mirrored) if self.strength else mirrored):
            raise ModelError(f"{self.name!r} cannot be {value:g}: the signal does not grow from {self.null:g} to there")
        return found

    def bound_notices(self, values: Sequence[float]) -> Iterator[Notice]:
        """About values of the user's parameter that lie beyond its stated bounds."""
        finite = [value for value in values if math.isfinite(value) and value != self.null]
        for side, sign, bound in zip(("lower", "upper"), (-1, 1), self.bounds, strict=True):
            if any(sign * value > sign * bound for value in finite):
                message = f"this goes beyond the {side} bound of {self.name!r}, {bound:g}, which was lifted"
                yield Notice("beyond_bound", message)


def _check_blinding(model: Model, blind: bool) -> None:
    if model.poi in model.blind_parameters:
        raise ModelError(
            f"{model.poi!r} has a secret offset, and a limit or significance would give its true value away; "
            "for expected ones, pass blind=True with the model as it was before hp.blind"
        )
    for name in sorted(model.blind_channels) if blind else ():
        if model.poi in model.channels[name].parameter_names():
            raise ModelError(
                f"the blind channel {name!r} has a signal, and would be left out of the expected result. "
                f"For one with all channels, use the model hp.asimov(model, {{{model.poi!r}: 0}}).unmask()"
            )


def _checked_null(scales: Scales, null: object) -> float:
    if not isinstance(null, numbers.Real) or math.isnan(value := float(null)):
        raise ModelError(f"null must be a value of {scales.name!r}, not {null!r}")
    if math.isfinite(value) and not np.isfinite(scales.at(value)).all():
        raise ModelError(f"the model is undefined at {scales.name} = {value:g}, so that cannot be the null")
    if math.isfinite(value) and not (scales.lower <= value <= scales.upper or _is_natural(scales, value)):
        bounds = f"[{scales.lower:g}, {scales.upper:g}]"
        raise ModelError(f"null={value:g} is outside the bounds of {scales.name!r}, {bounds}")
    return value


def _is_natural(scales: Scales, null: float) -> bool:
    """Whether the null is the absence of a signal, and not some prediction for it."""
    return null == 0 or bool(vanishing(scales, null).any())


def _signs(scales: Scales, null: float, alternative: Alternative) -> tuple[list[float], bool]:
    """The sides of the null that count as a signal, and whether the model is the same on both."""
    inside = scales.grid[scales.within_bounds(scales.grid)]
    possible = [sign for sign in (-1.0, 1.0) if (sign * inside > sign * null).any()]
    stated = {"auto": possible, "greater": [1.0], "less": [-1.0], "two-sided": [-1.0, 1.0]}[alternative]
    if not stated or not set(stated) <= set(possible):
        raise ModelError(
            f"{scales.name!r} has no values {'below' if -1 not in possible else 'above'} the null, {null:g}, within "
            f"its bounds [{scales.lower:g}, {scales.upper:g}]; widen them, or change alternative= or null="
        )
    if len(stated) == 1:
        return stated, False
    if scales.is_only_in_scales:
        above = scales.outwards(null, 1.0)
        if np.allclose(scales.at(above), scales.at(2 * null - above), rtol=1e-9, atol=0):
            return [1.0], True
    is_signal = alternative == "auto" and abs(_removed_share(scales, null) - 0.5) >= 0.5 - _SMALL_SHARE
    return [1.0] if is_signal else stated, False


def _removed_share(scales: Scales, null: float) -> float:
    """Of the events that the parameter adds or removes as it rises through the null, the share that it removes. NaN if
    it is no strength of any kind."""
    if scales.in_shapes or not _is_natural(scales, null) or not scales.trend.all():
        return math.nan
    signals = vanishing(scales, null)
    signals |= not signals.any()
    changes = scales.changes()
    added, removed = np.where(scales.trend > 0, changes, changes[::-1])[:, signals]
    return float(removed.sum() / ((added + removed).sum() or 1.0))


def _side(scales: Scales, null: float, sign: float) -> Side:
    """A limit is never the edge of a range, so the stated bound is lifted as far as the scales keep their trend."""
    values, bound = scales.outwards(null, sign), scales.upper if sign > 0 else scales.lower
    table, stated = scales.at(values), max(int(np.count_nonzero(sign * values <= sign * bound)), 2)
    last, steady = stated - 1, monotonic_length(table)
    if _is_natural(scales, null) and not scales.in_shapes:
        last = max(last, steady - 1)
        if last < len(values) - 1 and monotonic_length(table[:, stated - 1 :]) == len(values) - stated + 1:
            last = len(values) - 1
        # A share that is taken from a sample ends where none of that is left.
        overdrawn = np.flatnonzero(((table < 0) & (table[:, :1] > 0)).any(axis=0))
        if len(overdrawn) and trends(table[:, : last + 1]).all():
            last = min(last, max(int(overdrawn[0]), stated) - 1)
    is_open, table = last == len(values) - 1 and math.isinf(scales.domain[sign > 0]), table[:, : last + 1]
    if is_open and steady <= last:
        signs = steps(table)
        if (signs[:, 1:] * signs[:, :-1] < 0).sum(axis=1).max() > _MOST_TURNS:
            raise ModelError(f"the model is periodic in {scales.name!r}, which has no bound; bound it to one period")
    is_linear = not (scales.in_shapes or scales.in_terms) and bool(trends(table).all()) and is_one_line(table)
    return Side(sign, sign * math.inf if is_open else float(values[last]), is_linear)
