"""A checked config, turned into a model."""

from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from hepprof.config.channels.templates import TemplateSection, announce_nuisances, layout_of
from hepprof.config.channels.weights import FirstModel
from hepprof.config.context import Context
from hepprof.config.document import Node
from hepprof.config.options import ReadOptions
from hepprof.config.parameters import Names
from hepprof.config.references import parameter_values
from hepprof.config.schema import mass_label
from hepprof.config.sections import Config, ImportSection
from hepprof.config.sources import Histograms, Placeholders, filled, located
from hepprof.errors import InputError, check_choice, unknown_name
from hepprof.io.inputs import noted
from hepprof.model.model import Model, combine
from hepprof.model.names import matches
from hepprof.model.parts import MultivariateGaussian, Part, Penalty, Term

Reader = Callable[..., Model]  # hp.read, which opens configs too and so lies above this package
MAX_IMPORT_DEPTH = 10
_importing: ContextVar[tuple[Path, ...]] = ContextVar("hepprof_importing", default=())


def build_model(
    config: Config, root: Node, mass: float | None, histograms: Histograms, drawn: Model | None, read: Reader
) -> tuple[Model, Model | None]:
    """The model at one mass, and that of the first fit if it has sWeights.

    `drawn` is the model at the mass where the config's toy is drawn, if that is another.
    """
    names = Names(root, config.parameters, config.formulas, mass)
    for name, section in config.observables.items():
        with (at := root["observables"][name]).blamed():
            if name in config.parameters or name in config.formulas:
                at.fail(f"{name!r} names both an observable and a parameter or formula")
            names.observables[name] = section.build(name)
    placeholders = {} if mass is None else {"mass": mass_label(mass)}
    context = Context(config, root, names, histograms, placeholders)
    models = list(_imports(config, context, read))
    if models:
        with root["import"].blamed():
            models = [combine(models, None if config.poi is None else [])]  # the config's own is set below
        names.imported = models[0].parameters
    builders, first = _parts(config, context), None
    if fitted_first := _fitted_first(config, root, builders):
        with root["channels"].blamed():
            first = names.applied_to(Model([builders.pop(name)(context) for name in fitted_first]))
        context = replace(context, first=FirstModel(first))
    if parts := [build(context) for build in builders.values()]:
        with root["channels"].blamed():
            models.append(names.applied_to(Model(parts)))
    if not models:
        root.fail("a config needs 'channels', 'terms' or an 'import'")
    with root["import"].blamed():
        model = models[0] if len(models) == 1 else combine(models)
    _refuse_unused(config, root, {*model.parameters, *(first.parameters if first else ())})
    for index, edit in enumerate(config.edits):
        with root["edits"][index].blamed():
            model = edit.applied_to(model)
    if config.poi is not None:
        with root["poi"].blamed():
            model = model.with_poi(config.poi)
    with root["channels"].blamed():
        model = model.mask(*(name for name, channel in config.channels.items() if channel.masked and name in builders))
    with root["toy"].blamed():
        return _simulated(model, config, root) if drawn is None else _with_data_of(drawn, model), first


def _with_data_of(drawn: Model, model: Model) -> Model:
    from hepprof.inference.fits.asimov import holding
    from hepprof.likelihood.likelihood import likelihood_of

    if differing := drawn.parameters.keys() ^ model.parameters.keys():
        raise InputError(f"one toy serves all masses, but only some of them have the parameter {min(differing)!r}")
    likelihood = likelihood_of(drawn.unmask())
    return holding(model, likelihood, likelihood.data)


def _simulated(model: Model, config: Config, root: Node) -> Model:
    if not config.is_simulated:
        return model
    from hepprof.inference.fits.asimov import asimov
    from hepprof.inference.toys.toy_study import toy

    if config.toy is not None:
        if config.asimov is not None:
            root["toy"].fail("give 'asimov' or 'toy', not both")
        with root["toy"]["truth"].blamed():
            truth = parameter_values(config.toy.truth or {}, model)
        return toy(model.unmask(), truth, blind=True, **config.toy.given("seed", "index")).mask(*model.masked)
    with root["asimov"].blamed():
        return asimov(model, parameter_values(config.asimov or {}, model))


