"""A workspace to a model: which pdf and data, which variables are parameters, and the channels."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import combinations
from numbers import Real
from typing import NoReturn

import numpy as np

from hepprof.errors import InputError, check_choice
from hepprof.formula.nodes import Constant, Formula, as_formula
from hepprof.io.rooworkspace.channels import Fitted, channels_of
from hepprof.io.rooworkspace.classes import composites
from hepprof.io.rooworkspace.classes.known import SHAPES, VALUES
from hepprof.io.rooworkspace.classes.ranges import truncated, widest
from hepprof.io.rooworkspace.constraints import Measurements, constraints_in
from hepprof.io.rooworkspace.graph import CATEGORY, VARIABLE, Binning, Data, Node, Setup, Workspace, reached
from hepprof.io.rooworkspace.options import WorkspaceOptions
from hepprof.io.rooworkspace.scope import (
    Classes,
    Definition,
    Members,
    Scope,
    Variables,
    check_ranges,
    intervals,
    observable,
)
from hepprof.model.checks import copy_with, finite, tuple_of
from hepprof.model.model import Model
from hepprof.model.observables import limit
from hepprof.model.parameters import Parameter
from hepprof.model.parts import Channel, Part, Penalty
from hepprof.model.shapes import Shape
from hepprof.model.shapes.density import total
from hepprof.model.templates.bin_parameters import MC_STAT_GROUP

_OBSERVED = ("data_obs", "obsData", "combData", "observed", "data")
_MC_STAT = re.compile(r"gamma_stat_|prop_bin")
_MOST_LISTED = 30


def variables_for(options: WorkspaceOptions) -> Variables:
    own = dict(options.classes or {})
    if not all(isinstance(name, str) and callable(definition) for name, definition in own.items()):
        raise InputError("classes must map the names of classes to functions of their members")
    own = {name: _blamed(definition) for name, definition in own.items()}
    variables = Variables(Classes(VALUES | own, SHAPES | own))
    if options.mass is not None:
        variables.settings["MH"] = {"value": finite(options.mass, "the mass"), "constant": True, "binning": Binning()}
    for name in floating_names(options):
        variables.settings[name] = {key: v for key, v in variables.settings.get(name, {}).items() if key == "value"}
        variables.settings[name]["constant"] = False
    return variables


def _blamed(definition: Definition) -> Definition:
    """A user's definition, whose mistakes are not taken for damage to the file."""

    def checked(members: Members) -> Shape | Formula:
        try:
            result = definition(members)
        except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
            raise InputError(f"its definition in classes= failed: {type(error).__name__}: {error}") from error
        if not isinstance(result, Shape | Formula | Real):
            raise InputError(f"its definition in classes= must give a formula or a shape, not {type(result).__name__}")
        return result if isinstance(result, Shape) else as_formula(result)

    return checked


def floating_names(options: WorkspaceOptions) -> Sequence[str]:
    names = options.floating or ()
    return tuple_of([names] if isinstance(names, str) else names, str, "floating")


def choose(option: str, candidates: Sequence[str], what: str) -> NoReturn:
    listed = ", ".join(map(repr, candidates[:_MOST_LISTED])) + (", ..." if len(candidates) > _MOST_LISTED else "")
    raise InputError(f"it has several {what}; choose with {option}= among {listed}")


def top_pdfs(workspace: Workspace) -> list[Node]:
    """The pdfs that are part of no other."""
    pdfs = [node for node in workspace.nodes.values() if node.is_pdf]
    used = {node.name for node in reached(argument for pdf in pdfs for argument in pdf.arguments)}
    return [pdf for pdf in pdfs if pdf.name not in used]


