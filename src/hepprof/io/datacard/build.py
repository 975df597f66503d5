"""Cards to one model."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from hepprof.errors import InputError, ModelError
from hepprof.files import PathLike
from hepprof.formula.nodes import Constant, Formula
from hepprof.io.datacard.card import Card, Column, Effect
from hepprof.io.datacard.histograms import DATA, CardHistograms
from hepprof.io.datacard.mc_stat import add_mc_stat
from hepprof.io.datacard.parameters import Parameters, Strengths
from hepprof.io.datacard.parser import parse_card
from hepprof.io.datacard.processes import Process, ProcessBuilder
from hepprof.io.root.files import RootFiles
from hepprof.model.checks import finite
from hepprof.model.model import Model
from hepprof.model.parts import Part, Term
from hepprof.model.templates.channel import TemplateChannel
from hepprof.model.templates.histograms import Histogram, float_array
from hepprof.model.templates.samples import Sample


def read_datacards(
    inputs: Sequence[tuple[str, PathLike]],
    mass: float | None,
    basedir: PathLike | None,
    signals: Mapping[str, str] | None,
    *,
    strict: bool = True,
    keywords: Mapping[str, str] | None = None,
) -> Model:
    """The model of one or more cards, each given with a prefix for its channels."""
    cards = [parse_card(path) for _, path in inputs]
    prefixes = [prefix for prefix, _ in inputs]
    channels = [name for card in cards for name in card.observed]
    if not any(prefixes) and len(set(channels)) < len(channels):
        prefixes = [f"ch{index}_" for index in range(1, len(cards) + 1)]
    try:
        mass = None if mass is None else finite(mass, "the mass")
        pairs = list(zip(prefixes, cards, strict=True))
        strengths = Strengths(signals, [_renamed(prefix, c) for prefix, card in pairs for c in sorted(card.signals)])
        parameters, parts = Parameters(cards, strengths, mass), list[Part]()
        with RootFiles() as files:
            for (prefix, card), (_, path) in zip(pairs, inputs, strict=True):
                folder = Path(path).parent if basedir is None else Path(basedir)
                parts += _channels(card, prefix, CardHistograms(card, files, folder, mass), parameters)
        model = Model([*parts, *_unused_constraints(cards, parts, parameters)])
    except ModelError as error:
        raise InputError(f"{', '.join(str(path) for _, path in inputs)}: {error}") from None
    in_use = [name for name in strengths.names if name in model.parameters]
    return model.with_poi(in_use[0]) if in_use else model


def _renamed(prefix: str, column: Column) -> Column:
    return Column(prefix + column.channel, column.process)


def _channels(card: Card, prefix: str, histograms: CardHistograms, parameters: Parameters) -> Iterator[TemplateChannel]:
    effects: dict[Column, list[Effect]] = defaultdict(list)
    for effect in card.effects:
        for column in effect.entries:
            effects[column].append(effect)
    scales = _scales(card, prefix, parameters)
    processes: dict[str, list[Process]] = {channel: [] for channel in card.observed}
    with card.rate_line.blamed():
        for column in card.rates:
            process = ProcessBuilder(card, column, effects[column], histograms, parameters).build(scales[column])
            if process is not None:
                processes[column.channel].append(process)
        for channel, members in processes.items():
            yield _channel(card, channel, prefix + channel, _data(card, channel, histograms), members)


def _scales(card: Card, prefix: str, parameters: Parameters) -> dict[Column, Formula]:
    scales = {column: parameters.strengths.get(_renamed(prefix, column), Constant(1)) for column in card.rates}
    applied: set[tuple[str, Column]] = set()
    for line, name, _, columns in card.definitions:
        for column in columns:
            if (name, column) in applied:
                line.fail(f"the rateParam {name!r} already multiplies {column}")
            applied.add((name, column))
            scales[column] = scales[column] * parameters.formulas[name]
    return scales


def _data(card: Card, channel: str, histograms: CardHistograms) -> Histogram:
    histogram, stated, line = histograms.nominal(Column(channel, DATA)), card.observed[channel], card.observation_line
    if histogram is None:
        if stated < 0:
            line.fail(f"the counting channel {channel!r} needs an observation of 0 or more")
        return Histogram(float_array([stated], "the observation"))
    total = histogram.values.sum()
    if stated != -1 and abs(total - stated) > 0.005 * total:
        line.fail(f"the observation of channel {channel!r} is {stated:g}, but its histogram sums to {total:g}")
    return histogram


def _channel(card: Card, channel: str, name: str, data: Histogram, processes: list[Process]) -> TemplateChannel:
    """Only the data keep their axis, for plots: bin edges play no role in a card."""
    if not processes:
        card.rate_line.fail(f"every rate of channel {channel!r} is 0")
    for process in processes:
        if process.nominal.size != data.values.size:
            column = Column(channel, process.name)
            card.rate_line.fail(f"{column} has {process.nominal.size} bins, but the data have {data.values.size}")
    rule = card.mc_stat.get(channel)
    shared = False if rule is None else add_mc_stat(name, processes, rule)
    samples = [
        Sample(p.name, p.nominal, scale=p.scale, systematics=p.systematics, variances=p.variances, morphing=p.morphing)
        for p in processes
    ]
    return TemplateChannel(name, data, samples, mc_stat=shared)


def _unused_constraints(cards: Sequence[Card], parts: Sequence[Part], parameters: Parameters) -> list[Term]:
    """A term of zero that keeps each `param` which no yield uses: it may belong to a model that is joined later."""
    used = {parameter.name for part in parts for parameter in part.declared_parameters()}
    unused = [parameters.free[p.name] for card in cards for _, p in card.constrained if p.name not in used]
    return [Term(f"{parts[0].name}_param_lines", sum(p - p for p in unused))] if unused else []
