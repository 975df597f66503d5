"""What a datacard takes from workspaces: functions, histograms, and channels with pdfs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from hepprof.errors import InputError, unknown_name
from hepprof.files import PathLike
from hepprof.formula.interpolation import norm_factor
from hepprof.formula.nodes import Formula
from hepprof.io.root.files import RootFiles
from hepprof.io.rooworkspace.assembly import variables_for
from hepprof.io.rooworkspace.channels import Fitted, shape_channel, template_channel
from hepprof.io.rooworkspace.classes import steps
from hepprof.io.rooworkspace.classes.composites import Process, Processes, padded
from hepprof.io.rooworkspace.constraints import Measurements, constraints_in
from hepprof.io.rooworkspace.decoding import WorkspaceFile, blaming
from hepprof.io.rooworkspace.graph import VARIABLE, Binning, Data, Node, histogram_data, reached
from hepprof.io.rooworkspace.options import WorkspaceOptions
from hepprof.io.rooworkspace.scope import Scope, observable
from hepprof.io.rooworkspace.templates import NeedsShapes, Templates, edges_of, merged_edges
from hepprof.model import shapes
from hepprof.model.histograms import Axis, Histogram, float_array
from hepprof.model.model import Model
from hepprof.model.observables import Observable
from hepprof.model.parameters import Parameter
from hepprof.model.parts import Part
from hepprof.model.templates.modifiers import HistoSys, NormSys
from hepprof.model.templates.samples import Sample

Address = tuple[PathLike, str]  # a file, and WORKSPACE:OBJECT


class CardWorkspaces:
    """The workspaces of a set of cards, in which variables of one name are the same.

    `lookup` gets each variable as its workspace has it, and returns what the card makes of it.
    """

    def __init__(
        self,
        files: RootFiles,
        lookup: Callable[[Parameter], Formula],
        mass: float | None,
        options: WorkspaceOptions | None = None,
    ) -> None:
        self._files, self._options = files, replace(options or WorkspaceOptions(), mass=mass)
        self._variables = variables_for(self._options)
        self._variables.lookup = lookup
        self._open: dict[Path, WorkspaceFile] = {}
        self._constraints: dict[str, Node] = {}

    def _find(self, path: PathLike, address: str) -> Data | Node | None:
        name, _, inside = address.partition(":")
        if Path(path) not in self._open:
            self._open[Path(path)] = WorkspaceFile(self._files, path)
        workspace = self._open[Path(path)].workspace(name)
        return workspace.data[inside] if inside in workspace.data else workspace.nodes.get(inside)

    @contextmanager
    def _object(self, path: PathLike, address: str) -> Iterator[Data | Node]:
        with blaming(path):
            if (found := self._find(path, address)) is None:
                workspace = self._open[Path(path)].workspace(address.partition(":")[0])
                raise InputError(unknown_name("object", address.partition(":")[2], [*workspace.data, *workspace.nodes]))
            yield found

    def class_name(self, path: PathLike, address: str) -> str | None:
        """The class of an object, or None if the workspace has none of that name."""
        with blaming(path):
            found = self._find(path, address)
        if isinstance(found, Data):
            return "RooDataHist" if found.is_binned else "RooDataSet"
        return None if found is None else found.kind

    def function(self, path: PathLike, address: str, rename: str | None = None) -> Formula:
        """A variable, under the name `rename` if that is given, or a function of variables."""
        with self._object(path, address) as node:
            if isinstance(node, Data):
                raise InputError(f"{address} is a dataset, not a variable or function")
            if node.kind == VARIABLE:
                return self._variables.formula(node, rename)
            return Scope(self._variables, {}).value(node)

    def total(self, path: PathLike, address: str) -> float:
        """The sum of a dataset's weights."""
        with self._object(path, address) as data:
            return _as_data(data, address).total

    def histogram(self, path: PathLike, address: str) -> Histogram | None:
        """A RooDataHist, or that of a RooHistPdf which is flat within its bins; None for anything else."""
        with self._object(path, address) as found:
            if isinstance(found, Node):
                axes = steps.axes_of(found) if found.kind == "RooHistPdf" else None
                if not axes or any(x.kind != VARIABLE for x, _ in axes):
                    return None
                data, names = found["_dataHist"], [x.name for x, _ in axes]
            else:
                data, names = found, list(found.columns)
            if not data.is_binned or len(data.binnings) != len(names):
                return None
            own = tuple(Axis(binning.edges, name) for name, binning in zip(names, data.binnings.values(), strict=True))
            form = [len(axis.edges) - 1 for axis in own]
            values = float_array(data.weights, address).reshape(form)
            return Histogram(values, abs(values if data.variances is None else data.variances.reshape(form)), own)

    def channel(
        self, name: str, data: Address | Histogram, processes: Sequence[Sample | tuple[str, Address, Formula]]
    ) -> Sequence[Part]:
        """A channel of templates and of (name, pdf, yield), with at least one pdf."""
        samples = [process for process in processes if isinstance(process, Sample)]
        pdfs: list[tuple[str, PathLike, Node, Formula]] = []
        for process, (path, address), events in (p for p in processes if not isinstance(p, Sample)):
            with self._object(path, address) as pdf:
                if not (isinstance(pdf, Node) and pdf.is_pdf):
                    raise InputError(f"{address}, the shape of {process!r}, is neither a pdf nor a RooDataHist")
                pdfs.append((process, path, pdf, events))
        rows = self._rows(data)
        with blaming(pdfs[0][1]):
            variables = {node.name: node for node in reached(pdf for _, _, pdf, _ in pdfs) if node.kind == VARIABLE}
            # As in Combine, the data's own variables set the ranges.
            own = {key: observable(variables[key], rows.binnings.get(key)) for key in rows.columns if key in variables}
        scope = Scope(self._variables, own)
        for process, path, pdf, _ in pdfs:
            with blaming(path):
                if not scope.varies(pdf):
                    raise InputError(f"{pdf}, the shape of {process!r}, depends on none of {list(rows.columns)}")
                self._constraints |= {node.name: node for node in constraints_in(scope, pdf)}
        with suppress(NeedsShapes), blaming(pdfs[0][1]):
            return [self._of_templates(name, scope, rows, pdfs, samples)]
        terms = {sample.name: _as_process(sample, list(own.values())) for sample in samples}
        for process, path, pdf, events in pdfs:
            with blaming(path):
                terms[process] = Process(process, padded(scope.shape(pdf), list(own.values())), events)
        ordered = [terms[p.name if isinstance(p, Sample) else p[0]] for p in processes]
        fitted = Fitted(integrate_bins=bool(self._options.integrate_bins))
        with blaming(pdfs[0][1] if isinstance(data, Histogram) else data[0]):
            return [shape_channel(name, Processes(ordered, True), rows, fitted)]

    def _rows(self, data: Address | Histogram) -> Data:
        if isinstance(data, Histogram):
            binnings = {axis.label: Binning(axis.edges[0], axis.edges[-1], axis.edges) for axis in data.axes or ()}
            return histogram_data("data_obs", binnings, data.values.ravel(), None)
        with self._object(*data) as found:
            return _as_data(found, data[1])

    @staticmethod
    def _of_templates(
        name: str, scope: Scope, rows: Data, pdfs: Sequence[tuple[str, PathLike, Node, Formula]], samples: list[Sample]
    ) -> Part:
        found = [edges_of(scope, pdf) for _, _, pdf, _ in pdfs]
        if any(own is None or len(own) != len(scope.observables) for own in found):
            raise NeedsShapes
        edges = {}
        for axis, x in enumerate(scope.observables_of(pdfs[0][2])):
            of_samples = [sample.histogram.axes[axis].edges for sample in samples if sample.histogram.axes]
            edges[x.name] = merged_edges([*(own[x.name] for own in found if own), *of_samples], x)
        if any(sample.histogram.values.shape != tuple(len(e) - 1 for e in edges.values()) for sample in samples):
            raise NeedsShapes
        templates = Templates(scope, edges)
        terms = [term for own, _, pdf, events in pdfs for term in templates.process(own, pdf, templates.scaled(events))]
        return template_channel(name, scope, templates, terms, rows, Fitted(), samples)

    def finished(self, model: Model) -> Model:
        """The model with its envelopes' stored choices and penalties, and with any constraints inside its pdfs."""
        measurements = Measurements(self._variables, self._constraints.values(), ())
        changed = {name: p for name, p in measurements.constrained.items() if name in model.parameters}
        if twice := [name for name in changed if model.parameters[name].constraint is not None]:
            raise InputError(f"{twice[0]!r} is constrained both by the card and inside a pdf")
        for name, choice in self._variables.choices.items():
            changed[name] = replace(choice, fixed=choice.fixed or model.parameters[name].fixed)
        if not (changed or measurements.parts):
            return model
        parameters = list({**model.parameters, **changed}.values())
        return Model([*model.parts, *measurements.parts], model.pois or None, parameters=parameters).mask(*model.masked)


