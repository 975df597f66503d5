"""One way in for every kind of model file."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hepprof.errors import InputError, ModelError
from hepprof.files import PathLike
from hepprof.model.model import Model, combine

_WORKSPACE, _XML, _DATACARD, _CONFIG = "a pyhf workspace", "HistFactory XML", "a Combine datacard", "a YAML config"
_FORMATS = {
    ".json": _WORKSPACE,
    ".xml": _XML,
    ".yaml": _CONFIG,
    ".yml": _CONFIG,
    **dict.fromkeys((".txt", ".dat", ".dc", ".card"), _DATACARD),
}
_APPLIES_TO = {
    "patch": (_WORKSPACE,),
    "patch_name": (_WORKSPACE,),
    "measurement": (_WORKSPACE, _XML),
    "mass": (_DATACARD, _CONFIG),
    "basedir": (_XML, _DATACARD),
    "signals": (_DATACARD,),
}


@dataclass(frozen=True)
class _Options:
    patch: Sequence[PathLike] | None
    patch_name: str | None
    measurement: str | None
    mass: float | None
    basedir: PathLike | None
    signals: Mapping[str, str] | None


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
) -> Model:
    """The model in a pyhf workspace (.json), HistFactory XML (.xml), Combine datacard (.txt) or config (.yaml).

    Several files make one model, in which parameters of one name are the same. Give them as a list, or as a
    mapping whose keys go before their channels' names.

    `patch` is a JSON patch, a list of them, or a patchset from which `patch_name` picks. `mass` fills in a
    datacard's `$MASS` or a config's mass. `basedir` is where relative paths inside XML or a datacard start.
    `measurement` picks another than the first, and `poi` another parameter of interest. `signals` maps a
    datacard's processes to parameters, as in `{"ggH*": "r_ggH", "qqH*": "r_qqH"}`.
    """
    inputs = _inputs(path)
    options = _Options(_paths(patch, "patch") or None, patch_name, measurement, mass, basedir, signals)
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
    if len({Path(path).resolve() for path in paths}) < len(paths):
        raise InputError(f"{', '.join(map(str, paths))}: a file is listed twice, so its data would count twice")
    return [_Input(path, _format(path), "") for path in paths]


def _format(path: PathLike) -> str:
    suffix = Path(Path(path).name.lower().removesuffix(".gz")).suffix
    if suffix == ".root":
        raise InputError(f"{path}: a RooWorkspace cannot be read; give the datacard or XML that it was made from")
    if suffix not in _FORMATS:
        raise InputError(
            f"{path}: the name of a model file must end in .json (pyhf), .xml (HistFactory), .txt (datacard) or .yaml"
        )
    return _FORMATS[suffix]


def _listed(inputs: Sequence[_Input]) -> str:
    return ", ".join(str(item.path) for item in inputs)


def _check_options(inputs: Sequence[_Input], options: _Options) -> None:
    formats = [item.format for item in inputs]
    for option, takers in _APPLIES_TO.items():
        if getattr(options, option) is not None and not set(takers) & set(formats):
            raise InputError(f"{_listed(inputs)}: {option} applies only to {' or '.join(takers)}")
    if options.patch and formats.count(_WORKSPACE) > 1:
        raise InputError(f"{_listed(inputs)}: which workspace is the patch for? Read each, then use hp.combine")


def _models(inputs: Sequence[_Input], options: _Options) -> list[Model]:
    models = [_model(item, options) for item in inputs if item.format != _DATACARD]
    # Cards are built together, because one may constrain or use a parameter of another.
    if cards := [(item.prefix, item.path) for item in inputs if item.format == _DATACARD]:
        from hepprof.io.datacard import read_datacards

        models.append(read_datacards(cards, options.mass, options.basedir, options.signals))
    return models


def _model(item: _Input, options: _Options) -> Model:
    # Each reader is imported on use, so that a command loads only its own.
    if item.format == _WORKSPACE:
        from hepprof.io.pyhf.patches import read_pyhf

        return read_pyhf(item.path, options.patch or (), options.patch_name, options.measurement, item.prefix)
    if item.format == _XML:
        from hepprof.io.histfactory.reader import read_xml

        return read_xml(item.path, options.basedir, options.measurement, item.prefix)
    if item.prefix:
        raise InputError(f"{item.path}: a config names its own channels; give it the empty prefix ''")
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
