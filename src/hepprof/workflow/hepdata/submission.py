"""A folder that HEPData accepts: `submission.yaml`, a file for each table, the figures and the model."""

import io
import re
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from hepprof.errors import InputError, InputWarning, ModelError, check_choice
from hepprof.files import PathLike
from hepprof.inference.result import Result
from hepprof.io.saved import save
from hepprof.model.checks import checked_name, tuple_of
from hepprof.model.model import Model, checked_model
from hepprof.own_files import OwnFiles
from hepprof.plotting.dispatch import file_names, views_of
from hepprof.plotting.files import as_files
from hepprof.plotting.style import Style
from hepprof.version import __version__
from hepprof.workflow.hepdata import fits, limits, spectra  # noqa: F401, since they register their tables
from hepprof.workflow.hepdata.tables import DataTable, data_tables
from hepprof.workflow.pyhf_export import write_pyhf

SUBMISSION = "submission.yaml"
_OURS = re.compile(r"[\w-]+\.(yaml|png|json|json\.gz)", re.ASCII)
_KEYWORDS = ("cmenergies", "observables", "phrases", "reactions")
_LONGEST_NAME = 64  # HEPData's limit
_THUMBNAIL_DPI = 40


def write_hepdata(
    results: Mapping[str, Result],
    folder: PathLike,
    *,
    model: Model | None = None,
    comment: str = "",
    descriptions: Mapping[str, str] | None = None,
    keywords: Mapping[str, Sequence[str | float]] | None = None,
    **style: Any,
) -> Path:
    """Write results as a HEPData submission: their tables, each with its figure, and the model.

    Args:
        results: The results by the names of their tables. One with several tables, such as the yields of several
            channels, adds to the name.
        folder: Where the files go. Zip it to upload it.
        model: The model to attach, in hepprof's format and, if that can hold it exactly, as a pyhf workspace.
        comment: The abstract of the record.
        descriptions: For a result's name, the caption to put before the automatic one.
        keywords: HEPData's `cmenergies` (in GeV), `observables`, `phrases` and `reactions`, for all tables.
        **style: The look of the figures, as in `plot`.

    Returns:
        The path of `submission.yaml`.

    Examples:
        >>> samples = [hp.Sample("signal", [10], scale=hp.Parameter("mu", 1.0)), hp.Sample("background", [80])]
        >>> model = hp.Model([hp.TemplateChannel("sr", [85], samples)], poi="mu")
        >>> hp.write_hepdata({"Limit": hp.limit(model)}, "record", keywords={"cmenergies": [13000]}).name
        'submission.yaml'
    """
    if not isinstance(results, Mapping) or not tuple_of(results.values(), Result, "the results"):
        raise ModelError("give one or more results by name, such as {'Limits': hp.limit(model)}")
    for kind, given, known in (("result", descriptions, results), ("HEPData keyword", keywords, _KEYWORDS)):
        for name in given or ():
            check_choice(kind, name, known)
    look, files, documents = Style.of(style), dict[str, bytes](), list[dict[str, Any]]()
    tables = [(name, table) for name, result in results.items() for table in data_tables(result) if table.dependent]
    names = _table_names([checked_name(name, "table") + f", {table.part}" * bool(table.part) for name, table in tables])
    figures = {name: views_of(result, look, optional=True) for name, result in results.items()}
    stems = file_names(["submission", *(f"table_{name}" for name in names)])[1:]
    for (name, table), title, stem in zip(tables, names, stems, strict=True):
        files[f"{stem}.yaml"] = _yaml([_contents(table, look)])
        description = f"{(descriptions or {}).get(name, '')} {table.description}".strip()
        listed = [{"name": key, "values": _listed(values)} for key, values in (keywords or {}).items()]
        documents.append({"name": title, "description": description, "keywords": listed, "data_file": f"{stem}.yaml"})
        if (draw := figures[name].get(table.view or "", next(iter(figures[name].values()), None))) is not None:
            files[f"{stem}.png"], files[f"thumb_{stem}.png"] = as_files(draw, [("png", None), ("png", _THUMBNAIL_DPI)])[
                0
            ]
            documents[-1]["additional_resources"] = [
                {"description": "Image file", "location": f"{stem}.png"},
                {"description": "Thumbnail image file", "location": f"thumb_{stem}.png"},
            ]
    attached, resources = ({}, []) if model is None else _attachments(checked_model(model))
    record = {"comment": comment or f"Made with hepprof {__version__}.", "additional_resources": resources}
    files |= attached | {SUBMISSION: _yaml([{key: value for key, value in record.items() if value}, *documents])}
    place = Path(folder).resolve()  # HEPData allows no other file in it, so the list of our files lies beside it
    own = OwnFiles(Path(folder), place.parent / f".hepprof-hepdata-{place.name}.json", _OURS)
    for name in files:
        if (own.folder / name).exists() and not own.is_ours(name):
            raise InputError(
                f"{own.folder / name} was edited, or is not from hepprof; move it, or choose another folder"
            )
    own.write(files)
    return own.folder / SUBMISSION


def _listed(values: Any) -> list[Any]:
    return [values] if isinstance(values, str | int | float) else list(values)


def _table_names(wanted: Sequence[str]) -> list[str]:
    names: dict[str, None] = {}
    for text in wanted:
        name, repeat = text[:_LONGEST_NAME], 1
        while name in names:
            repeat += 1
            name = f"{text[: _LONGEST_NAME - 6]} ({repeat})"
        names[name] = None
    return list(names)


def _contents(table: DataTable, style: Style) -> dict[str, Any]:
    """Names of parameters and samples give way to their labels, whose mathtext HEPData renders too."""

    def labelled(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: labelled(value) for key, value in item.items()}
        return list(map(labelled, item)) if isinstance(item, list) else style.labels.get(item, item)

    return {"independent_variables": labelled(table.independent), "dependent_variables": labelled(table.dependent)}


def _yaml(documents: Sequence[Any]) -> bytes:
    """In YAML 1.1, which HEPData reads: there `1e-05` would be text, and a sample called `no` would be false."""
    writer, stream = YAML(typ="safe", pure=True), io.BytesIO()
    writer.version, writer.sort_base_mapping_type_on_output = (1, 1), False  # type: ignore[assignment]
    writer.dump_all(documents, stream)
    return stream.getvalue()


def _attachments(model: Model) -> tuple[dict[str, bytes], list[dict[str, str]]]:
    resources = [{"description": "The statistical model, which hepprof.read opens", "location": "model.json.gz"}]
    with tempfile.TemporaryDirectory() as scratch:
        save(model, Path(scratch, "model.json.gz"))
        with suppress(ModelError, InputWarning), warnings.catch_warnings(action="error", category=InputWarning):
            write_pyhf(model, Path(scratch, "workspace.json"))
            workspace = {"description": "The statistical model as HistFactory JSON, for pyhf", "type": "HistFactory"}
            resources.append(workspace | {"location": "workspace.json"})
        return {one["location"]: Path(scratch, one["location"]).read_bytes() for one in resources}, resources
