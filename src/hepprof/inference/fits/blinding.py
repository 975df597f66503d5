"""Blind models: they do not hold the hidden data, and know a hidden parameter only by its shifted twin."""

import hashlib
import json
import math
import unicodedata
from collections.abc import Mapping
from contextlib import suppress

from hepprof.blas import single_threaded
from hepprof.errors import FitError, ModelError, check_choice
from hepprof.inference.arguments import ONE_SIGMA, freed
from hepprof.inference.edges import edges_in, is_unbinned, refuse_free_jumps
from hepprof.inference.fits.profile_errors import errors_of
from hepprof.inference.fits.sawtooth import measured_edge
from hepprof.likelihood.likelihood import likelihood_of
from hepprof.minimize.covariance import uncertainty
from hepprof.minimize.fitter import Fitter
from hepprof.model.blinding import Window, without_data, without_overflow, without_window
from hepprof.model.checks import positive
from hepprof.model.editing.exchange import substituted
from hepprof.model.hidden import ShiftedParameter
from hepprof.model.model import Model, checked_model
from hepprof.model.names import Names, selected
from hepprof.model.parts import Part
from hepprof.model.templates.channel import TemplateChannel
from hepprof.model.templates.modifiers import Variation
from hepprof.tables import number

SUFFIX = "_blind"
_REACH = 10  # an offset is between 1 and this many times its scale
_LARGEST_SCALE = 1e6  # in errors; beyond it the offset would cost the fit its digits


@single_threaded
def blind(
    model: Model,
    channels: Names = (),
    *,
    windows: Mapping[str, Window] | None = None,
    offsets: Mapping[str, float] | None = None,
    passphrase: str | None = None,
) -> Model:
    """Hide data or parameter values from every later fit, plot and report.

    Args:
        model: The model, with all its data.
        channels: The channels whose data to take out: a name, a pattern such as "sr_*", or a list of them.
        windows: By channel, the range (low, high) whose data to take out. With several observables, a dict of
            ranges by observable.
        offsets: By parameter, the scale of a secret offset, which must be at least the parameter's error. The
            parameter gives way to `NAME_blind`: itself plus 1 to 10 times that scale, of either sign.
        passphrase: The text from which the offsets follow. It is not kept.

    Returns:
        A copy that does not hold the hidden data, nor their number.

    Examples:
        >>> samples = [hp.Sample("background", [100], scale=hp.Parameter("k", 1.0))]
        >>> model = hp.Model([hp.TemplateChannel("sr", [150], samples), hp.TemplateChannel("cr", [90], samples)])
        >>> round(hp.fit(hp.blind(model, "sr")).values["k"], 3)
        0.9
    """
    checked_model(model)
    for option, given, form in (("windows", windows, "{'gg': (120, 130)}"), ("offsets", offsets, "{'mu': 1.0}")):
        if not isinstance(given, Mapping | None):
            raise ModelError(f"{option} must be a dict by name, such as {form}")
    if offsets and not (isinstance(passphrase, str) and passphrase.strip()):
        raise ModelError("hiding a parameter needs a passphrase")
    if passphrase is not None and not offsets:
        raise ModelError("a passphrase hides nothing without offsets, such as offsets={'mu': 1.0}")
    model = without_overflow(model) if channels or windows else model
    changed = {name: without_data(model.channels[name]) for name in selected(channels, model.channels, "channel")}
    if not (changed or windows or offsets):
        raise ModelError("there is nothing to hide; give channels, windows= or offsets=")
    for names, window in (windows or {}).items():
        for name in selected(names, model.channels, "channel"):
            changed[name] = without_window(changed.get(name, model.channels[name]), window)
    model = model.with_parts([changed.get(part.name, part) for part in model.parts])
    return _shifted(model, offsets, passphrase or "") if offsets else model


