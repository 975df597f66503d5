"""What a reviewer would ask about a minimum."""

from collections.abc import Collection, Iterator

import numpy as np

from hepprof.inference.result import Notice
from hepprof.minimize.covariance import Uncertainty, uncertainty
from hepprof.minimize.fitter import Fitter
from hepprof.minimize.local.local import Minimum
from hepprof.minimize.local.metric import EigenMetric
from hepprof.tables import listing


def review(
    fitter: Fitter, minimum: Minimum, spread: Uncertainty | None = None, ignore: Collection[int] = ()
) -> Iterator[Notice]:
    """Bounds reached, flat directions, and the channels' own remarks. `ignore` are bounds that are expected."""
    likelihood, x = fitter.likelihood, minimum.x
    names, free = likelihood.names, np.concatenate([~minimum.problem.held, minimum.problem.profiled])
    for index in (free & ((x <= fitter.lower) | (x >= fitter.upper))).nonzero()[0]:
        if index not in ignore:
            side = "lower" if x[index] <= fitter.lower[index] else "upper"
            yield Notice("at_bound", f"{names[index]!r} is at its {side} bound, {x[index]:g}")
    for index in ((x < fitter.lower) | (x > fitter.upper)).nonzero()[0]:
        yield Notice("outside_bounds", f"{names[index]!r} is fixed at {x[index]:g}, outside its bounds")
    if len(unused := (likelihood.unused & ~likelihood.fixed).nonzero()[0]):
        held = listing([names[index] for index in unused])
        yield Notice("masked", f"only masked channels depend on {held}, held at the start value")
    inert = minimum.metric.pinned & ~minimum.problem.pinned(minimum.point)
    if spread is None and (isinstance(minimum.metric, EigenMetric) or inert.any()):
        spread = uncertainty(minimum)
    for group in spread.flat if spread else ():
        members = listing([names[index] for index in group])
        cause = f"{members} has no effect" if len(group) == 1 else f"the data cannot tell {members} apart"
        yield Notice("flat_direction", f"{cause}: the likelihood is flat along that direction")
    if spread and spread.approximate:
        yield Notice("kink", "the minimum is at a kink, so the errors are approximate; use a profile interval")
    for code, message in likelihood.remarks(x):
        yield Notice(code, message)
