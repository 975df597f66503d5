"""The model in an HS3 file. It becomes a workspace, which is lowered like one from a ROOT file."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from hepprof.errors import InputError, check_choice
from hepprof.files import PathLike
from hepprof.io.hs3.document import Document, Entry, data_of, named, within
from hepprof.io.hs3.histfactory import IMPLIED, histfactory_node
from hepprof.io.pyhf.schema import load_json
from hepprof.io.rooworkspace.assembly import model_of
from hepprof.io.rooworkspace.decoding import blaming
from hepprof.io.rooworkspace.graph import CATEGORY, VARIABLE, Data, Lazy, Node, Setup, Workspace, reached, stacked
from hepprof.io.rooworkspace.options import WorkspaceOptions
from hepprof.model.model import Model

_INDEX = "\0channel"


def read_hs3(path: PathLike, options: WorkspaceOptions, prefix: str = "") -> Model:
    content = load_json(path)
    with blaming(path):
        return model_of(hs3_workspace(content), options, prefix)


def hs3_workspace(content: Any) -> Workspace:
    if not isinstance(content, dict):
        raise InputError("an HS3 file must hold one JSON object")
    document = Document(content, {"histfactory_dist": histfactory_node})
    data: Mapping[str, Data] = Lazy(named(content.get("data"), "data"), data_of)
    internal = (content.get("misc") or {}).get("ROOT_internal", {})
    # For each simultaneous pdf and each combined dataset: the index, and by label the parts.
    pdfs = {
        name: (group["index_cat"], dict(zip(group["labels"], group["distributions"], strict=True)))
        for name, group in internal.get("combined_distributions", {}).items()
    }
    datasets = {
        name: (group["index_cat"], {label: f"{name}_{label}" for label in group["labels"]})
        for name, group in internal.get("combined_datasets", {}).items()
    }
    likelihoods, setups = named(content.get("likelihoods"), "likelihoods"), dict[str, tuple[Entry, list[str]]]()
    analyses = named(content.get("analyses"), "analyses") or {name: {"likelihood": name} for name in likelihoods}
    for name, analysis in analyses.items():
        with within({"type": "analysis", "name": name}):
            parts = analysis.get("likelihoods") or [analysis["likelihood"]]
            for part in parts:
                check_choice("likelihood", part, likelihoods)
            own = [likelihoods[part] for part in parts]
            pairs = [pair for part in own for pair in zip(part["distributions"], part["data"], strict=True)]
            labels = [pdf.removeprefix("model_") for pdf, _ in pairs]
            labels = labels if len(set(labels)) == len(labels) else [dataset for _, dataset in pairs]
            pdfs[name] = _INDEX, {label: pdf for label, (pdf, _) in zip(labels, pairs, strict=True)}
            datasets[name] = _INDEX, {label: dataset for label, (_, dataset) in zip(labels, pairs, strict=True)}
            setups[name] = analysis, [pdf for part in own for pdf in part.get("aux_distributions") or ()]

    def simultaneous(name: str) -> Node:
        index, parts = pdfs[name]
        category = Node(index, CATEGORY, {"states": _states(parts), "value": 0, "constant": False})
        members = {"_indexCat": category, "labels": list(parts), "components": document.argument(list(parts.values()))}
        return Node(name, "RooSimultaneous", members, True)

    def combined(name: str) -> Data:
        index, parts = datasets[name]
        for part in parts.values():
            check_choice("dataset", part, data)
        whole = stacked(name, index, {state: data[parts[label]] for label, state in _states(parts).items()})
        return replace(whole, states={index: _states(parts)})

    nodes: Mapping[str, Node] = ChainMap(Lazy({name: name for name in pdfs}, simultaneous), document.nodes)  # type: ignore[arg-type]

    def setup(name: str) -> Setup:
        analysis, constraints = setups[name]
        listed = [
            key for d in analysis.get("domains", ()) if d.endswith("global_observables") for key in document.domains[d]
        ]
        variables = (node for node in reached([nodes[name]]) if node.kind == VARIABLE)
        implied = [node.name for node in variables if node.name.startswith(IMPLIED) and node["constant"]]
        return Setup(name, name, analysis.get("parameters_of_interest") or (), [*listed, *implied], (), constraints)

    snapshots = {
        name: {
            key: Node(key, VARIABLE, {"value": p.get("value"), "constant": bool(p.get("const"))})
            for key, p in point.items()
        }
        for name, point in document.points.items()
    }
    everything: Mapping[str, Data] = ChainMap(Lazy({name: name for name in datasets}, combined), data)  # type: ignore[arg-type]
    return Workspace("HS3", nodes, everything, Lazy({name: name for name in setups}, setup), snapshots)


def _states(labels: Mapping[str, str] | Sequence[str]) -> dict[str, int]:
    return {label: state for state, label in enumerate(sorted(labels))}
