"""Cards to one model."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from hepprof.errors import InputError, ModelError
from hepprof.files import PathLike
from hepprof.formula.nodes import Constant, Formula, substitute
from hepprof.garbage import collection_paused
from hepprof.io.datacard.card import Card, Column, Effect, Entry
from hepprof.io.datacard.mc_stat import add_mc_stat
from hepprof.io.datacard.parameters import Parameters
from hepprof.io.datacard.parser import parse_cards
from hepprof.io.datacard.processes import Process, ProcessBuilder
from hepprof.io.datacard.shapes import DATA, CardShapes, Reference, ShapeFiles
from hepprof.io.datacard.signals import Strengths
from hepprof.io.lines import collected_notices, is_strict
from hepprof.io.root.files import RootFiles
from hepprof.io.rooworkspace.options import WorkspaceOptions
from hepprof.model.checks import finite
from hepprof.model.histograms import Histogram, float_array
from hepprof.model.model import Model
from hepprof.model.parts import Part, Penalty
from hepprof.model.templates.channel import TemplateChannel
from hepprof.model.templates.samples import Sample


def read_datacards(
    inputs: Sequence[tuple[str, PathLike]],
    mass: float | None,
    basedir: PathLike | None,
    signals: Mapping[str, str] | None,
    *,
    strict: bool = True,
    keywords: Mapping[str, str] | None = None,
    workspaces: WorkspaceOptions | None = None,
) -> Model:
    """The model of one or more cards, each given with a prefix for its channels."""
    prefixes, paths = zip(*inputs, strict=True)
    with collection_paused(), collected_notices(strict), RootFiles(as_root=True) as root_files:
        cards = parse_cards(paths)
        channels = [name for card in cards for name in card.observed]
        if not any(prefixes) and len(set(channels)) < len(channels):
            prefixes = tuple(f"ch{index}_" for index in range(1, len(cards) + 1))
        folders = [Path(path).parent if basedir is None else Path(basedir) for path in paths]
        try:
            mass = None if mass is None else finite(mass, "the mass")
            pairs = list(zip(prefixes, cards, strict=True))
            strengths = Strengths(
                signals,
                [_renamed(prefix, c) for prefix, card in pairs for c in sorted(card.signals)],
                [_renamed(prefix, c) for prefix, card in pairs for c in card.rates if c not in card.signals],
            )
            parameters = Parameters(cards, strengths.names, mass)
            files = ShapeFiles(root_files, parameters.adopt, mass, {} if keywords is None else keywords, workspaces)
            shapes = [CardShapes(files, *item) for item in zip(cards, folders, prefixes, strict=True)]
            model = _model(shapes, parameters, strengths)
            model = files.workspaces.finished(model) if files.uses_workspaces else model
            return parameters.labelled(_with_pois(model, strengths.names))
        except ModelError as error:
            raise InputError(f"{', '.join(map(str, paths))}: {error}") from None


def _model(cards: Sequence[CardShapes], parameters: Parameters, strengths: Strengths) -> Model:
    for index, line, name, (file, workspace) in parameters.imports:
        with line.blamed():
            path = cards[index].path(file)
            parameters.formulas[name] = cards[index].files.workspaces.function(path, f"{workspace}:{name}")
    builders = [_builders(shapes, parameters) for shapes in cards]
    parameters.resolve()
    parts: list[Part] = []
    for shapes, by_channel in zip(cards, builders, strict=True):
        scales = _scales(shapes.card, shapes.prefix, parameters, strengths)
        with shapes.card.rate_line.blamed():
            for channel, members in by_channel.items():
                parts += _channel(shapes, channel, members, scales)
    model = Model(parts)
    used = set(model.parameters)
    terms = list(parameters.terms(used))
    used.update(*(term.parameter_names() for term in terms))
    # A term of zero keeps each `param` that no yield uses: it may belong to a model that is joined later.
    if unused := [
        parameters.free[p.name] for shapes in cards for _, p in shapes.card.constrained if p.name not in used
    ]:
        terms.append(Penalty(f"{parts[0].name}_param_lines", sum(p - p for p in unused)))
    return Model([*parts, *terms]) if terms else model


def _with_pois(model: Model, names: Sequence[str]) -> Model:
    pois = [name for name in names if name in model.parameters]
    if len(pois) > 1:
        return Model(model.parts, pois, parameters=list(model.parameters.values()))
    return model.with_poi(pois[0]) if pois else model


def _renamed(prefix: str, column: Column) -> Column:
    return Column(prefix + column.channel, column.process)


def _builders(shapes: CardShapes, parameters: Parameters) -> dict[str, list[ProcessBuilder]]:
    effects: dict[Column, list[tuple[Effect, Entry]]] = defaultdict(list)
    for effect in shapes.card.effects:
        for column, entry in effect.entries.items():
            effects[column].append((effect, entry))
    builders: dict[str, list[ProcessBuilder]] = {channel: [] for channel in shapes.card.observed}
    for column in shapes.card.rates:
        builders[column.channel].append(ProcessBuilder(shapes, column, effects[column], parameters))
    return builders


def _scales(card: Card, prefix: str, parameters: Parameters, strengths: Strengths) -> dict[Column, Formula]:
    scales = {
        column: substitute(strengths.by_column.get(_renamed(prefix, column), Constant(1)), parameters.formulas)
        for column in card.rates
    }
    applied: set[tuple[str, Column]] = set()
    for line, name, _, columns in card.definitions:
        for column in columns or ():
            if (name, column) in applied:
                line.slip(f"the rateParam {name!r} already multiplies {column}", "it multiplies twice")
            applied.add((name, column))
            scales[column] = scales[column] * parameters.formulas[name]
    return scales


def _channel(
    shapes: CardShapes, channel: str, builders: Sequence[ProcessBuilder], scales: Mapping[Column, Formula]
) -> Iterator[Part]:
    card, name, data = shapes.card, shapes.prefix + channel, _data(shapes, channel)
    has_densities = any(builder.is_density for builder in builders)
    sizes = {b.column: 1 if b.histogram is None else b.histogram.values.size for b in builders if not b.is_absent}
    if isinstance(data, Histogram) and not has_densities:
        data = _fitting_data(card, data, sizes)
        sizes = dict.fromkeys(sizes, data.values.size)
    built = [builder.build(scales[builder.column], sizes.get(builder.column, 0)) for builder in builders]
    if not (processes := [process for process in built if process is not None]):
        card.rate_line.fail(f"every rate of channel {channel!r} is 0")
    rule = card.mc_stat.get(channel)
    if isinstance(data, Histogram) and all(process.density is None for process in processes):
        shared = False if rule is None else add_mc_stat(name, processes, rule)
        # Only the data keep their axis, for plots: bin edges play no role among templates.
        yield TemplateChannel(
            name, data, [_sample(process) for process in processes], mc_stat=shared, data_errors="poisson"
        )
        return
    if rule is not None:
        card.rate_line.fail(f"autoMCStats needs histograms, but channel {channel!r} has a pdf or unbinned data")
    place = shapes.nominal(Column(channel, DATA))
    observed = place[0] if place is not None and place[0].is_in_workspace else data
    yield from shapes.files.workspaces.channel(name, observed, list(map(_beside_densities, processes)))


def _sample(process: Process) -> Sample:
    return Sample(
        process.name,
        process.nominal,
        scale=process.scale,
        systematics=process.systematics(),
        variances=process.variances,
        morphing=process.morphing,
    )


def _beside_densities(process: Process) -> Sample | tuple[str, Reference, Formula]:
    if process.density is not None:
        return process.name, process.density, float(process.nominal[0]) * process.whole_scale()
    if process.shapes.names or process.per_bin:
        return _sample(process)
    shape = process.nominal.shape if process.axes is None else [len(axis.edges) - 1 for axis in process.axes]
    histogram = Histogram(float_array(process.nominal.reshape(shape), process.name), axes=process.axes)
    return Sample(process.name, histogram, scale=process.whole_scale())


def _data(shapes: CardShapes, channel: str) -> Histogram | Reference:
    """The counts, or the place of events that are not binned."""
    found, stated, line = (
        shapes.nominal(Column(channel, DATA)),
        shapes.card.observed[channel],
        shapes.card.observation_line,
    )
    if found is None:
        if stated < 0:
            line.fail(f"the counting channel {channel!r} needs an observation of 0 or more")
        return Histogram(float_array([stated], "the observation"))
    place, histogram = found
    total = shapes.files.workspaces.total(*place) if histogram is None else histogram.values.sum()
    if stated >= 0 and abs(total - stated) > (0.005 * stated if stated else 0.01):
        cause = f"the observation of channel {channel!r} is {stated:g}, but its data sum to {total:g}"
        unnumbered = f"the observation of channel {channel!r} is not the sum of its data"  # the model may be blind
        line.slip(cause if is_strict() else unnumbered, "the data count")
    return place if histogram is None else replace(histogram, variances=None)


def _fitting_data(card: Card, data: Histogram, sizes: Mapping[Column, int]) -> Histogram:
    """The data in one dimension, with as many bins as any of their channel's histograms."""
    for column, size in sizes.items():
        if size != data.values.size:
            cause = f"{column} has {size} bins, but the data have {data.values.size}"
            card.rate_line.slip(cause, "the missing bins are empty")
    missing = max(sizes.values(), default=0) - data.values.size
    if data.values.ndim == 1 and missing <= 0:
        return data
    return Histogram(float_array(np.pad(data.values.ravel(), (0, max(missing, 0))), "the data"))
