"""The checks of the inputs that apply to channels of shapes."""

import math
from collections.abc import Iterator

from hepprof.inference.checks.findings import Finding
from hepprof.inference.prior import one_sigma_from
from hepprof.inference.submodels import rebuilt
from hepprof.inference.yields.summary import at_values
from hepprof.likelihood.evaluation import VALUE
from hepprof.likelihood.likelihood import likelihood_of
from hepprof.model.hidden import yields_depend_on_shifted
from hepprof.model.model import Model
from hepprof.model.parameters import parameters_in
from hepprof.model.parametric.channel import Shaped
from hepprof.tables import percent

_NOTICEABLE = 1e-3


def shape_findings(model: Model, channel: Shaped, large: float) -> Iterator[Finding]:
    used = channel.parameter_names()
    sides = {}
    for name, (_, width) in model.measurements().items():
        if name in used and not (parameter := model.parameters[name]).fixed:
            lower, upper = parameter.limits
            ends = one_sigma_from(parameter.value, parameter.constraint, width)
            sides[name] = [min(max(end, lower), upper) for end in ends]
    if not yields_depend_on_shifted(channel):  # its yields at the start values are those of the fit
        yield from _yields(model, channel, sides, large)
    if channel.name not in model.masked:
        if channel.data.left_out:
            message = f"{channel.data.left_out:g} observed events outside the fitted ranges are dropped"
            yield Finding("overflow", channel.name, "", "", (), message, 1.0)
        yield from _impossible(rebuilt(model, [channel]), sides)


def _yields(model: Model, channel: Shaped, sides: dict[str, list[float]], large: float) -> Iterator[Finding]:
    formulas = [component.events for component in channel.components]
    nominal = at_values(formulas, model)
    gross = sum(map(abs, nominal)) or 1.0
    for component, events in zip(channel.components, nominal, strict=True):
        own = dict.fromkeys(parameter.name for parameter in parameters_in([component.events]))
        if events < 0:
            message = f"the yield is {events:.3g}"
            yield Finding("negative_yield", channel.name, component.name, "", (), message, -events / gross)
        elif not events and all(model.parameters[name].fixed for name in own):
            yield Finding("empty_sample", channel.name, component.name, "", (), "the yield is fixed at 0", 0.0)
        for name in (name for name in own if name in sides and events):
            down, up = (at_values([component.events], model, {name: end})[0] / events - 1 for end in sides[name])
            reach = max(abs(down), abs(up))
            for code, applies, message in (
                ("negative_variation", min(down, up) < -1 and events > 0, "the yield falls below zero"),
                ("large_variation", reach > large, f"the yield changes by up to {percent(round(reach, 2))}"),
                (
                    "same_sign",
                    down * up > 0 and min(abs(down), abs(up)) > _NOTICEABLE,
                    "up and down move the yield the same way",
                ),
            ):
                if applies:
                    yield Finding(code, channel.name, component.name, name, (), message, reach * abs(events) / gross)


def _impossible(alone: Model, sides: dict[str, list[float]]) -> Iterator[Finding]:
    """Functions of envelopes, and shifts by one pre-fit error, that cannot describe the data at the start values."""
    likelihood, channel = likelihood_of(alone), alone.parts[0].name

    def cause(name: str, value: float | str) -> str:
        x = likelihood.vector({name: value})
        return "" if math.isfinite(likelihood.evaluate(x, VALUE).value) else likelihood.why_impossible(x)

    for name, choice in alone.choices.items():
        for option in () if choice.fixed else choice.options:
            if why := cause(name, option):
                yield Finding("impossible_function", channel, "", name, (), f"with {option!r}, {why}", 1.0)
    if math.isfinite(likelihood.evaluate(likelihood.start, VALUE).value):
        for name, ends in sides.items():
            for side, end in zip(("down", "up"), ends, strict=True):
                if why := cause(name, end):
                    yield Finding("impossible_variation", channel, "", name, (), f"{side}: {why}", 1.0)
