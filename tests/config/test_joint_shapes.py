"""Regions, simulations and amplitudes in a config give the models that Python gives."""

import numpy as np
import pytest

import hepprof as hp

HEAD = """
observables: {x: {range: [0.4, 3.0]}, y: {range: [0.39, 3.0]}}
parameters: {a: {value: 0.4}}
channels:
  c:
    type: unbinned
    extended: false
    data: {values: {x: [0.8, 1.1, 1.6, 2.9], y: [1.9, 0.8, 1.2, 2.9]}}
    components:
      s:
        events: 1
        shape: """
X, Y, A = hp.Observable("x", 0.4, 3), hp.Observable("y", 0.39, 3), hp.Parameter("a", 0.4)
PLOT = hp.amplitudes.DalitzPlot(1.865, [0.494, 0.1396, 0.135], [X, Y], radius=1.5)
DALITZ = "{observables: [x, y], parent: 1.865, daughters: [0.494, 0.1396, 0.135], radius: 1.5}"
FLATTE = hp.amplitudes.flatte(PLOT.s23, 0.98, [0.2, 0.6], [[0.14, 0.14], [0.49, 0.49]])
SIMULATED = {"x": [1.0, 2.0, 0.7], "y": [1.0, 0.5, 2.2], "w": [1.0, 2.0, 0.5]}


def read(tmp_path, shape):
    (tmp_path / "config.yaml").write_text(HEAD + shape)
    return hp.read(tmp_path / "config.yaml")


@pytest.mark.parametrize(
    ("entry", "shape"),
    [
        (
            f"{{type: coherent_sum, dalitz: {DALITZ}, efficiency: 2 + x, region: y > 0.6, amplitudes: {{"
            "K: {pair: [1, 2], mass: 0.89, width: 0.05, spin: 1, coefficient: 1j * a}, "
            "f: {pair: [2, 3], mass: 0.98, flatte: {couplings: [0.2, 0.6], channels: [[0.14, 0.14], [0.49, 0.49]]}}}}",
            hp.shapes.CoherentSum(
                [X, Y], {"K": 1j * A * PLOT.resonance((1, 2), 0.89, 0.05, 1), "f": FLATTE}, 2 + X, Y > 0.6
            ),
        ),
        (
            f"{{type: formula, observable: [x, y], expression: 1 + a * x, "
            f"simulation: {{values: {SIMULATED}, weight: w}}}}",
            hp.shapes.Formula([X, Y], 1 + A * X, simulation=SIMULATED, weights="w"),
        ),
        (
            f"{{type: restricted, region: [{DALITZ}, x < 2], shape: {{type: product, shapes: ["
            "{type: uniform, observable: y}, "
            "{type: truncated, lower: 0.5, shape: {type: exponential, observable: x, c: a}}]}}",
            hp.shapes.Formula([X, Y], hp.exp(A * X), region=PLOT.region & (X < 2) & (X > 0.5)),
        ),
    ],
)
def test_entries(tmp_path, entry, shape):
    model = read(tmp_path, entry)
    events = {"x": [0.8, 1.1, 1.6, 2.9], "y": [1.9, 0.8, 1.2, 2.9]}
    densities = [shape.pdf(events, {"a": a}) for a in (0.2, 0.9)]
    first, second = (-np.log(own[own > 0]).sum() for own in densities)
    assert hp.nll(model, {"a": 0.2}) - hp.nll(model, {"a": 0.9}) == pytest.approx(first - second, abs=1e-5)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("{type: coherent_sum, observable: [x, y], amplitudes: {K: {pair: [1, 2], mass: a, width: 1}}}", "'dalitz'"),
        (f"{{type: coherent_sum, dalitz: {DALITZ}, amplitudes: {{K: {{pair: [1, 2], mass: a}}}}}}", "either a 'width'"),
        (f"{{type: coherent_sum, dalitz: {DALITZ}, amplitudes: {{K: {{pair: [1, 2], mas: a}}}}}}", "mean 'mass'"),
        ("{type: formula, observable: [x, y], expression: a * x, region: x < a}", "only observables"),
    ],
)
def test_mistakes_name_their_line(tmp_path, entry, message):
    with pytest.raises(hp.HepprofError, match=f"config.yaml:12: .*{message}"):
        read(tmp_path, entry)
