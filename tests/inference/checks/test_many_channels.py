import numpy as np
import pytest
from scipy import stats

import hepprof as hp


def test_each_of_many_channels_without_constraints_gets_its_own_chi_square():
    values, mean = np.random.default_rng(1).normal(size=(30, 3)), hp.Parameter("mean", 0.0)
    model = hp.Model([hp.PointsChannel(f"c{i}", row, mean, errors=1) for i, row in enumerate(values)])
    test = hp.goodness_of_fit(model, workers=1)
    gains = [values.var() * 90 - np.delete(values, i, axis=0).var() * 87 for i in range(30)]
    assert [(one.statistic, one.dof) for one in test.channels.values()] == [
        (pytest.approx(g, abs=1e-4), 3) for g in gains
    ]


def test_many_unbinned_channels_get_bins_at_which_chi_square_holds():
    x, random = hp.Observable("x", 0, 1), np.random.default_rng(1)
    flat = [hp.Component("flat", hp.shapes.Uniform(x), hp.Parameter("n", 300))]
    model = hp.Model([hp.UnbinnedChannel(f"c{i}", random.random(random.poisson(300)), flat) for i in range(40)])
    test = hp.goodness_of_fit(model, workers=1)
    assert test.method == "asymptotic"
    assert stats.kstest([one.p_value for one in test.channels.values()], "uniform").pvalue > 0.01