def _setup(workspace: Workspace, options: WorkspaceOptions) -> Setup:
    setups = {name: setup for name, setup in workspace.setups.items() if setup.pdf in workspace.nodes}
    if options.pdf is not None:
        pdfs = (name for name, node in workspace.nodes.items() if node.is_pdf)
        if options.pdf not in setups and not (options.pdf in workspace.nodes and workspace.nodes[options.pdf].is_pdf):
            check_choice("pdf", options.pdf, [*setups, *pdfs])
        own = [setup for name, setup in setups.items() if options.pdf in (name, setup.pdf)]
        return (own or [replace(next(iter(setups.values()), Setup("")), pdf=options.pdf, data="", constraints=())])[0]
    if setups:
        names = [name for name, setup in setups.items() if options.data is not None and setup.data == options.data]
        names = names or _preferred(list(setups), ["ModelConfig"], "bonly|asimov")
        return setups[names[0]] if len({setups[name].pdf for name in names}) == 1 else choose("pdf", names, "models")
    data = workspace.data.values() if options.data is None else [workspace.data[options.data]]
    columns = {name for dataset in data for name in dataset.columns}
    names = [pdf.name for pdf in top_pdfs(workspace) if not columns.isdisjoint(pdf.leaves)]
    if not names:
        raise InputError("it has no pdf of the variables in its data; if it is the input of a datacard, read that")
    return Setup(names[0]) if len(names) == 1 else choose("pdf", names, "pdfs and no ModelConfig")


def _preferred(names: list[str], usual: Sequence[str], unwanted: str) -> list[str]:
    others = [name for name in names if not re.search(unwanted, name, re.IGNORECASE)]
    return [name for name in usual if name in names][:1] or others or names


def _data(workspace: Workspace, name: str | None, pdf: Node) -> Data:
    names = [name] if name else _preferred(list(workspace.data), _OBSERVED, "asimov")
    shared = {own: len(pdf.leaves.intersection(workspace.data[own].columns)) for own in names}
    usable = [own for own in names if shared[own] == max(1, *shared.values())]
    if not usable:
        raise InputError(f"{pdf} depends on no variable of {names[0]!r}; choose others with pdf= and data=")
    return workspace.data[usable[0]] if len(usable) == 1 else choose("data", usable, "datasets")


def model_of(workspace: Workspace, options: WorkspaceOptions, prefix: str = "") -> Model:
    """The likelihood that RooFit builds from a pdf of the workspace and a dataset."""
    if not workspace.data:
        raise InputError(f"workspace {workspace.name!r} has no data; if it is the input of a datacard, read that")
    if options.data is not None:
        check_choice("dataset", options.data, workspace.data)
    variables = variables_for(options)
    setup = _setup(workspace, options)
    pdf = workspace.nodes[setup.pdf]
    data = _data(workspace, options.data or setup.data, pdf)
    external = [workspace.nodes[name] for name in setup.constraints]
    nodes = reached([pdf, *external])
    if moving := [x for x in nodes if x.kind == VARIABLE and x.name in data.columns and x.get("ends")]:
        before = pdf.leaves
        for x in moving:
            pdf = truncated(pdf, x)
        ends = sorted(pdf.leaves - before)  # RooFit takes these from the data, or else as they are stored
        variables.settings = {name: {"constant": True} for name in ends} | variables.settings
        setup = replace(setup, conditional=(*setup.conditional, *ends))
        nodes = [widest(node) if node in moving else node for node in reached([pdf, *external])]
    leaves = {node.name: node for node in nodes if node.kind in (VARIABLE, CATEGORY)}
    measured = [name for name in (*setup.global_observables, *data.global_observables) if name in leaves]
    observed = {name: leaves[name] for name in data.columns if name in leaves and name not in measured}
    asked = [options.poi] if isinstance(options.poi, str) else options.poi or ()
    named = [name for name in asked if name in leaves] or [name for name in setup.pois if name in leaves]
    for name in (*named, *floating_names(options)):
        check_choice("variable", name, [own for own in leaves if own not in observed])
    _settle(variables, workspace, options, data, measured, named)
    scope = Scope(variables, dict.fromkeys(observed, Constant(math.nan)))
    constraints = list({node.name: node for node in (*constraints_in(scope, pdf), *external)}.values())
    variables.kept |= _kept(nodes, constraints, scope) - set(measured)
    if options.fit_range is not None:
        check_ranges(observed.values(), options.fit_range)
    parts: list[Part] = []
    masked: list[str] = []
    for name, own, rows, states, is_masked in _split(scope, pdf, data, pdf.name, {}):
        if options.fit_range and not all(_is_in(observed.get(key), states[key], options.fit_range) for key in states):
            continue
        channels = _channels(prefix + name, own, rows, variables, observed, states, setup, options)
        parts += channels
        masked += [channel.name for channel in channels if is_masked]
    if not parts:
        raise InputError(f"it has no data: {data.name!r} is empty, and {pdf} is not extended")
    measurements = Measurements(variables, constraints, measured)
    measurements.note_own_parameters(parts)
    parts += [_prefixed(part, prefix) for part in measurements.parts]
    return _model(parts, measurements.constrained, variables, named, prefix).mask(*masked)


