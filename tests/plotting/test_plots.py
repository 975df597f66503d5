"""Figures show the result's numbers, keep names as text, and touch no global state."""

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib.text import Text
from support.models import counting

import hepprof as hp
from hepprof.plotting.dispatch import write_plots
from hepprof.plotting.stack import poisson_interval

NAMES = ["t#bar{t}", "a_b$", "_x", r"$\nosuch{$", "漢\n字", "x" * 300]


def awkward(strength=1.0):
    mu, edges = hp.Parameter(r"$\mu", 1.0), [0, 1, 3, 10]
    samples = [hp.Sample("signal", strength * np.array([5, 30, -4]), scale=mu)]
    samples += [hp.Sample(name, [40, 20, 10], systematics=[hp.NormSys(name, 1.6)]) for name in NAMES]
    channels = [
        hp.TemplateChannel(name, [250, 160, 50], samples, edges=edges, label="$a^") for name in ("../x", "../X")
    ]
    square = hp.TemplateChannel("summary", np.full((2, 3), 30), [hp.Sample("_x", np.full((2, 3), 28))])
    return hp.Model([*channels, square], poi=mu)


MODEL = awkward()
SMALL = counting([10], [50], [65], [hp.NormSys("a_b$", 1.2)])
RESULTS = {
    "fit": lambda: hp.fit(MODEL),
    "prefit": lambda: hp.predict(MODEL.mask("../X")),
    "scan": lambda: hp.scan(MODEL, points=15),
    "scan2d": lambda: hp.scan2d(MODEL, MODEL.poi, "a_b$", points=5),
    "contour": lambda: hp.contour(MODEL, MODEL.poi, "a_b$", points=8),
    "interval": lambda: hp.interval(MODEL),
    "cls": lambda: hp.cls_scan(MODEL, points=6),
    "hypotest": lambda: hp.hypotest(counting([3], [2], [3]), toys=100, workers=1),
    "limit": lambda: hp.limit(MODEL, blind=True, quantiles=[0.05, 0.3, 0.95]),
    "limits": lambda: hp.limits({100: MODEL, 200: awkward(0.05)}),
    "significance": lambda: hp.significance(MODEL),
    "impacts": lambda: hp.impacts(MODEL, workers=1),
    "breakdown": lambda: hp.breakdown(MODEL, groups={"a_b$": "_x"}, workers=1),
    "goodness": lambda: hp.goodness_of_fit(MODEL, toys=20, workers=1),
    "compatibility": lambda: hp.compatibility(MODEL, workers=1),
    "marginal": lambda: hp.marginal(SMALL),
    "comparison": lambda: hp.profile_vs_marginal(SMALL),
    "toys": lambda: hp.toy_study(SMALL, toys=30, workers=1),
    "validation": lambda: hp.validate(
        counting([1, 1], [9, 4], [9, 5], [hp.HistoSys("a_b$", [9, 8])], variances=[1, 1])
    ),
}


def texts(figure):
    return [text.get_text() for text in figure.findobj(Text) if text.get_text()]


@pytest.mark.parametrize("kind", RESULTS)
def test_every_result_draws_without_complaint_or_side_effect(kind, tmp_path, caplog):
    original = RESULTS[kind]()
    hp.save(original, tmp_path / "saved.json")
    result = hp.load(tmp_path / "saved.json")
    (tmp_path / "saved.json").unlink()
    assert str(result) == str(original)
    with mpl.rc_context({"text.usetex": True, "font.size": 40}):
        before = mpl.rcParams.copy()
        paths = write_plots(result, tmp_path, "../a b", formats=["png"])
        assert dict.__eq__(mpl.rcParams.copy(), before)
    assert paths
    assert sorted(paths) == sorted(tmp_path.iterdir())
    assert len({path.name.lower() for path in paths}) == len(paths)
    assert not [record for record in caplog.records if record.levelname == "WARNING"]
    assert not mpl._pylab_helpers.Gcf.get_all_fig_managers()


