"""Shapes with lists, templates and other shapes among their arguments, in a config and in Python."""

import numpy as np
import pytest

import hepprof as hp

CONFIG = """\
observables:
  t: {range: [0, 4]}
  e: {range: [0.1, 0.5]}
parameters:
  a: {value: 0.4}
channels:
  c:
    type: unbinned
    data: events.csv
    components:
      all:
        events: 50
        shape: %s
shapes:
  flat: {type: uniform, observable: e}
  narrow: {type: gaussian, observable: t, mu: 1, sigma: 0.5}
  wide: {type: gaussian, observable: t, mu: 2, sigma: 1}
"""
T, E, A, shapes = hp.Observable("t", 0, 4), hp.Observable("e", 0.1, 0.5), hp.Parameter("a", 0.4), hp.shapes
RANDOM = np.random.default_rng(1)
EVENTS = {"t": RANDOM.uniform(0, 4, 50).round(3), "e": RANDOM.uniform(0.1, 0.5, 50).round(3)}
PEAKS, FLAT = [shapes.Gaussian(T, 1, 0.5), shapes.Gaussian(T, 2, 1)], shapes.Uniform(E)
COUNTS = np.histogram2d(EVENTS["t"], EVENTS["e"], [3, 2], [(0, 4), (0.1, 0.5)])
CASES = {
    "{type: histogram, observable: [t, e], histogram: {file: events.csv}, bins: [3, 2], order: 2, shift: [a, 0]}": (
        shapes.Histogram([T, E], COUNTS, order=2, shift=[A, 0])
    ),
    "{type: kernel_density, observable: [t, e], sample: events.csv, bandwidth: [0.5, 0.1], scale: [1, 1 + a]}": (
        shapes.KernelDensity([T, E], EVENTS, bandwidth=[0.5, 0.1], scale=[1, 1 + A])
    ),
    "{type: product, shapes: [flat, {type: morph, shapes: [narrow, wide], points: [0, 1], parameter: a, order: 3}]}": (
        FLAT * shapes.Morph(PEAKS, [0, 1], A, order=3)
    ),
    "{type: product, shapes: [flat, {type: sum, shapes: [narrow, wide], fractions: [a * e]}]}": (
        FLAT * shapes.Sum(PEAKS, [A * E])
    ),
    "{type: product, shapes: [flat, {type: decay, observable: t, tau: 1 + a, bias: 0, sigma: [e, 1], fractions: [0.8],"
    " two_sided: true, acceptance: {type: spline, observable: t, knots: [0, 4], coefficients: [1, 2, 3, 3]}}]}": (
        FLAT
        * shapes.Decay(
            T, 1 + A, 0, [E, 1], fractions=[0.8], two_sided=True, acceptance=shapes.Spline(T, [0, 4], [1, 2, 3, 3])
        )
    ),
}


@pytest.mark.parametrize("entry", CASES, ids=["histogram", "kernels", "morph", "fractions", "decay"])
def test_the_config_and_its_saved_model_give_the_python_shape(entry, tmp_path):
    np.savetxt(tmp_path / "events.csv", np.column_stack(list(EVENTS.values())), "%g", ",", header="t,e", comments="")
    (tmp_path / "config.yaml").write_text(CONFIG % entry)
    hp.save(hp.read(tmp_path / "config.yaml"), tmp_path / "model.json")
    (component,) = hp.read(tmp_path / "model.json").channels["c"].components
    assert component.shape.pdf(EVENTS) == pytest.approx(CASES[entry].pdf(EVENTS), rel=1e-12)