def _is_in(category: Node | None, state: float, names: str) -> bool:
    ranges = {} if category is None else category.get("ranges", {})
    return any(state in ranges.get(name.strip(), [state]) for name in names.split(","))


def _prefixed(part: Part, prefix: str) -> Part:
    return copy_with(part, name=prefix + part.name) if prefix else part


def _settle(
    variables: Variables,
    workspace: Workspace,
    options: WorkspaceOptions,
    data: Data,
    measured: Sequence[str],
    pois: Sequence[str],
) -> None:
    """A snapshot, then what the roles of variables demand, then the user's own settings."""
    settings: dict[str, dict[str, object]] = {}
    if options.snapshot is not None:
        check_choice("snapshot", options.snapshot, workspace.snapshots)
        saved = workspace.snapshots[options.snapshot].items()
        settings = {n: {"value": v["value"], "constant": v["constant"]} for n, v in saved if "constant" in v.members}
    changes: list[tuple[str, Mapping[str, object]]] = [
        *((name, {"constant": True}) for name in measured),
        *((name, {"value": value}) for name, value in data.global_observables.items()),
        *((name, {"constant": False}) for name in pois[:1]),
        *variables.settings.items(),
    ]
    for name, change in changes:
        settings[name] = {**settings.get(name, {}), **change}
    variables.settings = settings
    variables.kept.update(pois)


def _kept(nodes: Sequence[Node], constraints: Sequence[Node], scope: Scope) -> set[str]:
    """The constants that stay as fixed parameters: those that are constrained, and those that morph templates."""
    inside = set(constraints)
    if kept := {name for node in constraints for name in node.leaves}:
        outside = (node for node in nodes if node not in inside and node.kind != "RooProdPdf" and scope.varies(node))
        kept &= set().union(*{a.leaves for node in outside for a in node.arguments if not a.is_pdf})
    return kept | morphing_names(nodes)


def morphing_names(nodes: Iterable[Node]) -> set[str]:
    return {
        argument.name
        for node in nodes
        if node.kind.endswith(("FlexibleInterpVar", "PiecewiseInterpolation", "CMSHistFunc", "CMSHistSum"))
        for member in ("_paramList", "_paramSet", "vmorphs_", "morphpars_")
        for argument in node.get(member, ())
    }


