"""One way in for every kind of model file."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from hepprof.errors import InputError, ModelError
from hepprof.files import PathLike
from hepprof.garbage import collection_paused
from hepprof.io.rooworkspace.options import WorkspaceOptions
from hepprof.io.text import read_text
from hepprof.model.model import Model, combine

_PYHF, _XML, _DATACARD, _CONFIG = "a pyhf workspace", "HistFactory XML", "a Combine datacard", "a YAML config"
_ROOT, _HS3, _SAVED = "a RooWorkspace", "HS3", "a saved model"
_FORMATS = {
    ".root": _ROOT,
    ".xml": _XML,
    ".yaml": _CONFIG,
    ".yml": _CONFIG,
    **dict.fromkeys((".txt", ".dat", ".dc", ".card"), _DATACARD),
}
_APPLIES_TO = {
    **dict.fromkeys(("patch", "patch_name"), (_PYHF,)),
    "measurement": (_PYHF, _XML),
    "mass": (_DATACARD, _CONFIG, _ROOT, _HS3),
    "basedir": (_XML, _DATACARD),
    "defaults": (_XML,),
    **dict.fromkeys(("signals", "keywords"), (_DATACARD,)),
    "workspace": (_ROOT,),
    **dict.fromkeys(("pdf", "data", "snapshot", "fit_range"), (_ROOT, _HS3)),
    **dict.fromkeys(("floating", "integrate_bins", "classes"), (_ROOT, _HS3, _DATACARD)),
}


@dataclass(frozen=True, kw_only=True)
class _Options(WorkspaceOptions):
    patch: Sequence[PathLike] | None
    patch_name: str | None
    measurement: str | None
    basedir: PathLike | None
    signals: Mapping[str, str] | None
    keywords: Mapping[str, str] | None
    defaults: str | None
    strict: bool


@dataclass(frozen=True)
class _Input:
    path: PathLike
    format: str
    prefix: str


def read(
    path: PathLike | Sequence[PathLike] | Mapping[str, PathLike],
    patch: PathLike | Sequence[PathLike] | None = None,
    patch_name: str | None = None,
    mass: float | None = None,
    basedir: PathLike | None = None,
    *,
    measurement: str | None = None,
    poi: str | None = None,
    signals: Mapping[str, str] | None = None,
    keywords: Mapping[str, str] | None = None,
    defaults: Literal["root", "pyhf"] | None = None,
    strict: bool = True,
    workspace: str | None = None,
    pdf: str | None = None,
    data: str | None = None,
    snapshot: str | None = None,
    fit_range: str | None = None,
    floating: Sequence[str] | None = None,
    integrate_bins: bool = False,
    classes: Mapping[str, Callable[[Any], Any]] | None = None,
) -> Model:
    """The model in a file of any format.

    That is a pyhf workspace, HS3 or a saved model (.json), HistFactory XML (.xml), a Combine datacard (.txt), a
    RooWorkspace (.root) or a config (.yaml).

    Args:
        path: The file. Several make one model, in which parameters of one name are the same; give them as a list, or
            as a mapping whose keys go before their channels' names.
        patch: For pyhf, a JSON patch, a list of them, or a patchset.
        patch_name: The patch to take from a patchset.
        mass: Fills in a datacard's `$MASS` or a config's mass, and fixes the variable `MH`.
        basedir: Where relative paths inside XML or a datacard start.
        measurement: For pyhf and XML, another measurement than the first.
        poi: Another parameter of interest than the file's.
        signals: Maps a datacard's signal processes to parameters or formulas, as in `{"ggH*": "r_ggH"}`. Signals
            that match no pattern stay at 1.
        keywords: Values for further `$KEYWORD`s in a datacard's `shapes` lines.
        defaults: Whose values stand for the attributes that XML leaves out; ROOT's by default.
        strict: False reads slips and ambiguous formulas in XML and datacards as their own tools do, and lists them
            in a warning.
        workspace: The RooWorkspace, if the file has several.
        pdf: The pdf, ModelConfig or HS3 likelihood to fit, if the file leaves that open.
        data: The dataset of a RooWorkspace or HS3; by default the observed one.
        snapshot: A snapshot or HS3 parameter point, whose values and constant flags replace the stored ones.
        fit_range: A named range of the observables to fit in; several are separated by commas.
        floating: Constant variables of a workspace that become free parameters.
        integrate_bins: Integrate a workspace's pdfs over the bins of binned data. RooFit takes the bins' centres.
        classes: Definitions of a workspace's own classes by name, each a function from the object's members to a
            formula or a shape.

    Returns:
        The model.
    """
    inputs = _inputs(path)
    options = _Options(
        workspace,
        pdf,
        data,
        snapshot,
        fit_range,
        poi,
        mass,
        floating,
        integrate_bins or None,
        classes,
        patch=_paths(patch, "patch") or None,
        patch_name=patch_name,
        measurement=measurement,
        basedir=basedir,
        signals=signals,
        keywords=keywords,
        defaults=defaults,
        strict=strict,
    )
    _check_options(inputs, options)
    models = _models(inputs, options)
    channels = [name for model in models for name in model.channels]
    if len(set(channels)) < len(channels):
        raise InputError(f"{_listed(inputs)}: channel names repeat; give each file a prefix, as in {{'a': FILE}}")
    try:
        model = models[0] if len(models) == 1 else _combined(models, poi)
        return model if poi is None else model.with_poi(poi)
    except ModelError as error:
        raise InputError(f"{_listed(inputs)}: {error}") from None


def workspace_contents(path: PathLike) -> str | None:
    """A listing of the workspaces, pdfs, data and snapshots in a ROOT or HS3 file; None for any other format."""
    if (kind := _format(path)) not in (_ROOT, _HS3):
        return None
    from hepprof.io.hs3.reader import hs3_workspace
    from hepprof.io.pyhf.schema import load_json
    from hepprof.io.root.files import RootFiles
    from hepprof.io.rooworkspace.contents import described
    from hepprof.io.rooworkspace.decoding import WorkspaceFile, blaming

    with RootFiles() as files, blaming(path):
        if kind == _HS3:
            return "\n".join(described(hs3_workspace(load_json(path))))
        file = WorkspaceFile(files, path)
        return "\n".join(line for name in file.names for line in described(file.workspace(name))) or "no workspace"


def _paths(given: object, what: str) -> list[PathLike]:
    paths: list[Any] = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    for path in paths:
        if not isinstance(path, str | os.PathLike) or "\0" in str(path):
            raise InputError(f"the {what} must be a file name or a list of them, not {repr(path)[:40]}")
    return paths


def _inputs(given: object) -> list[_Input]:
    paths = _paths(list(given.values()) if isinstance(given, Mapping) else given, "model")
    if not paths:
        raise InputError("no model file is given")
    if isinstance(given, Mapping):
        return [_Input(path, _format(path), f"{key}_" if key else "") for key, path in zip(given, paths, strict=True)]
    if len(paths) > 1 and len({Path(path).resolve() for path in paths}) < len(paths):
        raise InputError(f"{', '.join(map(str, paths))}: a file is listed twice, so its data would count twice")
    return [_Input(path, _format(path), "") for path in paths]


def _format(path: PathLike) -> str:
    suffix = Path(Path(path).name.lower().removesuffix(".gz")).suffix
    if suffix == ".json":
        text = read_text(path)
        return _SAVED if _has_key(text, "hepprof") else _HS3 if _has_key(text, "distributions") else _PYHF
    if suffix not in _FORMATS:
        raise InputError(
            f"{path}: the name of a model file must end in .json (pyhf, HS3 or a saved model), .xml (HistFactory), "
            ".txt (datacard), .root (RooWorkspace) or .yaml"
        )
    return _FORMATS[suffix]


def _has_key(text: str, key: str) -> bool:
    """Whether JSON has a key anywhere, without parsing it. pyhf has no keys that a user names."""
    return key in text and re.search(rf'"{key}"\s*:', text) is not None


def _listed(inputs: Sequence[_Input]) -> str:
    return ", ".join(str(item.path) for item in inputs)


def _check_options(inputs: Sequence[_Input], options: _Options) -> None:
    formats = [item.format for item in inputs]
    for option, takers in _APPLIES_TO.items():
        if getattr(options, option) is not None and not set(takers) & set(formats):
            raise InputError(f"{_listed(inputs)}: {option} applies only to {' or '.join(takers)}")
    if options.patch and formats.count(_PYHF) > 1:
        raise InputError(f"{_listed(inputs)}: which workspace is the patch for? Read each, then use hp.combine")


@collection_paused()
def _models(inputs: Sequence[_Input], options: _Options) -> list[Model]:
    models = [_model(item, options) for item in inputs if item.format != _DATACARD]
    # Cards are built together, because one may constrain or use a parameter of another.
    if cards := [(item.prefix, item.path) for item in inputs if item.format == _DATACARD]:
        from hepprof.io.datacard import read_datacards

        models.append(
            read_datacards(
                cards,
                options.mass,
                options.basedir,
                options.signals,
                strict=options.strict,
                keywords=options.keywords,
                workspaces=options,
            )
        )
    return models


def _model(item: _Input, options: _Options) -> Model:
    # Each reader is imported on use, so that a command loads only its own.
    if item.format == _PYHF:
        from hepprof.io.pyhf.patches import read_pyhf

        return read_pyhf(
            item.path, options.patch or (), options.patch_name, options.measurement, item.prefix, options.poi
        )
    if item.format == _XML:
        from hepprof.io.histfactory.reader import read_xml

        return read_xml(
            item.path,
            options.basedir,
            options.measurement,
            item.prefix,
            defaults=options.defaults or "root",
            strict=options.strict,
        )
    if item.format == _ROOT:
        from hepprof.io.rooworkspace.reader import read_workspace

        return read_workspace(item.path, options, item.prefix)
    if item.format == _HS3:
        from hepprof.io.hs3.reader import read_hs3

        return read_hs3(item.path, options, item.prefix)
    if item.prefix:
        raise InputError(
            f"{item.path}: {item.format.replace(' YAML', '')} names its own channels; give it the empty prefix ''"
        )
    if item.format == _SAVED:
        from hepprof.io.model_file.reader import read_model_file

        return read_model_file(item.path)
    from hepprof.config.config_file import ConfigFile

    return ConfigFile(item.path, read).model(options.mass)


def _combined(models: Sequence[Model], poi: str | None) -> Model:
    named = list(dict.fromkeys(model.poi for model in models if model.poi is not None))
    if poi is None and len(named) > 1:
        raise ModelError(
            f"the parameters of interest differ: {', '.join(named)}. To keep them apart, choose one as the poi; "
            f"to scale a datacard's signal by the other file's, give signals={{'*': {named[0]!r}}}"
        )
    return combine(models, poi)
