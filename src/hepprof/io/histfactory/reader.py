"""HistFactory XML with its ROOT files. Parameters get pyhf's names, and pyhf's defaults where the XML is silent."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import unknown_name
from hepprof.files import PathLike
from hepprof.formula.nodes import Constant, Formula
from hepprof.io.histfactory.elements import Element, read_elements
from hepprof.io.pyhf.parameters import VARIATION_BOUNDS, bin_factors
from hepprof.io.root.files import RootFiles
from hepprof.io.root.formulas import root_formula
from hepprof.model.constraints import Gaussian
from hepprof.model.model import Model
from hepprof.model.parameters import Nuisance, Parameter
from hepprof.model.templates.bin_parameters import MC_STAT_GROUP
from hepprof.model.templates.channel import TemplateChannel
from hepprof.model.templates.histograms import Histogram, non_negative
from hepprof.model.templates.modifiers import BinFactors, HistoSys, Modifier, NormSys, ShapeFactor
from hepprof.model.templates.samples import Sample

_SOURCE = "InputFile HistoPath HistoName"
_GRAMMAR = {
    "Combination": ("OutputFilePrefix Mode", "Function Input Measurement"),
    "Function": ("Name Expression Dependents", ""),
    "Input": ("", ""),
    "Measurement": ("Name Lumi LumiRelErr BinLow BinHigh Mode ExportOnly", "POI ParamSetting ConstraintTerm Asimov"),
    "POI": ("", ""),
    "ParamSetting": ("Val Const", ""),
    "ConstraintTerm": ("Type RelativeUncertainty", ""),
    "Asimov": ("Name FixParams", ""),  # asks ROOT for a further dataset, and leaves the model alone
    "Channel": (f"Name {_SOURCE}", "Data StatErrorConfig Sample"),
    "Data": (f"Name {_SOURCE}", ""),
    "StatErrorConfig": ("RelErrorThreshold ConstraintType", ""),
    "Sample": (f"Name NormalizeByTheory {_SOURCE}", "StatError HistoSys OverallSys ShapeSys NormFactor ShapeFactor"),
    "StatError": (f"Activate HistoFile {_SOURCE}", ""),
    "HistoSys": ("Name InputFile HistoFileHigh HistoPathHigh HistoNameHigh HistoFileLow HistoPathLow HistoNameLow", ""),
    "OverallSys": ("Name High Low", ""),
    "ShapeSys": (f"Name ConstraintType HistoFile {_SOURCE}", ""),
    "NormFactor": ("Name Val High Low Const", ""),
    "ShapeFactor": ("Name", ""),
}
_DEPENDENT = re.compile(r"(\w+)(?:\[([^\[\]]*)\])?(?:,|$)")
_LUMI_SIGMAS = 5
_Scope = tuple[Element, ...]  # an element and those around it, innermost first


def read_xml(path: PathLike, basedir: PathLike | None, measurement: str | None, prefix: str) -> Model:
    """The model of a top-level XML file. `prefix` goes before the names of channels and their bins' constraints."""
    top = read_elements(path, "Combination")
    top.check(_GRAMMAR)
    if not (inputs := top.all("Input")) or not (measurements := top.all("Measurement")):
        top.line.fail("<Combination> needs at least one <Input> and one <Measurement>")
    names = [element.get("Name") for element in measurements]
    if measurement is not None and measurement not in names:
        top.line.fail(unknown_name("measurement", measurement, names))
    chosen = measurements[0 if measurement is None else names.index(measurement)]
    folder = _folder(Path(path), inputs[0]) if basedir is None else Path(basedir)
    with RootFiles() as files, top.line.blamed():
        reader = _Reader(files, folder, prefix, chosen)
        for function in top.all("Function"):
            reader.add_function(function)
        return _configured(Model([reader.channel(element) for element in inputs]), chosen, prefix)


def _folder(path: Path, first_input: Element) -> Path:
    """Paths start where `hist2workspace` was run, which is usually the file's folder or one above it."""
    for folder in path.absolute().parents:
        with suppress(OSError):
            if (folder / first_input.text).is_file():
                return folder
    first_input.line.fail(f"no file {first_input.text!r} in this folder or above; give basedir, where its path starts")