def _split(
    scope: Scope, pdf: Node, data: Data, name: str, states: Mapping[str, float]
) -> Iterator[tuple[str, Node, Data, Mapping[str, float], bool]]:
    """For each state of the categories: a name, the pdf, its rows, the states, and whether it is masked."""
    inner = pdf
    while inner.kind == "RooProdPdf" and len(varying := [p for p in inner["_pdfList"] if scope.varies(p)]) == 1:
        inner = varying[0]
    if not inner.kind.startswith("RooSimultaneous"):
        yield name, pdf, data, states, False
        return
    index, masks = inner["_indexCat"], inner.get("_channelMasks") or []
    # Simultaneous pdfs inside one another are stored as one, whose labels are those of several categories: {a;b}.
    parts = index.get("_multiCat", index).get("_catSet", [index])
    if any(part.kind != CATEGORY or part.name not in data.columns for part in parts):
        raise InputError(f"the index of {inner} must be made of categories in {data.name!r}, and is {index}")
    for label, component in zip(inner["labels"], inner["components"], strict=True):
        labels = [label] if parts == [index] else label.strip("{}").split(";")
        own = {c.name: c["states"].get(part) for c, part in zip(parts, labels, strict=True)}
        if None in own.values() or not (scope.varies(component) or composites.is_extended(scope, component)):
            continue
        if not scope.varies(component):
            cause = f"channels, but {data.name!r} lacks the observables of {component}"
            choose("pdf", [component.name for component in inner["components"]], cause)
        # The rows go by label: the data's own category may number its states otherwise.
        pairs = zip(parts, labels, strict=True)
        stored = {c.name: data.states.get(c.name, c["states"]).get(part, math.nan) for c, part in pairs}
        rows = data.where(reduce(np.logical_and, [data.columns[key] == state for key, state in stored.items()]))
        is_masked = bool(masks) and bool(masks[own[index.name]].get("value"))
        for *found, within in _split(
            scope, component, rows, "_".join([name] * bool(states) + labels), {**states, **own}
        ):
            yield *found, is_masked or within  # type: ignore[misc]


def _channels(
    name: str,
    pdf: Node,
    data: Data,
    variables: Variables,
    observed: Mapping[str, Node],
    states: Mapping[str, float],
    setup: Setup,
    options: WorkspaceOptions,
) -> list[Channel]:
    leaves = pdf.leaves
    own = {key: node for key, node in observed.items() if key in leaves and key not in states}
    single = {key: node["value"] for key, node in own.items() if node.kind == CATEGORY and len(node["states"]) < 2}
    own = {key: node for key, node in own.items() if key not in single}
    known: dict[str, Formula] = {key: observable(node) for key, node in own.items()}
    boxes = _boxes(own, options.fit_range) if options.fit_range else []
    regions = [{key: [(limit(a), limit(b)) for a, b in parts] for key, parts in box.items()} for box in boxes]
    scope = Scope(variables, known | {key: Constant(state) for key, state in {**single, **states}.items()}, regions)
    if not len(data) and not composites.is_extended(scope, pdf):
        return []
    ranges, several = (boxes[0], []) if len(boxes) == 1 else ({}, boxes)
    fitted = Fitted(ranges, frozenset(setup.conditional), bool(options.integrate_bins), several)
    return channels_of(name, scope, pdf, data, fitted)


def _boxes(observables: Mapping[str, Node], names: str) -> list[dict[str, list[tuple[float, float]]]]:
    """The fitted intervals of the observables that are cut: all together, or if there are several, for each range."""
    cut = [key for key, x in observables.items() if intervals(x, names) != intervals(x, "")]
    if len(cut) < 2:
        return [{key: intervals(observables[key], names)} for key in cut]
    boxes = [{key: intervals(observables[key], name) for key in cut} for name in names.split(",")]
    for first, second in combinations(boxes, 2):
        if all(any(a < d and c < b for a, b in first[key] for c, d in second[key]) for key in cut):
            raise InputError(f"the ranges {names!r} overlap")
    return boxes


def _model(
    parts: list[Part], constrained: Mapping[str, Parameter], variables: Variables, pois: Sequence[str], prefix: str
) -> Model:
    used = {name for part in parts for name in part.parameter_names()}
    # A term of zero keeps them: they may belong to a model that is joined later.
    if unused := [p for name, p in constrained.items() if name not in used and not p.fixed]:
        parts = [*parts, Penalty(f"{prefix}only_constrained", total(p - p for p in unused))]
        used.update(parameter.name for parameter in unused)
    grouped = {n: replace(p, group=MC_STAT_GROUP) if _MC_STAT.match(n) else p for n, p in constrained.items()}
    settled = [parameter for name, parameter in (grouped | variables.choices).items() if name in used]
    return Model(parts, [name for name in pois if name in used] or None, parameters=settled)
