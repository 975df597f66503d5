"""The ways in which a nuisance parameter changes a sample's histogram."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self, get_args

from hepprof.arrays import Floats
from hepprof.errors import ModelError, check_choice
from hepprof.formula.nodes import Formula
from hepprof.model.checks import checked_name, finite, positive, settle
from hepprof.model.parameters import Parameter
from hepprof.model.templates.histograms import Histogram, HistogramLike, as_histogram, non_negative

NormInterpolation = Literal["polynomial", "exponential", "linear", "combine"]
HistoInterpolation = Literal["polynomial", "linear", "quadratic"]
_NORM_INTERPOLATIONS, _HISTO_INTERPOLATIONS = get_args(NormInterpolation), get_args(HistoInterpolation)


@dataclass(frozen=True, eq=False)
class Modifier:
    """Base of everything in a sample's `systematics`."""

    name: str


@dataclass(frozen=True, eq=False, init=False)
class Variation(Modifier):
    """A modifier with one parameter: a unit Gaussian `Nuisance` of that name, unless `parameter` is given."""

    parameter: Parameter | None

    def _follow(self, parameter: str | Parameter, up: object, down: object) -> str:
        declared = parameter if isinstance(parameter, Parameter) else None
        name = declared.name if declared is not None else checked_name(parameter, "systematic")
        settle(self, name=name, parameter=declared)
        owner = f"{type(self).__name__} {name!r}"
        if up is None and down is None:
            raise ModelError(f"{owner} needs up, down or both")
        return owner


@dataclass(frozen=True, eq=False, init=False)
class NormSys(Variation):
    """Scales the sample by `up` at +1 and by `down` at -1. A missing side is the inverse of the other."""

    up: float
    down: float
    interpolation: NormInterpolation

    def __init__(
        self,
        name: str | Parameter,
        up: float | None = None,
        down: float | None = None,
        *,
        interpolation: NormInterpolation = "polynomial",
    ) -> None:
        owner = self._follow(name, up, down)
        check_choice("interpolation", interpolation, _NORM_INTERPOLATIONS)
        given = [
            None if factor is None else positive(factor, f"the {side} factor of {owner} (1.05 for +5%)")
            for side, factor in (("up", up), ("down", down))
        ]
        high, low = given
        settle(self, up=high or 1 / (low or 1), down=low or 1 / (high or 1), interpolation=interpolation)

    @classmethod
    def of_floats(cls, parameter: Parameter, up: float, down: float) -> Self:
        """The same as the constructor, for readers that make thousands."""
        if not (0 < up < math.inf and 0 < down < math.inf):
            return cls(parameter, up, down)
        made = object.__new__(cls)
        vars(made).update(name=parameter.name, parameter=parameter, up=up, down=down, interpolation="polynomial")
        return made


@dataclass(frozen=True, eq=False, init=False)
class HistoSys(Variation):
    """Turns the sample into `up` at +1 and `down` at -1. A missing side mirrors the other about the nominal.

    The two sides join smoothly within ±`width`, and continue as straight lines beyond.
    """

    up: Histogram | None
    down: Histogram | None
    interpolation: HistoInterpolation
    width: float

    def __init__(
        self,
        name: str | Parameter,
        up: HistogramLike | None = None,
        down: HistogramLike | None = None,
        *,
        interpolation: HistoInterpolation = "polynomial",
        width: float = 1.0,
    ) -> None:
        owner = self._follow(name, up, down)
        check_choice("interpolation", interpolation, _HISTO_INTERPOLATIONS)
        if not 0 < finite(width, f"the width of {owner}") <= 1:
            raise ModelError(f"the width of {owner} must be above 0 and at most 1, not {width:g}")
        settle(
            self,
            up=None if up is None else as_histogram(up, f"the up variation of {owner}"),
            down=None if down is None else as_histogram(down, f"the down variation of {owner}"),
            interpolation=interpolation,
            width=float(width),
        )

    @classmethod
    def of_histograms(cls, parameter: Parameter, up: Histogram, down: Histogram) -> Self:
        """The same as the constructor, for readers that make thousands."""
        made = object.__new__(cls)
        vars(made).update(
            name=parameter.name, parameter=parameter, up=up, down=down, interpolation="polynomial", width=1.0
        )
        return made


@dataclass(frozen=True, eq=False, init=False)
class ShapeSys(Modifier):
    """An absolute uncertainty on each bin, independent between bins: Poisson-constrained factors `name[i]`."""

    errors: Floats

    def __init__(self, name: str, errors: HistogramLike) -> None:
        what = f"the errors of ShapeSys {checked_name(name, 'systematic')!r}"
        settle(self, name=name, errors=non_negative(as_histogram(errors, what).values, what))


@dataclass(frozen=True, eq=False)
class ShapeFactor(Modifier):
    """A free, non-negative factor `name[i]` on each bin. Channels that use one name share the factors."""

    def __post_init__(self) -> None:
        checked_name(self.name, "shape factor")


@dataclass(frozen=True, eq=False)
class BinFactors(Modifier):
    """Multiplies bin i by `parameters[i]` times `unit[i]`, where that is not None: the general per-bin factor.

    An entry is a parameter or any formula of parameters.
    """

    parameters: Sequence[Formula | None]
    unit: Floats | None = None


@dataclass(frozen=True, eq=False)
class BinShifts(Modifier):
    """Adds `parameters[i]` times `sizes[i]` to bin i, where that is not None, before the sample is scaled."""

    parameters: Sequence[Parameter | None]
    sizes: Floats


@dataclass(frozen=True)
class Morphing:
    """How a sample's `HistoSys` variations combine. By default their shifts add, as in HistFactory.

    With `logarithmic` their ratios multiply. No bin goes below `floor`. With `keep_total` the
    result is rescaled to the nominal sum.
    """

    logarithmic: bool = False
    floor: float | None = None
    keep_total: bool = False
