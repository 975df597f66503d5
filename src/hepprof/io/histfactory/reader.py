"""HistFactory XML with its ROOT files, as `hist2workspace` reads it. Parameters get pyhf's names."""

import os
from pathlib import Path

from hepprof.errors import InputError, unknown_name
from hepprof.files import PathLike
from hepprof.io.histfactory.channels import ChannelReader
from hepprof.io.histfactory.elements import Element, read_elements
from hepprof.io.histfactory.variables import Variables
from hepprof.io.lines import collected_notices, located
from hepprof.io.root.files import RootFiles
from hepprof.model.model import Model

_SOURCE = "InputFile HistoPath HistoName"
_MODIFIERS = "StatError HistoSys OverallSys ShapeSys NormFactor ShapeFactor HistoFactor"
_SIDES = "HistoFileHigh HistoPathHigh HistoNameHigh HistoFileLow HistoPathLow HistoNameLow"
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
    "Sample": (f"Name NormalizeByTheory {_SOURCE}", _MODIFIERS),
    "StatError": (f"Activate HistoFile {_SOURCE}", ""),
    "HistoSys": (f"Name InputFile {_SIDES}", ""),
    "HistoFactor": (f"Name InputFileHigh InputFileLow {_SIDES}", ""),
    "OverallSys": ("Name High Low", ""),
    "ShapeSys": (f"Name ConstraintType HistoFile {_SOURCE}", ""),
    "NormFactor": ("Name Val High Low Const", ""),
    "ShapeFactor": (f"Name Const Val Low High {_SOURCE}", ""),
}
_DEFAULTS = ("root", "pyhf")


def read_xml(
    path: PathLike,
    basedir: PathLike | None,
    measurement: str | None,
    prefix: str,
    *,
    defaults: str = "root",
    strict: bool = True,
) -> Model:
    """The model of a top-level XML file. `prefix` goes before the names of channels and their bins' constraints."""
    if defaults not in _DEFAULTS:
        raise InputError(f"{path}: {unknown_name('value of defaults', defaults, _DEFAULTS)}")
    top = read_elements(path, "Combination")
    top.check(_GRAMMAR)
    if not (inputs := top.all("Input")) or not (measurements := top.all("Measurement")):
        top.line.fail("<Combination> needs at least one <Input> and one <Measurement>")
    names = [element.attributes.get("Name", "") for element in measurements]
    if measurement is not None and measurement not in names:
        top.line.fail(unknown_name("measurement", measurement, names))
    chosen = measurements[0 if measurement is None else names.index(measurement)]
    folder = _folder(Path(path), inputs[0]) if basedir is None else Path(basedir)
    with collected_notices(strict), RootFiles(as_root=True) as files, top.line.blamed():
        channels = [_channel_element(reference, folder) for reference in inputs]
        variables = Variables(top, chosen, channels, defaults == "root")
        reader = ChannelReader(files, folder, prefix, variables, defaults == "root")
        # Where two channels declare one parameter, ROOT keeps the declaration of the first in alphabetical order.
        parts = {id(element): reader.channel(element) for element in sorted(channels, key=lambda c: c.get("Name"))}
        return reader.with_missing_data(variables.model([parts[id(element)] for element in channels]))


def _folder(path: Path, first_input: Element) -> Path:
    """Paths start where `hist2workspace` was run, which is usually the file's folder or one above it."""
    folders = path.absolute().parents
    return next((folder for folder in folders if os.path.isfile(folder / first_input.text)), folders[0])  # noqa: PTH113


def _channel_element(reference: Element, folder: Path) -> Element:
    with reference.line.blamed():
        element = read_elements(located(reference.text, folder), "Channel")
    element.check(_GRAMMAR)
    return element
