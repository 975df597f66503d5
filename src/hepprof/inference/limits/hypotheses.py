"""Values of one parameter as hypotheses: what the data say of each, and where each one's data come from."""

from functools import cached_property

from hepprof.arrays import Floats
from hepprof.errors import ZeroLikelihoodError
from hepprof.minimize.fitter import Fitter
from hepprof.minimize.profile.profile import Profile


class Hypotheses:
    """A `one_sided` statistic is 0 for values below the best fit. When `blind`, the data are never looked at."""

    def __init__(self, fitter: Fitter, index: int, one_sided: bool, blind: bool = False) -> None:
        self.fitter, self.index, self.one_sided, self.blind = fitter, index, one_sided, blind
        self.parameter = fitter.likelihood.names[index]

    @cached_property
    def data(self) -> Profile:
        return Profile(self.fitter, self.index)

    def generator(self, value: float) -> Floats:
        """The parameters behind this hypothesis's Asimov data and toys: its fit to the data, or the start values."""
        try:
            x = (self.fitter.start if self.blind else self.data.at(value).x).copy()
        except ZeroLikelihoodError:  # such as no signal, for events without any background
            x = self.data.best.x.copy()
        x[self.index] = value
        return x

    def observed(self, value: float) -> tuple[float, float]:
        """The statistic of the data, and its slope by the tested value."""
        return statistic_of(self.data, value, self.one_sided)

    def choices(self) -> dict[str, str]:
        """Each envelope's function in the best fit to the data."""
        return {} if self.blind else self.fitter.likelihood.choices(self.data.best.x)

    def name(self, value: float) -> str:
        return f"{self.parameter} = {value:.4g}"


def statistic_of(profile: Profile, value: float, one_sided: bool) -> tuple[float, float]:
    """The likelihood ratio of a value, and its slope."""
    if one_sided and value < profile.estimate:
        return 0.0, 0.0
    ratio = profile.twice_delta(value)
    return (0.0, 0.0) if one_sided and value < profile.estimate else ratio  # that fit may have moved the best one
