"""Several results in one figure, the user's own axes, and the options of a stack."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import optimize, stats
from support.models import counting

import hepprof as hp
from hepprof.cli import main
from hepprof.plotting.stack import significances

MODEL = counting([10, 20], [100, 80], [118, 95], [hp.NormSys("n", 1.05)])


def stacked(mask=()):
    samples = [hp.Sample(name, counts, variances=counts) for name, counts in {"a": [30, 9, 3], "b": [8, 4, 2]}.items()]
    channels = [hp.TemplateChannel(name, [40, 20, 4], samples, edges=[0, 1, 2, 50]) for name in ("sr", "vr")]
    return hp.predict(hp.Model(channels).mask(*mask), blind=False)


def legend(figure):
    return [text.get_text() for text in figure.axes[0].get_legend().get_texts()]


def test_overlaid_scans_keep_their_curves_and_labels():
    scans = {"Observed": hp.scan(MODEL), r"Expected, $\mu = 1$": hp.scan(hp.asimov(MODEL))}
    figure = hp.plot(scans)
    assert [label.partition(":")[0] for label in legend(figure)] == list(scans)
    lowest = [line.get_xdata()[np.nanargmin(line.get_ydata())] for line in figure.axes[0].lines[-2:]]
    assert lowest == pytest.approx([scan.best_fit for scan in scans.values()], abs=0.05)


@pytest.mark.parametrize(
    "compute",
    [
        hp.limit,
        lambda model: hp.interval(model, method="profile"),
        lambda model: hp.contour(model, "mu", "n", points=8),
        lambda model: hp.limits({1: model, 2: model}),
    ],
)
def test_other_kinds_are_overlaid_by_name(compute):
    figure = hp.plot({"first": (result := compute(MODEL)), "second": result})
    assert "second" in [*legend(figure), *(label.get_text() for label in figure.axes[0].get_yticklabels())]


def test_results_that_cannot_share_a_figure_are_refused():
    with pytest.raises(hp.ModelError, match="confidence levels differ"):
        hp.plot({"a": hp.limit(MODEL), "b": hp.limit(MODEL, cl=0.9)})
    with pytest.raises(hp.ModelError, match="several of one kind"):
        hp.plot({"a": hp.limit(MODEL), "b": hp.fit(MODEL)})


def test_figures_go_into_the_users_axes():
    figure = Figure(figsize=(10, 4))
    left, right = figure.subplots(1, 2)
    assert hp.plot(hp.scan(MODEL), ax=left, xlim=(0, 2)) is hp.plot(stacked(), view="sr", ax=right) is figure
    assert (left.get_xlim(), len(right.child_axes), tuple(figure.get_size_inches())) == ((0, 2), 2, (10, 4))
    with pytest.raises(hp.ModelError, match="give one axes or as many"):
        hp.plot(hp.scan(MODEL), ax=[left, right])


def test_the_options_of_a_stack():
    figure = hp.plot(stacked(), view="sr", order=["a"], ratio_lim=(0, 3), ylim=(1, 500), log=True)
    assert legend(figure)[1:3] == ["b", "a"]
    assert [axes.get_ylim() for axes in figure.axes] == [(1, 500), (0, 3)]
    assert figure.axes[1].get_xscale() == "linear"
    assert hp.plot(stacked(), view="sr", equal_bins=True).axes[1].get_xscale() == "function"
    assert hp.plot(stacked(["vr"]), view="summary_validation").axes[1].get_ylabel() == "Significance"


@pytest.mark.parametrize(("count", "expected", "error"), [(20, 10, 3), (0, 4, 1), (7, 12, 0), (3, 0.5, 0.4)])
def test_a_significance_is_that_of_an_on_off_experiment(count, expected, error):
    off = (expected / (error or 1e-4)) ** 2

    def rise(b):
        on = stats.poisson.logpmf(count, max(count, 1e-300)) - stats.poisson.logpmf(count, b)
        return 2 * on + 2 * off * (b / expected - 1 - np.log1p(b / expected - 1))

    best = optimize.minimize_scalar(rise, bounds=(1e-3, 50), options={"xatol": 1e-10}).fun
    found = significances(*np.array([[count], [expected], [error]], float))
    assert found == pytest.approx([np.sign(count - expected) * np.sqrt(best)], rel=1e-3)


def test_saved_results_are_overlaid_from_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hp.save(hp.scan(MODEL), "scan.json")
    with pytest.raises(SystemExit, match="0"):
        main(["plot", "Observed=scan.json", "scan.json", "-o", "both.svg", "--xlim", "0,2"])
    assert "<!-- Observed" in (tmp_path / "both.svg").read_text()
