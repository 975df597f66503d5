"""For callers that have not moved to `Fitter.other_minima`."""

from typing import Any

import numpy as np

from hepprof.minimize.local.local import Minimum


def other_minima(minimum: Minimum, within: float) -> list[tuple[int, Minimum]]:
    import importlib

    own = minimum.problem.likelihood
    fitter: Any = importlib.import_module("hepprof.minimize.fitter").Fitter
    others = fitter(own, minimum.x, own.fixed, own.lower, own.upper, "newton+migrad").other_minima(
        minimum, within, True
    )
    scale = np.sqrt(abs(minimum.curvature.diagonal()))
    return [(int((abs(other.x - minimum.x)[: len(scale)] * scale).argmax()), other) for other in others]
