"""A formula of many parameters, run as linked pieces, against its symbolic derivatives."""

import numpy as np
import pytest

import hepprof as hp
from hepprof.formula.compile.linked import scalar_routine
from hepprof.formula.interpolation import shift
from hepprof.likelihood.evaluation import HESSIAN
from hepprof.likelihood.likelihood import Likelihood

THETAS = [hp.Parameter(f"t{i}", 0.0, constraint=hp.constraints.Gaussian(0, 1)) for i in range(50)]
SIZES = np.random.default_rng(1).uniform(-0.05, 0.05, (2, len(THETAS))).tolist()
R = hp.Parameter("r", 1.0)
EXPONENT = sum(shift(theta, up, down, 0.5) for theta, up, down in zip(THETAS, *SIZES, strict=True))
INNER = sum(size * theta for size, theta in zip(SIZES[0], THETAS[10:40], strict=False))
YIELDS = {
    "log-normal": 20 * R * hp.exp(EXPONENT),
    "bare sum": 20 + EXPONENT + R * THETAS[3],
    "nested": 20 * hp.sqrt(4 + EXPONENT + hp.sin(INNER) * R) * hp.exp(INNER * THETAS[20]),
}


@pytest.mark.parametrize("name", YIELDS)
def test_compiled_pass_is_the_python_one(name):
    x = hp.Observable("x", 0, 1)
    channel = hp.BinnedChannel("c", [9, 14], [hp.Component("s", hp.shapes.Exponential(x, R), YIELDS[name])])
    likelihood = Likelihood(hp.Model([channel]))
    point = np.random.default_rng(2).uniform(0.1, 0.9, len(likelihood.names))
    assert scalar_routine(YIELDS[name]).routine.tables
    assert likelihood.compiled is not None
    compiled = likelihood.evaluate(point, HESSIAN)
    likelihood.cache["compiled"] = None
    plain = likelihood.evaluate(point, HESSIAN)
    assert compiled.value == pytest.approx(plain.value, rel=1e-12)
    assert compiled.gradient == pytest.approx(plain.gradient, abs=1e-11)
    assert compiled.curvature == pytest.approx(plain.curvature, abs=1e-11)
