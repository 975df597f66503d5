"""What a channel would look like with each other function of its envelopes."""

from contextlib import suppress

from hepprof.errors import FitError
from hepprof.inference.fits.fit import FitResult
from hepprof.inference.submodels import rebuilt
from hepprof.minimize.fitter import Fitter
from hepprof.model.model import Model
from hepprof.model.parameters import parameters_in
from hepprof.model.parametric.channel import ParametricChannel
from hepprof.model.parametric.envelope import envelopes_in


def rival_fits(model: Model, channel: ParametricChannel, result: FitResult) -> dict[str, dict[str, float]]:
    """By function, the channel's parameters once that function and its yield are refitted and all else is held.

    A function that cannot describe the data is left out.
    """
    if not (envelopes := envelopes_in(channel)):
        return {}
    alone, found = rebuilt(model, [channel]), {}
    for envelope in envelopes:
        yields = parameters_in(c.events for c in channel.components if envelope in c.shape.walk())
        own = {symbol.name for symbol in (*envelope.symbols, *yields)} - {model.poi, *model.measurements()}
        free = {name for name in own if name in result.inactive or result.errors.get(name) != 0}
        fitter = Fitter.of(alone)
        held = {i: result.values[n] for i, n in enumerate(fitter.likelihood.names) if n in result.values.keys() - free}
        for option, function in enumerate(envelope.functions):
            with suppress(FitError):
                best = fitter.minimize(held | {fitter.likelihood.index(envelope.name): float(option)})
                found[f"{envelope.name}: {function}" if len(envelopes) > 1 else function] = fitter.named(best.x)
    return found