def _as_data(found: Data | Node, address: str) -> Data:
    if not isinstance(found, Data):
        raise InputError(f"{address} is a {found.kind}, not a dataset")
    return found


def _as_process(sample: Sample, observables: Sequence[Observable]) -> Process:
    """A template beside a pdf that is not binned."""
    events, axes, nominal = sample.scale * float(sample.nominal.sum()), sample.histogram.axes, sample.nominal
    variations = []
    for modifier in sample.systematics:
        if isinstance(modifier, NormSys) and modifier.parameter is not None:
            events = events * norm_factor(modifier.parameter, modifier.up, modifier.down, modifier.interpolation)
        elif isinstance(modifier, HistoSys) and modifier.parameter is not None and modifier.up and modifier.down:
            variations.append((modifier.parameter, modifier.up.values, modifier.down.values, modifier.width))
        else:
            raise InputError(f"{sample.name!r} cannot have autoMCStats in a channel with pdfs")
    if axes is None and nominal.size == 1:
        return Process(sample.name, padded(None, observables), events)
    if axes is None or len(axes) != len(observables):
        raise InputError(f"the histogram of {sample.name!r} must be one of {[x.name for x in observables]}")
    named = {x.name: x for x in observables}
    placed = [(named.get(axis.label, x), axis.edges) for axis, x in zip(axes, observables, strict=True)]
    if len(axes) == 1 and not variations:
        return Process(sample.name, shapes.Histogram(observables[0], nominal.clip(0), axes[0].edges), events)
    size = steps.volumes(placed) * nominal.sum()
    densities = [(x, up.ravel() / size, down.ravel() / size, width) for x, up, down, width in variations]
    value = steps.morphing(placed, nominal / size, densities, sample.morphing.logarithmic)
    return Process(sample.name, shapes.Formula(list(observables), value), events)
