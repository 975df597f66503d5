"""Densities at six points, as ROOT 6.38 gives them."""

import numpy as np
import pytest
from support.shape_cases import X

from hepprof.model import shapes

AT = [1.2, 3.1, 4.4, 5.3, 6.6, 8.7]
SIMULATED = [shapes.Gaussian(X, 4, 0.4), shapes.Gaussian(X, 5, 0.5), shapes.BifurcatedGaussian(X, 6, 0.8, 0.4)]
CASES = {
    "hypatia, closed": (
        shapes.Hypatia(X, -2.5, 0, 0.1, 1.2, 5, 1.5, 2, 2, 3),
        [0.00147540647, 0.0136489159, 0.339521916, 0.604919438, 0.0385522865, 0.00118134832],
    ),
    "hypatia": (
        shapes.Hypatia(X, -1.3, 0.4, -0.2, 0.8, 5, 1.5, 2, 2, 3),
        [0.0092283105, 0.0404036114, 0.370343818, 0.527043637, 0.0288081697, 0.00189241979],
    ),
    "hypatia, positive": (
        shapes.Hypatia(X, 2, 0.005, 0, 0.8, 5, 1.5, 2, 2, 3),
        [0.0100990951, 0.0435027127, 0.334264517, 0.495345977, 0.0548761448, 0.00396961984],
    ),
    "novosibirsk": (
        shapes.Novosibirsk(X, 5, 1.1, 0.2),
        [0.0107651491, 0.117617151, 0.314732536, 0.346588242, 0.0801528689, 4.57646567e-08],
    ),
    "log-normal": (
        shapes.LogNormal(X, 4, 0.4),
        [0.00915917174, 0.268402876, 0.225186856, 0.150165468, 0.0705398898, 0.0177574884],
    ),
    "gamma": (
        shapes.Gamma(X, 3.5, 1.2),
        [0.0981369253, 0.216097945, 0.175546593, 0.1320473, 0.0773417514, 0.0268124779],
    ),
    "decay": (
        shapes.Decay(X, 1.5, [0.1, -0.2], [0.3, 0.9], 2, 0.3, 1.1, -0.5, 0.4, -0.6, fractions=[0.7]),
        [0.33148358, 0.260587176, 0.0417506528, 0.0491051405, 0.0225465024, 0.00729812307],
    ),
    "decay, two-sided": (
        shapes.Decay(X, 1.5, 5, 0.3, 2, 0.3, 1.1, -0.5, 0.4, -0.6, two_sided=True),
        [0.0532312715, 0.0645705997, 0.361227742, 0.273728119, 0.0692940012, 0.0195395528],
    ),
    "histogram": (
        shapes.Histogram(X, [2, 6, 9, 3, 1], np.linspace(1, 9, 6), order=1),
        [0.0595238095, 0.15625, 0.234375, 0.234375, 0.0892857143, 0.0297619048],
    ),
    "morph": (
        shapes.Morph(SIMULATED, [1, 2, 3], 2.3, "moments"),
        [1.34062104e-09, 0.000875516649, 0.236863669, 0.735969346, 0.0185680746, 2.6854147e-10],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_density_is_roofits(name):
    shape, expected = CASES[name]
    assert shape.pdf(AT) == pytest.approx(expected, rel=2e-6, abs=1e-9)
