import numpy as np
import pytest
from scipy.interpolate import CubicSpline

from hepprof.errors import ModelError
from hepprof.model.shapes.tables import natural_spline


@pytest.mark.parametrize("size", [2, 3, 4, 5, 40])
def test_it_is_scipys(size):
    random = np.random.default_rng(size)
    knots, values = random.uniform(0.01, 3, size).cumsum(), random.normal(size=size)
    assert natural_spline(knots, values) == pytest.approx(CubicSpline(knots, values, bc_type="natural").c, abs=1e-9)


@pytest.mark.parametrize(
    ("knots", "values"), [([1], [1]), ([1, 1, 2], [1, 2, 3]), ([1, 2], [1, np.nan]), ([1, 2, 3], [1, 2])]
)
def test_bad_points_are_refused(knots, values):
    with pytest.raises(ModelError, match="rising points"):
        natural_spline(np.array(knots, float), np.array(values, float))
