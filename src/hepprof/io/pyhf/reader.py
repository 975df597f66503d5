"""A pyhf workspace as a model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from operator import iadd, itemgetter
from typing import Any, NamedTuple

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import ModelError, check_choice, unknown_name
from hepprof.files import PathLike
from hepprof.io.pyhf.parameters import FREE_BOUNDS, VARIATION_BOUNDS, Measurement, bin_factors
from hepprof.io.pyhf.schema import Located, are_numbers, document, each, name_of, number, numbers, of_kind, record
from hepprof.model.checks import refuse_repeats
from hepprof.model.constraints import Gaussian
from hepprof.model.histograms import Histogram, non_negative
from hepprof.model.model import Model
from hepprof.model.parameters import Nuisance, Parameter
from hepprof.model.templates.bin_parameters import MC_STAT_GROUP
from hepprof.model.templates.channel import TemplateChannel
from hepprof.model.templates.modifiers import BinFactors, NormSys
from hepprof.model.templates.samples import Sample
from hepprof.model.templates.variation_tables import Systematics, VariationTable

SCHEMA_VERSION = "1.0.0"
_TYPES = ("normsys", "histosys", "normfactor", "lumi", "staterror", "shapesys", "shapefactor")
_VARIATIONS = _TYPES[:2]
_MODIFIER_KEYS, _NORMSYS_KEYS, _HISTOSYS_KEYS = {"name", "type", "data"}, {"hi", "lo"}, {"hi_data", "lo_data"}


def workspace_model(
    workspace: Any, source: PathLike, measurement: str | None = None, prefix: str = "", poi: str | None = None
) -> Model:
    """The model of a parsed workspace. `prefix` goes before the names of channels and of their bins' constraints.

    The model has no parameter of interest if no modifier has its name, as in a background-only workspace.
    `poi` is one that the caller will set, so that a slip in the workspace's own does no harm.
    """
    with document(source):
        if isinstance(workspace, list) or (isinstance(workspace, dict) and "patches" in workspace):
            raise ModelError("this is a patch or patchset; read the workspace, and give this file as the patch")
        record(workspace, "a pyhf workspace", {"channels", "observations", "measurements", "version"})
        if workspace["version"] != SCHEMA_VERSION:
            raise ModelError(f"only version {SCHEMA_VERSION} of the format is known, not {workspace['version']!r}")
        chosen = Measurement(workspace, measurement)
        model = _Reader(workspace, chosen, prefix).model()
        is_missing = model.poi is None and poi is None
        if is_missing and (alike := [name for name in model.parameters if name.lower() == chosen.poi.strip().lower()]):
            raise ModelError(unknown_name("parameter of interest", chosen.poi, alike))
        return model


@dataclass
class _RawSample:
    """A sample whose parameters are not made yet: a `staterror` depends on the samples that follow."""

    name: str
    nominal: Floats
    scales: list[str] = field(default_factory=list)
    variations: Systematics = field(default_factory=Systematics)
    per_bin: list[str] = field(default_factory=list)


class _Reader:
    def __init__(self, workspace: dict[str, Any], measurement: Measurement, prefix: str) -> None:
        self.workspace, self.measurement, self.prefix = workspace, measurement, prefix
        observations = each(workspace, "observations", _observation)
        refuse_repeats((name for name, _ in observations), "an observation for", "the workspace")
        self.observed = dict(observations)
        self.kinds: dict[str, str] = {}
        self.nuisances: dict[str, Parameter] = {}
        self.defaults: dict[str, list[Parameter]] = {}
        self.stat_sums: dict[str, dict[str, Floats]] = {}  # yields and variances, by modifier and channel
        self.first_bin: dict[tuple[str, str], int] = {}

    def model(self) -> Model:
        channels = each(self.workspace, "channels", self._channel)
        self._add_stat_errors()
        parameters = {name: self.measurement.configured(name, items) for name, items in self.defaults.items()}
        candidates = parameters.get(self.measurement.poi, ())
        if len(candidates) > 1:
            raise ModelError(f"the parameter of interest {self.measurement.poi!r} has one value for each bin")
        # The variations were built on the defaults, which the model's own list overrides.
        return Model(
            [self._built(name, samples, parameters) for name, samples in channels],
            candidates[0].name if candidates else None,
            parameters=[parameters[name][0] for name in self.nuisances],
        )

    def _channel(self, item: object) -> tuple[str, list[_RawSample]]:
        channel = record(item, "a channel", {"name", "samples"})
        if (name := name_of(channel)) not in self.observed:
            raise ModelError(f"channel {name!r} has no entry in 'observations'")
        return name, each(channel, "samples", partial(self._sample, name))

    def _sample(self, channel: str, item: object) -> _RawSample:
        entry = record(item, "a sample", {"name", "data", "modifiers"})
        name = name_of(entry)
        what = f"the data of sample {name!r} in channel {channel!r}"
        sample = _RawSample(name, numbers(entry["data"], what, self.observed[channel].size))
        modifiers, known = of_kind(entry["modifiers"], list, "'modifiers'"), self.nuisances
        # Workspaces hold tens of thousands of variations, so a sample's are checked together. One by one is only
        # for finding the fault, and for the other kinds.
        columns = _columns(modifiers, sample.nominal.size)
        new = set() if columns is None else {*columns.norms, *columns.shapes}.difference(known)
        is_regular = columns is not None and "" not in new and new.isdisjoint(self.kinds)
        for added in sorted(new) if is_regular else ():
            self._declare_variation(added)
        for index in columns.others if columns and is_regular else range(len(modifiers)):
            try:
                self._modifier(channel, sample, modifiers[index])
            except ModelError as error:
                raise Located(f"modifiers/{index}", error) from None
        assert columns is not None
        others = {(modifiers[index]["type"], modifiers[index]["name"]) for index in columns.others}
        if len(set(columns.norms)) + len(set(columns.shapes)) + len(others) < len(modifiers):
            listed = map(itemgetter("type", "name"), modifiers)
            refuse_repeats(map(" ".join, listed), "the modifier", f"sample {sample.name!r} in channel {channel!r}")
        sample.variations = Systematics(
            VariationTable.of(list(map(known.__getitem__, columns.norms)), columns.factors, "polynomial"),
            VariationTable.of(list(map(known.__getitem__, columns.shapes)), columns.sides, "polynomial"),
        )
        return sample

    def _modifier(self, channel: str, sample: _RawSample, item: object) -> None:
        """Check one modifier and declare its parameters."""
        entry = record(item, "a modifier", _MODIFIER_KEYS)
        name, kind, data = name_of(entry), entry["type"], entry["data"]
        check_choice("modifier type", kind, _TYPES)
        if kind == "normsys":
            record(data, "the data of a normsys", _NORMSYS_KEYS)
            if min(factors := (number(data["hi"], "'hi'"), number(data["lo"], "'lo'"))) <= 0:
                NormSys(name, *factors)  # for its message
        elif kind == "histosys":
            record(data, "the data of a histosys", _HISTOSYS_KEYS)
            for side in ("hi_data", "lo_data"):
                numbers(data[side], repr(side), sample.nominal.size)
        elif kind in ("staterror", "shapesys"):
            self._bin_errors(name, kind, data, channel, sample)
        else:
            of_kind(data, type(None), f"the data of a {kind}")
            self._factor(name, kind, sample)
        if kind in _VARIATIONS:
            self._declare_variation(name)

    def _declare_variation(self, name: str) -> None:
        if self._is_new(name, "normsys"):
            self.nuisances[name] = Nuisance(name, bounds=VARIATION_BOUNDS)
            self.defaults[name] = [self.nuisances[name]]

    def _is_new(self, name: str, kind: str) -> bool:
        if (earlier := self.kinds.get(name)) not in (None, kind):
            kinds = " and ".join(sorted((earlier, kind))).replace("normsys", "normsys or histosys")
            raise ModelError(f"{name!r} names modifiers that cannot share a parameter: {kinds}")
        self.kinds[name] = kind
        return earlier is None

    def _factor(self, name: str, kind: str, sample: _RawSample) -> None:
        size = sample.nominal.size
        (sample.per_bin if kind == "shapefactor" else sample.scales).append(name)
        if not self._is_new(name, kind):
            if kind == "shapefactor" and (earlier := len(self.defaults[name])) != size:
                raise ModelError(f"shapefactor {name!r} has {size} bins here, but {earlier} in an earlier channel")
        elif kind == "shapefactor":
            self.defaults[name] = [Parameter(f"{name}[{i}]", 1.0, bounds=FREE_BOUNDS) for i in range(size)]
        elif kind == "lumi" and not self.measurement.states(name, "sigmas"):
            raise ModelError(f"the lumi modifier needs its uncertainty: 'sigmas' for {name!r} in the measurement")
        else:
            constraint = Gaussian(1.0, 1.0) if kind == "lumi" else None
            self.defaults[name] = [Parameter(name, 1.0, bounds=FREE_BOUNDS, constraint=constraint)]

    def _bin_errors(self, name: str, kind: str, data: object, channel: str, sample: _RawSample) -> None:
        errors, is_new = numbers(data, f"the data of {kind} {name!r}", sample.nominal.size), self._is_new(name, kind)
        sample.per_bin.append(name)
        if kind == "staterror":
            sums = self.stat_sums.setdefault(name, {})
            with np.errstate(over="ignore"):
                sums[channel] = sums.get(channel, 0.0) + np.array([sample.nominal, errors**2])
        elif is_new:
            non_negative(errors, f"the data of shapesys {name!r}")
            self.defaults[name] = bin_factors(self.prefix + name, sample.nominal, errors, poisson=True)
        else:
            raise ModelError(f"shapesys {name!r} is on two samples; each needs a name of its own")

    def _add_stat_errors(self) -> None:
        """A name used in several channels numbers its bins through all of them, in alphabetical order."""
        for name, by_channel in self.stat_sums.items():
            first = 0
            for channel in sorted(by_channel):
                self.first_bin[name, channel] = first
                first += self.observed[channel].size
            total, variance = np.hstack([by_channel[channel] for channel in sorted(by_channel)])
            errors = np.sqrt(variance)
            self.defaults[name] = bin_factors(self.prefix + name, total, errors, poisson=False, group=MC_STAT_GROUP)

    def _built(
        self, channel: str, samples: list[_RawSample], parameters: dict[str, Sequence[Parameter]]
    ) -> TemplateChannel:
        observed, factors = self.observed[channel], {}
        for name in {name for sample in samples for name in sample.per_bin}:
            first = self.first_bin.get((name, channel), 0)
            factors[name] = BinFactors(name, parameters[name][first : first + observed.size])
        built = [
            Sample(
                sample.name,
                Histogram(sample.nominal),
                scale=math.prod(parameters[name][0] for name in sample.scales),
                systematics=sample.variations._replace(others=[factors[name] for name in sample.per_bin]),
            )
            for sample in samples
        ]
        return TemplateChannel(self.prefix + channel, Histogram(observed), built, mc_stat=False)


class _Columns(NamedTuple):
    """The names and the sides of a sample's normsys and histosys, and the positions of its other modifiers."""

    norms: list[str]
    factors: list[float]
    shapes: list[str]
    sides: Floats
    others: list[int]


