"""The confidence sets of ratios whose denominator is compatible with 0, against the image of the ellipse."""

import math

import numpy as np
import pytest

import hepprof as hp

ANGLES = np.linspace(0, 2 * np.pi, 20_001)


@pytest.mark.parametrize(
    ("ratio", "bounds"),
    [
        (lambda a, b: a**3 / b, (None, None)),
        (lambda a, b: a / (b + b**3), (None, None)),
        (lambda a, b: 1 - 2 * (a / b), (None, None)),
        (lambda _, b: 1 / b, (None, None)),
        (lambda a, b: a / b, (-30, 30)),
    ],
)
def test_both_pieces_are_found(ratio, bounds):
    measured = 2.5, 1.5
    a, b = (hp.Parameter(name, 1.0, bounds=bounds) for name in "ab")
    model = hp.Model([hp.PointsChannel("points", measured, [a, b], errors=1.0)])
    top, bottom = measured[0] + 2 * np.cos(ANGLES), measured[1] + 2 * np.sin(ANGLES)
    low, high = sorted((ratio(top[own], bottom[own]) for own in (bottom < 0, bottom > 0)), key=np.median)
    found = hp.interval(model, ratio(a, b), cl=math.erf(math.sqrt(2)), method="profile").intervals
    assert np.ravel(found) == pytest.approx([-math.inf, low.max(), high.min(), math.inf], rel=2e-3, abs=2e-3)
