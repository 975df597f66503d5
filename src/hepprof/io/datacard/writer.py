"""A model of template channels as a Combine datacard, with its histograms."""

import re
import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import FormulaError, InputError, InputWarning, ModelError
from hepprof.files import PathLike, replacing
from hepprof.formula.compile.program import Program
from hepprof.io.datacard.build import read_datacards
from hepprof.io.datacard.columns import refuse
from hepprof.io.datacard.signals import SIGNAL_STRENGTH
from hepprof.io.datacard.text import CardText
from hepprof.io.inputs import Inputs
from hepprof.io.text import write_text
from hepprof.model.model import Model
from hepprof.model.parts import Part, Term
from hepprof.model.templates.channel import TemplateChannel

_SPREADS, _TOLERANCE = (0.05, 0.5, 1.5), 1e-6


def write_datacard(model: Model, path: PathLike) -> None:
    """Write a model of template channels as a Combine datacard, with its histograms in a ROOT file of the same name.

    The parameter of interest becomes `r`, and names keep only letters, digits and `_`. What a card has no line for is
    written in an equal form: a channel with factors on single bins as one channel per bin, and a Poisson constraint as
    a counting channel.

    Args:
        model: The model. If a card cannot hold its likelihood, a `ModelError` gives the reason and nothing is written.
        path: The card, such as `card.txt`. The histograms then go to `card.shapes.root`.

    Examples:
        >>> import pathlib, tempfile
        >>> samples = [hp.Sample("signal", [3], scale=hp.Parameter("mu", 1.0)), hp.Sample("top", [10])]
        >>> path = pathlib.Path(tempfile.mkdtemp()) / "card.txt"
        >>> hp.write_datacard(hp.Model([hp.TemplateChannel("sr", [16], samples)], poi="mu"), path)
        >>> round(hp.fit(hp.read(path)).values["r"], 2)
        2.0
    """
    if not isinstance(model, Model):
        raise ModelError(f"write_datacard takes a model and a path, not a {type(model).__name__}")
    _check_parts(model)
    card = Path(path)
    shapes = card.with_name(re.sub(r"[\s#$:]", "_", Path(card.name.removesuffix(".gz")).stem) + ".shapes.root")
    try:
        writer = CardText(model)
    except FormulaError as error:
        refuse(str(error))
    text = "\n".join(writer.lines(shapes.name)) + "\n"
    with tempfile.TemporaryDirectory() as folder:
        trial, trial_shapes = Path(folder, "card.txt"), Path(folder, shapes.name)
        write_text(trial, text)
        if writer.histograms:
            _write_histograms(trial_shapes, writer.histograms)
        _check_likelihood(model, trial, writer.parameter_names)
        if writer.histograms:
            with replacing(shapes) as partial:
                partial.write_bytes(trial_shapes.read_bytes())
    write_text(card, text)


def _check_parts(model: Model) -> None:
    if model.blind_channels or model.blind_parameters:
        refuse("it is blind")
    for part in model.parts:
        if part.name in model.masked:
            refuse(f"channel {part.name!r} is masked")
        if not (isinstance(part, TemplateChannel) or _is_constant(part)):
            refuse(f"{part.name!r} is a {type(part).__name__}, and only template channels are written")
    if not model.channels:
        refuse("it has no channel")
    if model.poi is not None and (model.parameters[model.poi].constraint or model.parameters[model.poi].fixed):
        refuse(f"its parameter of interest, {model.poi!r}, is constrained or fixed")


def _is_constant(part: Part) -> bool:
    """Such a term only keeps a constrained parameter in the model."""
    if not isinstance(part, Term):
        return False
    names = sorted(part.parameter_names())
    values = Program([part.formula], names)(np.random.default_rng(0).uniform(0.5, 1.5, (len(names), 5)))[0]
    return bool(np.ptp(values) == 0)


def _write_histograms(path: Path, histograms: Mapping[str, tuple[Floats, Floats]]) -> None:
    import uproot
    from uproot.writing.identify import to_TAxis, to_TH1x

    def th1(values: Floats, variances: Floats) -> Any:
        axis, total = to_TAxis("xaxis", "", values.size, 0.0, float(values.size)), float(values.sum())
        cells, squares = (np.pad(item, 1).astype(">f8") for item in (values, variances))
        return to_TH1x(None, "", cells, total, total, float(variances.sum()), 0.0, 0.0, squares, axis)

    with uproot.recreate(path) as file:
        file.update({name: th1(*contents) for name, contents in histograms.items()})


def _check_likelihood(model: Model, card: Path, names: Mapping[str, str]) -> None:
    """Reads the card back, so that no difference that the writer has overlooked can pass."""
    from hepprof.likelihood.evaluation import VALUE
    from hepprof.likelihood.likelihood import likelihood_of

    try:
        with warnings.catch_warnings(action="ignore", category=InputWarning), Inputs().shared():
            written = read_datacards([("", card)], None, None, None)
    except InputError as error:
        refuse(f"Combine would not read it: {str(error).partition(': ')[2]}")
    if SIGNAL_STRENGTH in written.parameters:  # Combine takes its range from the command line
        written = written.with_parameter(SIGNAL_STRENGTH, bounds=(None, None))
    free = [parameter for parameter in model.parameters.values() if not parameter.fixed]
    random, pairs = np.random.default_rng(0), []
    for spread in (0, *_SPREADS):
        point = {}
        for parameter in free:
            width = parameter.constraint.width if parameter.constraint else 0.2 * abs(parameter.value or 1)
            value = np.clip(parameter.value + spread * width * random.uniform(-1, 1), *parameter.limits)
            point[parameter.name] = float(value)
        theirs = {names[name]: value for name, value in point.items() if names[name] in written.parameters}
        both = (likelihood_of(model), point), (likelihood_of(written), theirs)
        pairs.append([likelihood.evaluate(likelihood.vector(values), VALUE).value for likelihood, values in both])
    finite = np.array([pair for pair in pairs if np.isfinite(pair[0])]).reshape(-1, 2)
    if finite.size and not np.ptp(finite[:, 0] - finite[:, 1]) <= _TOLERANCE * max(10, np.ptp(finite[:, 0])):
        refuse("Combine would floor, normalise or pool its templates otherwise")