class _Reader:
    def __init__(self, files: RootFiles, folder: Path, prefix: str, measurement: Element) -> None:
        self.files, self.folder, self.prefix = files, folder, prefix
        self.factors: dict[str, Formula] = {}  # functions and their arguments, which a NormFactor may name
        self.shape_names: set[str] = set()
        value, relative = measurement.number("Lumi"), measurement.number("LumiRelErr")
        if value <= 0 or relative < 0:
            measurement.line.fail("Lumi must be positive, and LumiRelErr cannot be negative")
        self.lumi = Parameter("lumi", value, fixed=True)
        if sigma := value * relative:
            bounds = (max(value - _LUMI_SIGMAS * sigma, 0.0), value + _LUMI_SIGMAS * sigma)
            self.lumi = Parameter("lumi", value, bounds=bounds, constraint=Gaussian(value, sigma))

    def add_function(self, element: Element) -> None:
        dependents, arguments, position = "".join(element.get("Dependents").split()), [], 0
        with element.line.blamed():
            while position < len(dependents):
                if (match := _DEPENDENT.match(dependents, position)) is None:
                    element.line.fail("Dependents must read 'a[VALUE,LOW,HIGH],b[VALUE],...'")
                position, (name, numbers) = match.end(), match.groups()
                if name not in self.factors:
                    self.factors[name] = _dependent(element, name, numbers)
                arguments.append((name, self.factors[name]))
            self.factors[element.get("Name")] = root_formula(element.get("Expression"), arguments)

    def channel(self, reference: Element) -> TemplateChannel:
        with reference.line.blamed():
            element = read_elements(self.folder / reference.text, "Channel")
        element.check(_GRAMMAR)
        # Named ones are extra datasets, beside the observed one.
        observed = [data for data in element.all("Data") if not data.attributes.get("Name")]
        if len(observed) != 1:
            element.line.fail(f"<Channel> needs one <Data> without a Name, and has {len(observed)}")
        name, data = element.get("Name"), self._histogram((observed[0], element))
        nominals = [(sample, self._histogram((sample, element), data)) for sample in element.all("Sample")]
        with element.line.blamed():
            errors = [self._stat_errors((sample, element), nominal) for sample, nominal in nominals]
            pool = [(item.values, e) for (_, item), e in zip(nominals, errors, strict=True) if e is not None]
            shared = [_stat_factors(f"{self.prefix}staterror_{name}", element, pool)] if pool else []
            samples = [
                self._sample((sample, element), nominal, [] if error is None else shared)
                for (sample, nominal), error in zip(nominals, errors, strict=True)
            ]
            return TemplateChannel(self.prefix + name, data, samples, mc_stat=False)

    def _sample(self, scope: _Scope, nominal: Histogram, shared: list[BinFactors]) -> Sample:
        element = scope[0]
        scale: Formula = self.lumi if element.flag("NormalizeByTheory") else Constant(self.lumi.value)
        systematics: list[Modifier] = [*shared]
        factors: set[str] = set()
        for child in element.children:
            with child.line.blamed():
                if child.tag == "NormFactor":
                    if child.get("Name") in factors:
                        child.line.fail(f"the sample has NormFactor {child.get('Name')!r} twice")
                    factors.add(child.get("Name"))
                    scale = scale * self._norm_factor(child)
                elif child.tag != "StatError":
                    systematics.append(self._systematic((child, *scope), nominal))
        with element.line.blamed():
            return Sample(element.get("Name"), nominal, scale=scale, systematics=systematics)

    def _norm_factor(self, element: Element) -> Formula:
        if (name := element.get("Name")) in self.factors:
            return self.factors[name]
        bounds = (element.number("Low"), element.number("High"))
        return Parameter(name, element.number("Val"), bounds=bounds, fixed=element.flag("Const"))

    def _systematic(self, scope: _Scope, nominal: Histogram) -> Modifier:
        element, name = scope[0], scope[0].get("Name")
        if element.tag == "ShapeFactor":
            return ShapeFactor(name)
        if element.tag == "ShapeSys":
            if name in self.shape_names:
                element.line.fail(f"ShapeSys {name!r} is on two samples; each needs a name of its own")
            self.shape_names.add(name)
            relative = non_negative(self._histogram(scope, nominal).values, f"the errors of ShapeSys {name!r}").ravel()
            poisson = element.choice("ConstraintType", ("Poisson", "Gaussian"), "Poisson") == "Poisson"
            yields = nominal.values.ravel()
            return BinFactors(name, bin_factors(self.prefix + name, yields, relative * yields, poisson=poisson))
        parameter = Nuisance(name, bounds=VARIATION_BOUNDS)
        if element.tag == "OverallSys":
            return NormSys(parameter, element.number("High"), element.number("Low"))
        return HistoSys(parameter, self._histogram(scope, nominal, "High"), self._histogram(scope, nominal, "Low"))

    def _stat_errors(self, scope: _Scope, nominal: Histogram) -> Floats | None:
        """A histogram given for them holds relative errors."""
        active = [element for element in scope[0].all("StatError") if element.flag("Activate")]
        if not active:
            return None
        if active[-1].attributes.get("HistoName"):
            return self._histogram((active[-1], *scope), nominal).values * nominal.values
        return np.sqrt(abs(nominal.values) if nominal.variances is None else nominal.variances)

    def _histogram(self, scope: _Scope, like: Histogram | None = None, side: str = "") -> Histogram:
        """As in ROOT, an element takes the file and path that it leaves out from those around it."""
        element, own = scope[0], scope[0].attributes
        files = [own.get(f"HistoFile{side}"), *(item.attributes.get("InputFile") for item in scope)]
        if (file := next(filter(None, files), None)) is None:
            element.line.fail(f"<{element.tag}> has no InputFile, and neither has its channel")
        folders = [own.get(f"HistoPath{side}"), *(item.attributes.get("HistoPath") for item in scope)]
        folder = next((given for given in folders if given is not None), "")
        default = scope[1].attributes.get("HistoName") if scope[1].tag == "Channel" else None
        name = own.get(f"HistoName{side}") or default or element.get(f"HistoName{side}")
        with element.line.blamed():
            histogram = self.files.histogram(self.folder / file, f"{folder.strip('/')}/{name}".lstrip("/"))
        if like is not None and histogram.values.shape != like.values.shape:
            element.line.fail(f"{name!r} has {histogram.values.size} bins, but the channel has {like.values.size}")
        return histogram


