"""Values of one parameter as hypotheses: what the data say of each, and where each one's data come from."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Self

from hepprof.arrays import Floats
from hepprof.errors import ZeroLikelihoodError
from hepprof.inference.fits.diagnostics import review
from hepprof.inference.limits.asymptotics import Statistic
from hepprof.inference.limits.poi.interest import Interest, Side
from hepprof.inference.limits.stretches import Pieces
from hepprof.inference.result import Notice
from hepprof.minimize.fitter import Fitter
from hepprof.minimize.local.local import Minimum
from hepprof.minimize.profile.asimov import AsimovProfile
from hepprof.minimize.profile.profile import Profile

_NOISE = 1e-4  # in a statistic, from the tolerance of its fits


class Hypotheses:
    """The values of the fitter's parameter at `index`, tested with a two-sided likelihood ratio.

    When `blind`, the data are never looked at.
    """

    origin, sign, one_sided = 0.0, 1.0, False

    def __init__(self, fitter: Fitter, index: int, blind: bool = False) -> None:
        self.fitter, self.index, self.blind = fitter, index, blind
        self._sets: dict[float, tuple[Minimum, Pieces]] = {}

    @cached_property
    def data(self) -> Profile:
        return Profile(self.fitter, self.index)

    def profile_set(self, level: float) -> Pieces:
        """The pieces of the fitter's parameter on which the data's likelihood ratio is within so many sigma."""
        if level not in self._sets or self._sets[level][0] is not self.data.best:
            pieces = tuple((float(low), float(high)) for low, high in self.data.intervals(level))
            self._sets[level] = self.data.best, pieces
        return self._sets[level][1]

    def profile_ends(self, level: float) -> list[float]:
        return [end for piece in self.profile_set(level) for end in piece]

    def place(self, value: float) -> float:
        """The fitter's parameter under a hypothesis."""
        return self.origin + self.sign * value

    def value_at(self, place: float) -> float:
        return self.sign * (place - self.origin)

    def generator(self, value: float) -> Floats:
        """The parameters behind this hypothesis's Asimov data and toys: its fit to the data, or the start values."""
        try:
            x = (self.fitter.start if self.blind else self.data.at(self.place(value)).x).copy()
        except ZeroLikelihoodError:  # such as no signal, for events without any background
            x = self.data.best.x.copy()
        x[self.index] = self.place(value)
        return x

    def ratio(self, profile: Profile, value: float, is_local: bool = False) -> tuple[float, float]:
        """Twice the log-likelihood ratio against a hypothesis, and its slope by the value."""
        twice_delta, slope = (profile.local if is_local else profile.twice_delta)(self.place(value))
        return twice_delta, self.sign * slope

    def observed(self, value: float) -> tuple[float, float]:
        """The statistic of the data, and its slope."""
        return self.ratio(self.data, value)

    def restricted(self, value: float) -> Fitter | None:
        """The fitter of the statistic's denominator at a value, if that needs a fit of its own."""
        return None

    def uncalibrated(self, value: float) -> float:
        """The statistic of the data as toys compute it, without the factor that allows for event weights."""
        return math.nan if self.blind else self.observed(value)[0] / self.data.calibration

    def choices(self) -> dict[str, str]:
        """Each envelope's function in the best fit to the data."""
        return {} if self.blind else self.fitter.likelihood.choices(self.data.best.x)

    def name(self, value: float) -> str:
        return f"{self.fitter.likelihood.names[self.index]} = {self.place(value):.4g}"


class SignalTest(Hypotheses):
    """Hypotheses about a signal. Each is given by its distance from the null, on one `side` of it.

    The parameter's range is that of the `statistic`: the side, and for q and t also what lies behind the null.
    """

    def __init__(self, interest: Interest, side: Side, statistic: Statistic, blind: bool) -> None:
        self.interest, self.side, self.statistic = interest, side, statistic
        self.origin, self.sign, self.one_sided = interest.origin, side.sign, statistic in ("q", "qtilde")
        self.reach, self._restricted_nll = self.value_at(side.edge), dict[float, float]()
        behind = -side.sign * math.inf if statistic in ("q", "t") else interest.origin
        if statistic in ("q", "t", "q0"):
            behind = next((other.edge for other in interest.sides if other != side), behind)
        bounds = min(behind, side.edge), max(behind, side.edge)
        super().__init__(interest.fitter.freeing(interest.index, bounds), interest.index, blind)

    @classmethod
    def of_null(cls, interest: Interest, blind: bool = False) -> Self:
        """The test of the null against all its sides. Values on a second side are negative."""
        return cls(interest, interest.sides[-1], "q0", blind)

    @cached_property
    def data(self) -> Profile:
        profile = Profile(self.fitter, self.index)
        profile.confirm(self.origin)  # the significance and the Asimov set rest on it
        return profile

    @cached_property
    def background(self) -> Profile:
        """The profile of the null's Asimov set."""
        return self.asimov(0.0)

    def observed(self, value: float) -> tuple[float, float]:
        """A one-sided statistic compares a signal with the best fit among those that are no larger. If the model is
        linear, that makes it 0 short of the best fit."""
        if not self._is_short(value):
            ratio = self.ratio(self.data, value)
            if not self._is_short(value):  # that fit may have moved the best one
                return ratio
        if value <= 0 or (fitter := self.restricted(value)) is None:
            return 0.0, 0.0
        twice_delta, slope = self.ratio(self.data, value)
        if value not in self._restricted_nll:
            self._restricted_nll[value] = fitter.minimize(near=[self.generator(0.0)]).nll
        q = twice_delta - 2 * self.data.calibration * (self._restricted_nll[value] - self.data.best.nll)
        return (q, slope) if q > _NOISE else (0.0, 0.0)

    def restricted(self, value: float) -> Fitter | None:
        if self.side.is_linear or not self.one_sided or value <= 0:
            return None
        behind = float((self.fitter.lower if self.sign > 0 else self.fitter.upper)[self.index])
        return self.fitter.freeing(self.index, (min(behind, self.place(value)), max(behind, self.place(value))))

    def _is_short(self, value: float) -> bool:
        return self.one_sided and value < self.value_at(self.data.estimate)

    def asimov(self, value: float) -> Profile:
        x = self.generator(value)
        subject = f"the Asimov data of {self.name(value)}"
        fitter = self.fitter.with_data(self.fitter.likelihood.expected(x), subject, x)
        if self.side.is_linear:
            return AsimovProfile(fitter, self.index, x, not (self.blind or self.data.best.has_rivals))
        return Profile(fitter, self.index, fitter.minimize(near=[x]))

    def shown(self, value: float) -> float:
        """The user's parameter under a hypothesis."""
        return float(self.interest.shown(self.place(value)))

    def name(self, value: float) -> str:
        return f"{self.interest.name} = {self.shown(value):.4g}"

    def notices(self) -> Iterator[Notice]:
        """Those about the fit to the data."""
        if not self.blind:
            yield from review(self.fitter, self.data.best, ignore=[self.index])