@pytest.mark.parametrize("kind", ["prefit", "scan", "contour", "cls", "limits", "goodness", "marginal", "toys"])
def test_legends_cover_no_data(kind):
    axes = hp.plot(RESULTS[kind]()).axes[0]
    floor = axes.transData.inverted().transform(axes.get_legend().get_window_extent().min)[1]
    assert axes.dataLim.y1 <= floor


def test_names_stay_text_and_labels_may_be_mathtext():
    figure = hp.plot(hp.predict(MODEL), view="../x", labels={"signal": r"$\tilde{g}$"})
    assert {"t#bar{t}", r"a_b\$", "_x", r"\$\nosuch{\$", r"\u6f22\n\u5b57", r"$\tilde{g}$"} <= set(texts(figure))
    with pytest.raises(hp.ModelError, match="not valid mathtext"):
        hp.plot(hp.predict(MODEL), xlabel=r"$\nosuch$")


def test_a_stack_shows_events_per_width_and_no_blind_data():
    prediction = hp.predict(MODEL.mask("../X"))
    (points,) = hp.plot(prediction, view="../x").axes[0].containers
    assert list(points[0].get_ydata()) == pytest.approx([250, 80, 50 / 7])
    assert not hp.plot(prediction, view="../X").axes[0].containers


def test_poisson_errors_are_garwoods():
    low, high = poisson_interval(np.array([0.0, 1.0, 10.0]))
    assert (*low, *high) == pytest.approx([0, 0.173, 6.891, 1.841, 3.300, 14.267], abs=1e-3)


def test_a_scan_states_its_interval():
    mu = hp.Parameter("mu", 0.0)
    scan = hp.scan(hp.Model([hp.Term("gauss", 2 * (mu - 3) ** 2)], poi="mu"))
    assert "mu = 3.000 ± 0.500" in texts(hp.plot(scan))


def test_no_experiment_is_claimed_unless_given():
    result = RESULTS["interval"]()
    stamped = hp.plot(result, experiment="DEMO", status="Internal", luminosity=140, energy=13.6)
    assert set(texts(stamped)) - set(texts(hp.plot(result))) == {"DEMO", "Internal", "140 fb$^{-1}$ (13.6 TeV)"}


def test_many_parameters_go_on_pages(tmp_path):
    systematics = [hp.NormSys(f"systematic_{i}", 1.01) for i in range(90)]
    fit = hp.fit(counting(np.arange(50), [100] * 50, [120] * 50, systematics, variances=[9] * 50))
    pages = [texts(hp.plot(fit, view=view)) for view in ("pulls", "pulls_2", "pulls_3")]
    assert {item.name for item in systematics} <= {text for page in pages for text in page}
    assert "Parameters of single bins" in texts(hp.plot(fit, view="bin_pulls"))


def test_files(tmp_path):
    result = RESULTS["significance"]()
    pdf, png = write_plots(result, tmp_path / "new", "z")
    assert (pdf.name, pdf.read_bytes()[:4], png.read_bytes()[1:4]) == ("z.pdf", b"%PDF", b"PNG")
    assert hp.plot(result, tmp_path / "again.pdf")._repr_png_()[1:4] == b"PNG"
    assert write_plots(result, tmp_path / "other", "z")[0].read_bytes() == pdf.read_bytes()
    hp.plot(result, tmp_path / "once more.pdf")
    assert (tmp_path / "again.pdf").read_bytes() == (tmp_path / "once more.pdf").read_bytes()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lumi": 1}, "did you mean 'luminosity'"),
        ({"view": "pull"}, "did you mean 'pulls'"),
        ({"path": "plot.txt"}, "must end in"),
        ({"colors": {"top": "reddish"}}, "colour of 'top'"),
        ({"labels": ["top"]}, "must be a dict"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(hp.HepprofError, match=message):
        hp.plot(hp.fit(MODEL), **options)
