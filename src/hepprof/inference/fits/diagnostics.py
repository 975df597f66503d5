"""What a reviewer would ask about a minimum."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.inference.result import Notice
from hepprof.likelihood.likelihood import Likelihood
from hepprof.minimize.covariance import Uncertainty, uncertainty
from hepprof.minimize.fitter import Fitter
from hepprof.minimize.local.local import Minimum
from hepprof.tables import listing

_SHARED_DENSITY_LEVEL = 0.01


def review(
    fitter: Fitter, minimum: Minimum, spread: Uncertainty | None = None, ignore: Collection[int] = ()
) -> Iterator[Notice]:
    """Bounds reached, flat directions, and the channels' own remarks. `ignore` lists parameters expected at a bound."""
    likelihood, x = fitter.likelihood, minimum.x
    names, problem = likelihood.names, minimum.problem
    for index in ((x <= fitter.lower) | (x >= fitter.upper)).nonzero()[0].tolist():
        is_free = not problem.held[index] if index < likelihood.outer else problem.profiled[index - likelihood.outer]
        if is_free and index not in ignore:
            side = "lower" if x[index] <= fitter.lower[index] else "upper"
            yield Notice("at_bound", f"{names[index]!r} is at its {side} bound, {x[index]:g}")
        if not fitter.lower[index] <= x[index] <= fitter.upper[index]:
            yield Notice("outside_bounds", f"{names[index]!r} is fixed at {x[index]:g}, outside its bounds")
    if len(unused := (likelihood.unused > likelihood.fixed).nonzero()[0]):
        held = listing([names[index] for index in unused])
        yield Notice("masked", f"only masked channels depend on {held}, held at the start value")
    metric = minimum.metric
    if spread is None and (not metric.regular or np.count_nonzero(metric.pinned > problem.pinned(minimum.point))):
        spread = uncertainty(minimum)
    for group in spread.flat if spread else ():
        members = listing([names[index] for index in group])
        cause = f"{members} has no effect" if len(group) == 1 else f"the data cannot tell {members} apart"
        yield Notice("flat_direction", f"{cause}: the likelihood is flat along that direction")
    if spread and spread.approximate:
        yield Notice("kink", "the minimum is at a kink, where -ln L has no second derivative")
    for evaluator, data in zip(likelihood.evaluators, likelihood.data.parts, strict=True):
        yield from (Notice(*remark) for remark in evaluator.remarks_at(minimum.point, data) if remark[0] != "punzi")
    yield from _unshared_densities(likelihood, x)


def conditional_channels(likelihood: Likelihood) -> list[tuple[Any, Any]]:
    """Each channel that is declared with `conditional=`, and its events."""
    pairs = zip(reversed(likelihood.parts), reversed(likelihood.data.parts), strict=False)
    return [pair for pair in pairs if getattr(getattr(pair[0], "expectation", None), "conditional", ())][::-1]


def _unshared_densities(likelihood: Likelihood, x: Floats) -> Iterator[Notice]:
    for channel, events in conditional_channels(likelihood):
        # Imported here, so that a fit of templates does not load the shapes.
        from hepprof.inference.fits.shared_density import shared_density_p_value
        from hepprof.model.parametric.envelope import with_choices

        values = dict(zip(likelihood.names, x.tolist(), strict=True))
        expectation = with_choices(channel, values).expectation
        if (p_value := shared_density_p_value(expectation, values, events)) < _SHARED_DENSITY_LEVEL:
            yield Notice(
                "punzi",
                f"channel {channel.name!r}: the components do not share one density of "
                f"{listing([o.name for o in expectation.conditional])} (p = {p_value:.2g}), so this fit is biased. "
                "Give each its own in place of conditional=; hp.punzi_check shows the densities",
            )
