"""A HistFactory `<Channel>` as a template channel."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.formula.nodes import Constant, Formula
from hepprof.io.histfactory.elements import Element
from hepprof.io.histfactory.variables import Variables
from hepprof.io.lines import located
from hepprof.io.pyhf.parameters import FREE_BOUNDS, VARIATION_BOUNDS, bin_factors
from hepprof.io.root.files import RootFiles
from hepprof.model.histograms import Histogram, non_negative
from hepprof.model.model import Model
from hepprof.model.parameters import Parameter
from hepprof.model.templates.bin_parameters import MC_STAT_GROUP
from hepprof.model.templates.channel import TemplateChannel
from hepprof.model.templates.modifiers import BinFactors, HistoSys, Modifier, Morphing
from hepprof.model.templates.samples import Sample

_Scope = tuple[Element, ...]  # an element and those around it, innermost first
# The order in which ROOT makes them, and so settles which declaration of a parameter is the first.
_MODIFIERS = ("OverallSys", "NormFactor", "HistoSys", "ShapeFactor", "ShapeSys", "HistoFactor")
_CONSTRAINTS = ("Gaussian", "Poisson", "Gauss", "Pois")
_ROOT_THRESHOLD = 0.05
_ROOT_SIGMAS = 5  # the upper bound of a bin's factor


class ChannelReader:
    """`as_root` chooses ROOT's conventions where pyhf has others."""

    def __init__(self, files: RootFiles, folder: Path, prefix: str, variables: Variables, as_root: bool) -> None:
        self._files, self._folder, self._prefix, self._variables = files, folder, prefix, variables
        self._as_root = as_root
        self._paths: dict[str, Path] = {}
        self._without_data: list[Element] = []

    def channel(self, element: Element) -> TemplateChannel:
        name, samples = element.get("Name"), element.all("Sample")
        if not samples:
            element.line.fail("<Channel> needs a <Sample>")
        data = self._data(element)
        nominals = [self._histogram((s, element), data, with_errors=_has_own_errors(s)) for s in samples]
        if data is None:
            data = Histogram(np.zeros(nominals[0].values.shape), axes=nominals[0].axes)
        with element.line.blamed():
            errors = [self._stat_errors((s, element), nominal) for s, nominal in zip(samples, nominals, strict=True)]
            pool = [(nominal.values, e) for nominal, e in zip(nominals, errors, strict=True) if e is not None]
            shared = [self._stat_factors(element, pool)] if pool else []
            built = [
                self._sample((sample, element), nominal, [] if error is None else shared)
                for sample, nominal, error in zip(samples, nominals, errors, strict=True)
            ]
            return TemplateChannel(self._prefix + name, data, built, mc_stat=False, data_errors="poisson")

    def with_missing_data(self, model: Model) -> Model:
        """The model with its expectation at the start values as data, where the XML gives none."""
        if not self._without_data:
            return model
        from hepprof.likelihood.likelihood import likelihood_of

        likelihood, expected = likelihood_of(model), dict[str, Any]()
        for evaluator, part in zip(
            likelihood.evaluators, likelihood.expected(likelihood.vector({})).parts, strict=True
        ):
            expected.update(evaluator.as_model_data(part))
        for element in self._without_data:
            if len(self._without_data) < len(model.channels):
                element.line.slip("this channel has no <Data>, but others have", "it gets its expected counts")
            element.line.note("the channel has no <Data>, so its data are the counts expected at the start values")
        names = [self._prefix + element.get("Name") for element in self._without_data]
        return model.with_data({name: expected[name] for name in names})

    def _data(self, channel: Element) -> Histogram | None:
        observed = [data for data in channel.all("Data") if not data.attributes.get("Name")]  # others are extra sets
        if len(observed) > 1 or (channel.all("Data") and not observed):
            channel.line.fail(f"<Channel> needs one <Data> without a Name, and has {len(observed)}")
        if observed and observed[0].attributes.get("HistoName", "unstated"):  # ROOT writes "" for no data
            return self._histogram((observed[0], channel))
        self._without_data.append(channel)
        return None

    def _sample(self, scope: _Scope, nominal: Histogram, shared: list[BinFactors]) -> Sample:
        element, lumi = scope[0], self._variables.lumi
        scale: Formula = lumi if self._as_root or element.flag("NormalizeByTheory") else Constant(lumi.value)
        if not element.flag("NormalizeByTheory", "True") and self._as_root and self._variables.lumi_floats():
            scope[-1].line.note('as in ROOT, Lumi varies every sample, also with NormalizeByTheory="False"')
        systematics: list[Modifier] = [*shared]
        seen: set[tuple[str, str]] = set()
        for child in (child for tag in _MODIFIERS for child in element.all(tag)):
            if (key := (child.tag, child.get("Name"))) in seen:
                cause = f"the sample has {child.tag} {child.get('Name')!r} twice"
                if child.tag != "NormFactor":
                    child.line.fail(cause)
                child.line.slip(cause, "it multiplies twice, as in ROOT")
            seen.add(key)
            with child.line.blamed():
                modifier = self._modifier((child, *scope), nominal)
            if isinstance(modifier, Formula):
                scale = scale * modifier
            else:
                systematics.append(modifier)
        clipped = self._as_root and _can_turn_negative(nominal, systematics)
        with element.line.blamed():
            return Sample(
                element.get("Name"),
                nominal,
                scale=scale,
                systematics=systematics,
                morphing=Morphing(floor=0.0 if clipped else None),
            )

    def _modifier(self, scope: _Scope, nominal: Histogram) -> Modifier | Formula:
        element = scope[0]
        match element.tag:
            case "NormFactor":
                return self._variables.norm_factor(element)
            case "OverallSys":
                return self._variables.overall(element)
            case "ShapeFactor":
                return self._shape_factor(scope, nominal)
            case "ShapeSys":
                return self._shape_sys(scope, nominal)
            case "HistoSys":
                high, low = (self._histogram(scope, nominal, side) for side in ("High", "Low"))
                return HistoSys(self._variables.nuisance(element.get("Name")), high, low)
        element.line.note(f"as in ROOT, the HistoFactor {element.get('Name')!r} has no effect")
        return Constant(1)

    def _shape_factor(self, scope: _Scope, nominal: Histogram) -> BinFactors:
        element, name = scope[0], scope[0].get("Name")
        starts = np.full(nominal.values.size, element.number("Val", 1.0))
        if element.attributes.get("HistoName"):
            starts = self._histogram(scope, nominal).values.ravel()
        bounds = (element.number("Low", FREE_BOUNDS[0]), element.number("High", np.inf))
        factors = [
            Parameter(f"{name}[{i}]", start, bounds=bounds, fixed=element.flag("Const"))
            for i, start in enumerate(np.clip(starts, *bounds).tolist())
        ]
        return BinFactors(name, self._variables.bin_factors(name, scope[-1].get("Name"), nominal.values.shape, factors))

    def _shape_sys(self, scope: _Scope, nominal: Histogram) -> BinFactors:
        element, name = scope[0], scope[0].get("Name")
        relative = non_negative(self._histogram(scope, nominal).values, f"the errors of ShapeSys {name!r}")
        poisson = _is_poisson(element, default=not self._as_root)
        # pyhf fixes the factor of a bin without a positive yield.
        yields = np.ones(relative.shape) if self._as_root else nominal.values
        factors = self._constrained(self._prefix + name, yields, relative * yields, poisson, None)
        shared = self._variables.bin_factors(name, scope[-1].get("Name"), relative.shape, factors)
        if any(ours.constraint != theirs.constraint for ours, theirs in zip(factors, shared, strict=True)):
            element.line.note(f"ShapeSys {name!r} is declared with other errors elsewhere; as in ROOT, the first count")
        return BinFactors(name, shared)

    def _stat_factors(self, channel: Element, pool: list[tuple[Floats, Floats]]) -> BinFactors:
        yields, errors = zip(*pool, strict=True)
        total, error = np.sum(yields, axis=0), np.hypot.reduce(errors, initial=0)
        threshold, poisson = (_ROOT_THRESHOLD if self._as_root else 0.0), self._as_root
        for config in channel.all("StatErrorConfig")[-1:]:
            threshold, poisson = config.number("RelErrorThreshold", threshold), _is_poisson(config, poisson)
        name = f"{self._prefix}staterror_{channel.get('Name')}"
        factors = self._constrained(name, total, error, poisson, MC_STAT_GROUP)
        small = (error < threshold * total).ravel()
        factors = [replace(p, fixed=True) if is_small else p for p, is_small in zip(factors, small, strict=True)]
        own = channel.get("Name")
        return BinFactors(name, self._variables.bin_factors(f"stat_{own}", own, total.shape, factors))

    def _constrained(
        self, name: str, yields: Floats, errors: Floats, poisson: bool, group: str | None
    ) -> list[Parameter]:
        factors = bin_factors(name, yields.ravel(), errors.ravel(), poisson=poisson, group=group)
        if not self._as_root:
            return list(factors)
        return [replace(p, bounds=(0.0, 1 + _ROOT_SIGMAS * p.constraint.width)) if p.constraint else p for p in factors]

    def _stat_errors(self, scope: _Scope, nominal: Histogram) -> Floats | None:
        """A histogram given for them holds relative errors."""
        if (element := _stat_error(scope[0])) is None:
            return None
        if element.attributes.get("HistoName"):
            return self._histogram((element, *scope), nominal).values * nominal.values
        return np.sqrt(abs(nominal.values) if nominal.variances is None else nominal.variances)

    def _histogram(
        self, scope: _Scope, like: Histogram | None = None, side: str = "", *, with_errors: bool = False
    ) -> Histogram:
        """As in ROOT, an element takes the file and path that it leaves out from those around it."""
        element, own = scope[0], scope[0].attributes
        files = [own.get(f"HistoFile{side}"), *(item.attributes.get("InputFile") for item in scope)]
        if (file := next(filter(None, files), None)) is None:
            element.line.fail(f"<{element.tag}> has no InputFile, and neither has its channel")
        folders = [own.get(f"HistoPath{side}"), *(item.attributes.get("HistoPath") for item in scope)]
        folder = next((given for given in folders if given is not None), "")
        default = scope[1].attributes.get("HistoName") if scope[1].tag == "Channel" else None
        name = own.get(f"HistoName{side}") or default or element.get(f"HistoName{side}")
        if file not in self._paths:
            self._paths[file] = located(file, self._folder)
        with element.line.blamed():
            key = f"{folder.strip('/')}/{name}".lstrip("/")
            histogram = self._files.histogram(self._paths[file], key, with_errors=with_errors)
        if like is not None and histogram.values.shape != like.values.shape:
            element.line.fail(f"{name!r} has {histogram.values.size} bins, but the channel has {like.values.size}")
        return histogram


