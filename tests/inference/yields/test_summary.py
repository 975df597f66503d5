import boost_histogram as bh

import hepprof as hp
from hepprof.model.parts import Channel


def test_yields_parameters_and_overflow():
    top = bh.Histogram(bh.axis.Regular(2, 0, 2)).fill([0.5, 1.5, 1.5, 7, 8])
    k = hp.Parameter("k", 2.0, bounds=(0, None))
    sample = hp.Sample("top", top, scale=3 * k, mc_stat=False, systematics=[hp.NormSys("lumi", 1.1)])
    summary = hp.inspect(hp.Model([hp.TemplateChannel("sr", [4, 9], [sample]), hp.Term("outside", k**2)], poi="k"))
    channel = summary.channels["sr"]
    assert (channel.bins, channel.observed, channel.samples["top"].events) == (2, 13, 18)
    assert channel.outside == {"sample 'top'": 2}
    assert [notice.code for notice in summary.warnings] == ["overflow"]
    assert summary.terms == ("outside",)
    assert summary.parameters["lumi"].constraint == "Gaussian(0, 1)"
    assert "of interest, free, in [0, inf]" in str(summary)


def test_an_unbinned_channel():
    m = hp.Observable("m", 0, 10)
    peak = hp.Component("peak", hp.shapes.Gaussian(m, mu=5, sigma=1), 2 * hp.Parameter("n", 4.0))
    model = hp.Model([hp.UnbinnedChannel("gg", data={"m": [4, 5, 6, 11]}, components=[peak])])
    channel = hp.inspect(model).channels["gg"]
    assert (channel.bins, channel.observed, channel.samples["peak"].events) == (None, 3, 8)
    assert channel.outside == {"the data": 1}


def test_a_channel_of_an_unknown_kind_is_listed():
    class Exotic(Channel):
        name = "exotic"

        def declared_parameters(self):
            return [hp.Parameter("x", 1.0)]

        def with_data(self, data):
            return self

    assert "channel exotic" in str(hp.inspect(hp.Model([Exotic()])))