def _columns(modifiers: list[Any], size: int) -> _Columns | None:
    """None if any variation is amiss."""
    norms, shapes, others, factors, sides = [], [], [], list[Any](), list[Any]()
    try:
        for index, modifier in enumerate(modifiers):
            kind, data = modifier["type"], modifier["data"]
            if kind == "histosys" and len(modifier) == 3 and len(data) == 2:
                shapes.append(modifier["name"])
                sides += data["hi_data"], data["lo_data"]
            elif kind == "normsys" and len(modifier) == 3 and len(data) == 2:
                norms.append(modifier["name"])
                factors += data["hi"], data["lo"]
            else:
                others.append(index)
        contents: list[Any] = reduce(iadd, sides, [])
    except (KeyError, TypeError):
        return None
    if not (
        {str}.issuperset(map(type, norms + shapes))
        and {size}.issuperset(map(len, sides))
        and are_numbers(factors + contents)
        and min(factors, default=1) > 0
    ):
        return None
    rows = np.array(contents, dtype=np.float64).reshape(-1, size)
    rows.flags.writeable = False
    return _Columns(norms, list(map(float, factors)), shapes, rows, others)


def _observation(item: object) -> tuple[str, Floats]:
    observation = record(item, "an observation", {"name", "data"})
    what = f"the observed data of {name_of(observation)!r}"
    return observation["name"], non_negative(numbers(observation["data"], what), what)