def _stat_error(sample: Element) -> Element | None:
    """The sample's `<StatError>`, if it is active. Of several, the last counts."""
    return next((element for element in sample.all("StatError")[-1:] if element.flag("Activate")), None)


def _has_own_errors(sample: Element) -> bool:
    return (element := _stat_error(sample)) is not None and not element.attributes.get("HistoName")


def _is_poisson(element: Element, default: bool) -> bool:
    return element.choice("ConstraintType", _CONSTRAINTS, _CONSTRAINTS[default]).startswith("Pois")


def _can_turn_negative(nominal: Histogram, systematics: list[Modifier]) -> bool:
    """Whether the `HistoSys` can take a bin below 0 within their ranges. ROOT clips such a sample there."""
    lowest, is_morphed = nominal.values, False
    for item in systematics:
        if isinstance(item, HistoSys) and item.up is not None and item.down is not None and item.parameter is not None:
            is_morphed, reach = True, max(*map(abs, item.parameter.limits), VARIATION_BOUNDS[1])
            # The interpolation between the two sides overshoots by less than a fifth of their difference.
            fall = np.maximum(nominal.values - np.minimum(item.up.values, item.down.values), 0)
            lowest = lowest - np.maximum(reach * fall, abs(item.up.values - item.down.values) / 5)
    return is_morphed and bool((lowest < 0).any())
