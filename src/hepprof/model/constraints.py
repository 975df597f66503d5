"""Constraint terms: an auxiliary measurement of one parameter."""

import math
from dataclasses import dataclass, replace
from typing import Self

from hepprof.errors import ModelError
from hepprof.model.checks import finite, positive, settle


@dataclass(frozen=True)
class Gaussian:
    """A Gaussian measurement of a parameter x: -ln L = (x - mean)² / 2 sigma².

    Args:
        mean: The measured value.
        sigma: Its uncertainty.
    """

    mean: float = 0.0
    sigma: float = 1.0

    def __post_init__(self) -> None:
        mean, sigma = finite(self.mean, "a Gaussian's mean"), positive(self.sigma, "a Gaussian's sigma")
        settle(self, mean=mean, sigma=sigma)

    @property
    def centre(self) -> float:
        """The parameter value that the measurement favours."""
        return self.mean

    @property
    def width(self) -> float:
        """The measurement's uncertainty on the parameter: the unit of pulls."""
        return self.sigma

    def centred(self, centre: float) -> Self:
        """The same measurement with another outcome.

        Args:
            centre: The parameter value that it favours.
        """
        return replace(self, mean=centre)


@dataclass(frozen=True)
class AsymmetricGaussian:
    """A measurement with different uncertainties on its two sides: two half Gaussians, joined at the mean.

    Args:
        mean: The measured value.
        down: The uncertainty below it, as a positive number.
        up: The uncertainty above it.
    """

    mean: float
    down: float
    up: float

    def __post_init__(self) -> None:
        owner = "an asymmetric Gaussian's"
        settle(self, mean=finite(self.mean, f"{owner} mean"))
        settle(self, down=positive(self.down, f"{owner} width down"), up=positive(self.up, f"{owner} width up"))

    @property
    def centre(self) -> float:
        """The parameter value that the measurement favours."""
        return self.mean

    @property
    def width(self) -> float:
        """The measurement's uncertainty on the parameter: the unit of pulls."""
        return (self.down + self.up) / 2

    def centred(self, centre: float) -> Self:
        """The same measurement with another outcome.

        Args:
            centre: The parameter value that it favours.
        """
        return replace(self, mean=centre)


@dataclass(frozen=True)
class LogNormal:
    """A measurement of a positive parameter x, up to a factor: -ln L = ln²(x / median) / 2 ln² kappa.

    It is the same likelihood as that of x = median * kappa**nuisance.

    Args:
        median: The measured value.
        kappa: The factor of one standard deviation, such as 1.1 for 10%.
    """

    median: float
    kappa: float

    def __post_init__(self) -> None:
        settle(self, median=positive(self.median, "a log-normal's median"))
        settle(self, kappa=finite(self.kappa, "a log-normal's kappa"))
        if self.kappa <= 1:
            raise ModelError(f"a log-normal's kappa must exceed 1 (1.1 for 10%), not {self.kappa:g}")

    @property
    def centre(self) -> float:
        """The parameter value that the measurement favours."""
        return self.median

    @property
    def width(self) -> float:
        """The measurement's uncertainty on the parameter: the unit of pulls."""
        return self.median * math.log(self.kappa)

    def centred(self, centre: float) -> Self:
        """The same measurement with another outcome.

        Args:
            centre: The parameter value that it favours.
        """
        return replace(self, median=centre)


@dataclass(frozen=True)
class Poisson:
    """A measurement of a parameter x by counting events in an auxiliary region.

    Args:
        count: The events seen there.
        scale: The events expected there for each unit of x.
    """

    count: float
    scale: float = 1.0

    def __post_init__(self) -> None:
        settle(self, count=finite(self.count, "a Poisson constraint's count"))
        settle(self, scale=positive(self.scale, "a Poisson constraint's scale"))
        if self.count < 0:
            raise ModelError(f"a Poisson constraint's count cannot be negative: {self.count:g}")

    @property
    def centre(self) -> float:
        """The parameter value that the measurement favours."""
        return self.count / self.scale

    @property
    def width(self) -> float:
        """The measurement's uncertainty on the parameter: the unit of pulls."""
        return math.sqrt(self.count or 1.0) / self.scale

    def centred(self, centre: float) -> Self:
        """The same measurement with another outcome.

        Args:
            centre: The parameter value that it favours.
        """
        return replace(self, count=centre * self.scale)


Constraint = Gaussian | AsymmetricGaussian | LogNormal | Poisson