def _shifted(model: Model, scales: Mapping[str, float], passphrase: str) -> Model:
    for name, scale in scales.items():
        _check_can_shift(model, name)
        positive(scale, f"the scale of the offset of {name!r}")
    parts, twins = list(model.parts), []
    for name, (value, error) in _best_fit(model, list(scales)).items():
        if not error <= scales[name] <= _LARGEST_SCALE * error:
            raise ModelError(
                f"the scale of the offset of {name!r} must be between its error, about {number(error, 1)}, "
                f"and {_LARGEST_SCALE:g} times that, not {scales[name]:g}"
            )
        offset = _offset(passphrase, name, float(scales[name]))
        # Shifted bounds or a shifted start would show the offset. The best fit is what the user may see anyway.
        twins.append(ShiftedParameter(name + SUFFIX, value + offset, group=model.parameters[name].group))
        parts = [substituted(p, name, twins[-1] - offset) if name in p.parameter_names() else p for p in parts]
    kept = [parameter for name, parameter in model.parameters.items() if name not in scales]
    pois = [name + SUFFIX if name in scales else name for name in model.pois]
    return Model(parts, pois, parameters=[*kept, *twins]).mask(*model.masked)


def _check_can_shift(model: Model, name: str) -> None:
    check_choice("parameter", name, model.parameters)
    parameter = model.parameters[name]
    for applies, cause in (
        (isinstance(parameter, ShiftedParameter), "it has one already"),
        (name + SUFFIX in model.parameters, f"the model has a parameter named {name + SUFFIX!r}"),
        (name in model.choices, "it is a choice of function"),
        (parameter.fixed, "it is fixed"),
        (name in model.measurements(), "its constraint would show the offset"),
        (any(name in _modifier_names(part) for part in model.parts), "it belongs to a systematic or a single bin"),
    ):
        if applies:
            raise ModelError(f"{name!r} cannot be hidden by an offset: {cause}")


def _modifier_names(part: Part) -> set[str]:
    """The parameters that a part holds outside formulas, where a formula cannot take their place."""
    if not isinstance(part, TemplateChannel):
        return set()
    varied = {item.name for sample in part.samples for item in sample.systematics if isinstance(item, Variation)}
    return varied | {p.name for per_bin in part.bin_parameters.lists() for p in per_bin if p is not None}


def _best_fit(model: Model, names: list[str]) -> dict[str, tuple[float, float]]:
    """Values and errors without the bounds. A failure must not pass on its message or its values."""
    edges = {edge.parameter.name for channel, edge in edges_in(model) if edge.is_jump and is_unbinned(channel)}
    found, own = {}, [name for name in names if name in edges][:1]
    refuse_free_jumps(model, own)
    with suppress(FitError):
        for name in own:
            place = (fitter := Fitter.of(model)).likelihood.index(name)
            best, lower, upper = measured_edge(model, fitter, place, ONE_SIGMA)
            found[name] = float(best.x[place]), upper - lower
        held = {name: value for name, (value, _) in found.items()}
        fitter, indices = freed(model, [name for name in names if name not in own], held)
        unbounded = fitter
        for index in indices:
            unbounded = unbounded.freeing(index, (-math.inf, math.inf))
        best = unbounded.minimize(near=[fitter.minimize().x])
        errors = errors_of(uncertainty(best))[indices]
        if ((errors > 0) & (errors < math.inf)).all():
            labels = likelihood_of(model).names
            return found | {labels[i]: (float(best.x[i]), float(e)) for i, e in zip(indices, errors, strict=True)}
    raise ModelError(
        f"the fit that hides {', '.join(map(repr, names))} failed or does not measure it; the details are withheld, "
        "so look for the cause with hp.asimov(model)"
    )


def _offset(passphrase: str, name: str, scale: float) -> float:
    """Keyed by the scale too: two offsets in a known ratio would give both away."""
    key = json.dumps([unicodedata.normalize("NFC", passphrase).strip(), name, scale.hex()])
    digest = hashlib.sha256(key.encode()).digest()
    return (scale if digest[0] % 2 else -scale) * (1 + (_REACH - 1) * int.from_bytes(digest[1:7]) / 2**48)