def _dependent(element: Element, name: str, numbers: str | None) -> Parameter:
    values = [element.line.number(word, f"a setting of {name!r}") for word in (numbers or "").split(",")]
    if len(values) not in (1, 3):
        element.line.fail(f"{name!r} needs [VALUE,LOW,HIGH], or [VALUE] for a constant")
    if len(values) == 1:
        return Parameter(name, values[0], fixed=True)
    return Parameter(name, values[0], bounds=(values[1], values[2]))


def _stat_factors(name: str, channel: Element, pool: list[tuple[Floats, Floats]]) -> BinFactors:
    yields, errors = zip(*pool, strict=True)
    total, error = np.sum(yields, axis=0).ravel(), np.hypot.reduce(errors, initial=0).ravel()
    threshold, poisson = 0.0, False
    for config in channel.all("StatErrorConfig"):
        threshold = config.number("RelErrorThreshold") if "RelErrorThreshold" in config.attributes else 0.0
        poisson = config.choice("ConstraintType", ("Gaussian", "Poisson"), "Gaussian") == "Poisson"
    factors = bin_factors(name, total, error, poisson=poisson, group=MC_STAT_GROUP)
    small = error < threshold * total
    return BinFactors(name, [replace(p, fixed=True) if small[i] else p for i, p in enumerate(factors)])


def _configured(model: Model, measurement: Element, prefix: str) -> Model:
    """One measurement serves many sets of channels, so it may list parameters that this model lacks."""
    for element in measurement.children:
        changes: dict[str, Any] = {}
        if element.tag == "ParamSetting":
            changes |= {"fixed": element.flag("Const")} if "Const" in element.attributes else {}
            changes |= {"value": element.number("Val")} if "Val" in element.attributes else {}
        elif element.tag == "ConstraintTerm":
            kind = element.choice("Type", ("Gaussian", "Uniform", "NoConstraint"), "")
            changes |= {} if kind == "Gaussian" else {"constraint": None}
        names = [_our_name(word, model, prefix) for word in element.text.split()]
        with element.line.blamed():
            model = model.with_parameters({name: changes for name in names if name in model.parameters})
    named = [(element, word) for element in measurement.all("POI") for word in element.text.split()]
    if not named:
        return model
    with named[0][0].line.blamed():
        return model.with_poi(_our_name(named[0][1], model, prefix))


def _our_name(root_name: str, model: Model, prefix: str) -> str:
    """ROOT's `Lumi`, `alpha_x` and `gamma_x_bin_3` are `lumi`, `x` and `x[3]`."""
    if root_name in model.parameters:
        return root_name
    if match := re.fullmatch(r"gamma_(.+)_bin_([0-9]+)", root_name):
        stem, index = match.groups()
        stems = (prefix + stem, stem, prefix + re.sub("^stat_", "staterror_", stem))
        return next((name for item in stems if (name := f"{item}[{index}]") in model.parameters), root_name)
    return "lumi" if root_name == "Lumi" else root_name.removeprefix("alpha_")
