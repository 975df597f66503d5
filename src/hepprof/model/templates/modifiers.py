"""The ways in which a nuisance parameter changes a sample's histogram."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from hepprof.arrays import Floats
from hepprof.errors import ModelError, check_choice
from hepprof.formula.nodes import Formula
from hepprof.model.checks import checked_name, finite, positive, settle
from hepprof.model.histograms import Histogram, HistogramLike, as_histogram, non_negative
from hepprof.model.parameters import Parameter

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
    """An uncertainty on a sample's rate.

    Args:
        name: The name of its nuisance parameter, which has a unit Gaussian constraint; or a `Parameter` to use.
        up: The factor on the sample at +1, such as 1.05 for +5%. By default the inverse of `down`.
        down: The factor at -1. By default the inverse of `up`.
        interpolation: "polynomial" (HistFactory's code 4) and "combine" join the two exponential sides smoothly.
            "exponential" and "linear" leave a kink at 0.

    Examples:
        >>> hp.NormSys("cross_section", 1.25).down
        0.8
    """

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
        high = None if up is None else positive(up, f"the up factor of {owner} (1.05 for +5%)")
        low = None if down is None else positive(down, f"the down factor of {owner} (1.05 for +5%)")
        settle(self, up=high or 1 / (low or 1), down=low or 1 / (high or 1), interpolation=interpolation)


@dataclass(frozen=True, eq=False, init=False)
class HistoSys(Variation):
    """An uncertainty on a sample's shape and rate, given as two varied histograms.

    Args:
        name: The name of its nuisance parameter, which has a unit Gaussian constraint; or a `Parameter` to use.
        up: The sample at +1. By default `down`, mirrored about the nominal.
        down: The sample at -1. By default `up`, mirrored about the nominal.
        interpolation: "polynomial" (HistFactory's code 4p) and "quadratic" join the two straight sides smoothly.
            "linear" leaves a kink at 0.
        width: The sides are joined within ± this, which is at most 1.

    Examples:
        >>> scale = hp.HistoSys("jet_scale", up=[48.0, 33.0], down=[53.0, 28.0])
        >>> background = hp.Sample("background", [50.0, 30.0], systematics=[scale])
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


@dataclass(frozen=True, eq=False, init=False)
class ShapeSys(Modifier):
    """An uncertainty on each bin of a sample, independent between bins: Poisson-constrained factors `name[i]`.

    Args:
        name: The stem of the parameters' names.
        errors: The absolute uncertainty of each bin.
    """

    errors: Floats

    def __init__(self, name: str, errors: HistogramLike) -> None:
        what = f"the errors of ShapeSys {checked_name(name, 'systematic')!r}"
        settle(self, name=name, errors=non_negative(as_histogram(errors, what).values, what))


@dataclass(frozen=True, eq=False)
class ShapeFactor(Modifier):
    """A free, non-negative factor `name[i]` on each bin of a sample.

    Args:
        name: The stem of the parameters' names. Samples and channels that use one name share the factors.
    """

    def __post_init__(self) -> None:
        checked_name(self.name, "shape factor")


@dataclass(frozen=True, eq=False)
class BinFactors(Modifier):
    """A factor on each bin of a sample: the general form of the per-bin modifiers.

    Args:
        name: Its name among the sample's modifiers.
        parameters: For each bin a parameter or a formula of parameters, or None to leave it as it is.
        unit: A constant that also multiplies each bin.
    """

    parameters: Sequence[Formula | None]
    unit: Floats | None = None


@dataclass(frozen=True, eq=False)
class BinShifts(Modifier):
    """An amount added to each bin of a sample, before the sample is scaled.

    Args:
        name: Its name among the sample's modifiers.
        parameters: For each bin a parameter, or None to leave it as it is.
        sizes: What each bin gains for each unit of its parameter.
    """

    parameters: Sequence[Parameter | None]
    sizes: Floats


@dataclass(frozen=True)
class Morphing:
    """How a sample's `HistoSys` variations combine. By default their shifts add, as in HistFactory.

    Args:
        logarithmic: Whether their ratios to the nominal multiply instead.
        floor: The content below which no bin goes.
        keep_total: Whether the result is rescaled to the nominal sum.
    """

    logarithmic: bool = False
    floor: float | None = None
    keep_total: bool = False