def _parts(config: Config, context: Context) -> dict[str, Callable[[Context], Part]]:
    """What builds each part, by name."""
    root, names = context.root, context.names
    layout = layout_of(config.channels, config.samples, config.systematics, root)
    announce_nuisances(layout, context)
    for name in names.nuisances.keys() & names.imported.keys():
        if names.imported[name].constraint is None and not names.states_constraint(name):
            root["systematics"][name].fail(
                f"{name!r} names a systematic here, but is free in the import; rename it, or state its constraint"
            )
    for name in config.formulas:
        names.lookup(name)
    builders: dict[str, Callable[[Context], Part]] = {}
    for key in ("channels", "terms", "penalties", "correlated"):
        for name, section in getattr(config, key).items():
            if name in builders:
                root[key][name].fail(f"the model has a channel or term named {name!r} twice")
            builders[name] = partial(_part, key, name, section, layout.get(name))
    return builders


def _part(key: str, name: str, section: Any, samples: Any, context: Context) -> Part:
    with (at := context.root[key][name]).blamed():
        if isinstance(section, TemplateSection):
            return section.build(name, at, context, samples)
        if key == "channels":
            channel: Part = section.build(name, at, context)
            return channel
        if key != "correlated":
            return (Term if key == "terms" else Penalty)(name, context.names.formula(section, at))
        with at["parameters"].blamed():
            parameters = [context.names.parameter(parameter) for parameter in section.parameters]
        return MultivariateGaussian(name, parameters, section.covariance, section.mean)


def _fitted_first(config: Config, root: Node, parts: Collection[str]) -> list[str]:
    """The parts that any channel's sWeights come from."""
    weighted = {name: own for name, c in config.channels.items() if (own := getattr(c, "sweights", None))}
    found: list[str] = []
    for name, section in weighted.items():
        with (at := root["channels"][name]["sweights"]).blamed():
            check_choice("channel", section.channel, config.channels)
            for source in (section.channel, *section.together):
                check_choice("channel or term", source, parts)
                if source in weighted:
                    at.fail(f"channel {source!r} has sWeights itself, so it cannot be in the first fit")
                found.append(source)
    return list(dict.fromkeys(found))


def _imports(config: Config, context: Context, read: Reader) -> Iterator[Model]:
    chain = (*_importing.get(), Path(context.root.file).resolve())
    for index, section in enumerate(config.imports):
        with context.root["import"][index].blamed():
            path = noted(located(context.histograms.folder, filled(section.file, context.placeholders)))
            if path.resolve() in chain:
                raise InputError(f"{path} imports itself, directly or through other files")
            if len(chain) > MAX_IMPORT_DEPTH:
                raise InputError(f"imports are nested more than {MAX_IMPORT_DEPTH} deep")
            token = _importing.set(chain)
            try:
                options = _read_options(section, context.histograms.folder, context.placeholders)
                model = read({section.prefix: path}, **options)
            finally:
                _importing.reset(token)
        yield context.names.applied_to(model)


def _read_options(section: ImportSection, folder: Path, placeholders: Placeholders) -> dict[str, Any]:
    options = section.given(*ReadOptions.model_fields.keys() - {"patch"})
    options = {key: filled(value, placeholders) if isinstance(value, str) else value for key, value in options.items()}
    if "mass" in options:
        try:
            options["mass"] = float(options["mass"])
        except ValueError:
            raise InputError(f"the mass must be a number or '{{mass}}', not {section.mass!r}") from None
    if "basedir" in options:
        options["basedir"] = located(folder, options["basedir"])
    return options | {"patch": [noted(located(folder, filled(name, placeholders))) for name in section.patch or ()]}


def _refuse_unused(config: Config, root: Node, used: Collection[str]) -> None:
    """An entry that changes nothing is most likely misspelt."""
    for key in config.parameters:
        if key not in used and not any(matches(name, key) for name in used):
            cause = unknown_name("parameter", key, sorted(used))
            root["parameters"][key].fail(f"nothing in the model uses this: {cause}")
