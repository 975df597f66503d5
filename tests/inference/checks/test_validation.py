"""Each suspect input is found, and named by channel, sample and bin."""

import boost_histogram as bh
import pytest
from support.models import codes, counting

import hepprof as hp


def found(model):
    return [(f.code, f.channel, f.sample, f.systematic, f.bins) for f in hp.validate(model).findings]


def test_a_sound_model_has_no_findings():
    systematics = [hp.NormSys("rate", 1.1), hp.HistoSys("shape", [105, 48], [95, 52])]
    assert found(counting([3, 5], [100, 50], [99, 60], systematics, variances=[10, 5])) == []


@pytest.mark.parametrize(
    ("systematic", "expected"),
    [
        (hp.HistoSys("x", [100, 50], [100, 50]), [("no_effect", ())]),
        (hp.HistoSys("x", [110, 55], [110, 55]), [("identical_variations", ())]),
        (hp.HistoSys("x", [110, 55], [90, 52]), [("same_sign", (1,))]),
        (hp.NormSys("x", 1.1, 1.05), [("same_sign", ())]),
        (hp.HistoSys("x", [110, 55]), [("one_sided", ())]),
        (hp.HistoSys("x", [110, 55], [100, 50]), [("one_sided", ())]),
        (hp.HistoSys("x", [110, 55], [0, 0]), [("empty_variation", ())]),
        (hp.HistoSys("x", [110, 55], [90, -1]), [("negative_variation", (1,)), ("large_variation", (1,))]),
        (hp.NormSys("x", 2.0), [("large_variation", ())]),
    ],
)
def test_variations(systematic, expected):
    model = counting([3, 5], [100, 50], [99, 60], [systematic])
    assert found(model) == [(code, "sr", "background", "x", bins) for code, bins in expected]


def test_bins():
    model = counting([1, 0, 0, 2, 0, 1], [9, 0, 0, 0, -1, 4], [9, 0, 2, 1, 0, 5], variances=[1, 0, 0, 0, 0, 4])
    assert {(code, bins) for code, _, _, _, bins in found(model)} == {
        ("empty_bin", (1,)),
        ("impossible_bin", (2,)),
        ("signal_without_background", (3,)),
        ("negative_total", (4,)),
        ("negative_yield", (4,)),
        ("poor_mc_statistics", (5,)),
    }
    assert codes(hp.validate(model)) == {"impossible_start"}


def test_overflow_is_stated_but_not_that_of_masked_data():
    data, sample = bh.Histogram(bh.axis.Regular(2, 0, 2)), bh.Histogram(bh.axis.Regular(2, 0, 2))
    data.fill([0.5] * 50 + [1.5] * 50 + [3] * 17)
    sample.fill([0.5] * 50 + [1.5] * 50 + [-1] * 4)
    model = hp.Model([hp.TemplateChannel(name, data, [hp.Sample("b", sample)]) for name in ("cr", "sr")])
    messages = {(f.channel, f.sample): f.message.split()[0] for f in hp.validate(model.mask("sr")).findings}
    assert messages == {("cr", ""): "17", ("cr", "b"): "4", ("sr", "b"): "4"}


def test_a_plotted_variation_joins_its_shape_and_normalisation():
    model = counting([3, 5], [100, 50], [99, 60], [hp.HistoSys("x", [110, 40]), hp.NormSys("x", 1.25)])
    (varied,) = hp.validate(model).variations
    assert (*varied.up, *varied.down) == pytest.approx([137.5, 50, 72, 48])
