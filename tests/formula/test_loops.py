"""Sums in machine code, which are reordered, multiplied out and share logarithms, against plain NumPy."""

import math

import numpy as np
import pytest

import hepprof as hp
from hepprof.formula.compile.kernel import Graph, Outputs
from hepprof.formula.derivatives import tangents
from hepprof.formula.nodes import Constant, Symbol

W, F, X, A, B = map(Symbol, "wfxab")


def summed(formulas):
    return Outputs(formulas, [Constant(0)] * len(formulas))


@pytest.mark.parametrize("rows", [*range(19), 64, 1001])
def test_every_number_of_rows_is_stored_and_summed_whole(rows):
    x, graph = np.random.default_rng(rows).uniform(1, 2, rows), Graph([A * hp.log(X), A / (X - 1), A * X])
    expected = np.array([3 * np.log(x), 3 / (x - 1), 3 * x])  # the second is infinite in lanes without a row
    assert graph.values({"x": x, "a": 3}, "compiled") == pytest.approx(expected, rel=1e-14)
    assert graph.values({"x": x, "a": 3}, "compiled", summed) == pytest.approx(expected.sum(axis=1), rel=1e-13)


@pytest.mark.parametrize("run", [1, 5, 40, 1000])
@pytest.mark.parametrize("decades", [0.1, 30, 307])
def test_a_sum_of_logarithms_holds_for_any_weights_and_sizes(run, decades):
    random = np.random.default_rng(run)
    w, f = random.normal(1, 1, 1000 // run).repeat(run), 10 ** random.uniform(-decades, decades, 1000)
    f[17] = 5e-324
    (found,) = Graph([W * hp.log(F) + W]).values({"w": w, "f": f}, "compiled", summed)
    assert found == pytest.approx(math.fsum(w * np.log(f) + w), abs=1e-14 * abs(w * np.log(f)).sum())


@pytest.mark.parametrize("row", [0, 9, 31, 32, 42])
def test_an_impossible_row_spoils_the_sum_of_logarithms(row):
    def total(*values):
        f = np.full(51, 1.5)
        f[row : row + 8 * len(values) : 8] = values  # in one lane, where they would be multiplied
        return Graph([W * hp.log(F)]).values({"w": np.ones(51), "f": f}, "compiled", summed)[0]

    assert (total(0.0), total(math.inf)) == (-math.inf, math.inf)
    assert np.isnan([total(-1.0), total(-1.0, -1.0), total(math.nan), total(0.0, math.inf)]).all()


def test_derivatives_that_are_multiplied_out_keep_their_digits_far_from_zero():
    def with_derivatives(formulas):
        first = list(tangents(formulas, {"0", "1", "2"})[0].values())
        return summed([*formulas, *first, *(s for own in tangents(first, {"0", "1", "2"}) for s in own.values())])

    graph = Graph([hp.exp(-0.5 * ((X - A) / B) ** 2) / B])
    named = {"x": 1e9 + np.random.default_rng(0).normal(0, 2, 333), "a": 1e9 + 0.5, "b": 1.5}
    found, expected = (graph.values(named, route, with_derivatives) for route in ("compiled", "numpy"))
    assert len(found) == 13
    assert found == pytest.approx(expected, rel=1e-11)
