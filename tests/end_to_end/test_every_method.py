"""Every method on every kind of model gives the answer of plain Minuit, or a refusal that the manual lists.

By default each method gets two kinds, in turn. With HEPPROF_EVERY_CELL=1 it gets them all.
"""

import math
import os
from dataclasses import astuple
from functools import cache
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import interpolate, stats
from support.kinds import KINDS

import hepprof as hp
from hepprof.cli import main

ALONE, ONE_SIGMA = {"workers": 1}, math.erf(0.5**0.5)
METHODS = {}


def by_minuit(model, **fix):
    """The lowest -ln L over the envelopes' functions, and mu there."""
    found = []
    for functions in product(*(choice.options for choice in model.choices.values())):
        chosen = dict(zip(model.choices, functions, strict=True))
        minuit = hp.minuit(model.with_parameters({name: {"value": v, "fixed": True} for name, v in chosen.items()}))
        for name, value in fix.items():
            minuit.fixto(name, value)
        minuit.tol, minuit.strategy = 1e-3, 0
        values = minuit.migrad().values.to_dict()
        found.append((hp.nll(model, values | chosen), values))
    return min(found, key=lambda fit: fit[0])


@cache
def reference(kind):
    model = KINDS[kind]()
    lowest, values = by_minuit(model)
    best, rough = (
        values[model.poi],
        math.sqrt(0.5 / (by_minuit(model, **{model.poi: values[model.poi] + 0.1})[0] - lowest)),
    )
    grid = best + 0.1 * rough * np.array([-3, -2, -1, 1, 2, 3])
    roots = [math.copysign(math.sqrt(2 * (by_minuit(model, **{model.poi: mu})[0] - lowest)), mu - best) for mu in grid]
    at = interpolate.CubicSpline(np.insert(roots, 3, 0), np.insert(grid, 3, best))  # mu at so many standard deviations
    return SimpleNamespace(best=best, values=values, at=at, error=float(at(1) - at(-1)) / 2, lowest=lowest)


def method(check):
    METHODS[check.__name__] = check
    return check


def near(known, *deviations, within=0.03):
    return pytest.approx([float(known.at(z)) for z in deviations], abs=within * known.error)


@method
def fit(model, known):
    result = hp.fit(model)
    assert [result.values[model.poi]] == near(known, 0)
    assert result.errors[model.poi] == pytest.approx(known.error, rel=0.06)
    return result


@method
def scan(model, known):
    result = hp.scan(model, values=known.at([-2, -1, 0, 1, 2]), **ALONE)
    assert result.twice_delta_nll == pytest.approx([4, 1, 0, 1, 4], abs=0.05)
    return result


@method
def scan_of_a_formula(model, known):
    result = hp.scan(model, 3 * model.parameters[model.poi] + 1, 3 * known.at([-1, 0, 2]) + 1, **ALONE)
    assert result.twice_delta_nll == pytest.approx([1, 0, 4], abs=0.05)
    return result


@method
def interval(model, known):
    result = hp.interval(model, **ALONE)
    assert [result.lower, result.upper] == near(known, -1, 1, within=0.15 if result.toys else 0.03)
    return result


@method
def feldman_cousins(model, known):
    result = hp.interval(model, method="feldman-cousins", toys=500, **ALONE)
    assert [result.lower, result.upper] == near(known, -1, 1, within=0.25)
    return result


@method
def measure(model, known):
    result = hp.measure(model, **ALONE)
    assert list(result.intervals[model.poi]) == near(known, -1, 1, within=0.15 if result.toys else 0.03)
    return result


@method
def scan2d(model, known):
    pulls = known.values["efficiency"] + np.linspace(-1.5, 1.5, 7)
    result = hp.scan2d(model, model.poi, "efficiency", known.at([-1, 0, 1]), pulls, **ALONE)
    lowest = [result.twice_delta_nll.min(axis=axis) for axis in (0, 1)]
    assert min(lowest, key=len) == pytest.approx([1, 0, 1], abs=0.12)
    return result


@method
def contour(model, known):
    result = hp.contour(model, model.poi, "efficiency", cl=[1 - math.exp(-0.5)], **ALONE)
    assert [result.curves[0][:, 0].min(), result.curves[0][:, 0].max()] == near(known, -1, 1)
    return result


@method
def hypotest(model, known):
    result = hp.hypotest(model, float(known.at(1.5)), **ALONE)
    assert result.p_value == pytest.approx(stats.norm.sf(1.5), rel=0.4 if result.toys else 0.05)
    return result


@method
def cls_scan(model, known):
    result = hp.cls_scan(model, known.at([1, 2]), **ALONE)
    assert result.observed == pytest.approx(stats.norm.sf([1, 2]), rel=0.4 if result.toys else 0.06)
    return result


@method
def limit(model, known):
    result = hp.limit(model, **ALONE)
    assert [result.observed] == near(known, 1.645, within=0.3 if result.toys else 0.03)
    return result


@method
def limit_by_toys(model, known):
    result = hp.limit(model, toys=500, **ALONE)
    assert [result.observed] == near(known, 1.645, within=0.3)
    return result


@method
def significance(model, known):
    result, null = hp.significance(model, **ALONE), by_minuit(model, **{model.poi: 0.0})[0]
    assert result.observed == pytest.approx(math.sqrt(2 * (null - known.lowest)), rel=0.1 if result.toys else 0.01)
    return result


@method
def marginal(model, known):
    result = hp.marginal(model, cl=ONE_SIGMA, precision=0.05, **ALONE)
    assert [result.lower, result.upper] == near(known, -1, 1, within=0.25)
    return result


@method
def profile_vs_marginal(model, known):
    result = hp.profile_vs_marginal(model, method="laplace", **ALONE)
    assert list(result.intervals["profile"]) == near(known, -1, 1)
    assert list(result.intervals["marginal"]) == near(known, -1, 1, within=0.25)
    return result


@method
def impacts(model, known):
    result, raised = hp.impacts(model, of=["efficiency"], **ALONE), known.values["efficiency"] + 1
    moved = by_minuit(model, efficiency=raised)[1][model.poi] - known.best
    assert result.impacts["efficiency"].pre_fit[1] == pytest.approx(moved, abs=0.02 * known.error)
    return result


@method
def breakdown(model, known):
    result = hp.breakdown(model, **ALONE)
    assert [known.best - result.total.down, known.best + result.total.up] == near(known, -1, 1)
    assert math.hypot(result.statistical.up, result.systematic.up) == pytest.approx(result.total.up)
    return result


@method
def goodness_of_fit(model, known):
    result = hp.goodness_of_fit(model, **ALONE)
    assert 0.002 < result.p_value < 0.999  # the data follow the model
    return result


@method
def compatibility(model, known):
    result = hp.compatibility(model, **ALONE)
    assert list(astuple(result.combined)) == near(known, 0, -1, 1)
    assert result.p_value > 0.01
    return result


@method
def asimov(model, known):
    assert hp.fit(hp.asimov(model, {model.poi: 1.5})).values[model.poi] == pytest.approx(1.5, abs=0.1 * known.error)


@method
def toy_study(model, known):
    result = hp.toy_study(model, {model.poi: 1.0}, toys=100, **ALONE)
    pulls = result.pulls(model.poi)
    assert abs(pulls.mean()) < 0.35
    assert pulls.std() == pytest.approx(1, abs=0.25)
    again = hp.fit(hp.toy(model, {model.poi: 1.0}, index=3)).values[model.poi]
    assert again == pytest.approx(result.estimates[model.poi][3], abs=0.03 * known.error)
    return result


@method
def overview(model, known):
    result = hp.overview(model, hp.fit(model))
    projections = [one for by_observable in result.projections.values() for one in by_observable.values()]
    channels = [*(result.prediction.channels.values() if result.prediction else ()), *projections]
    assert channels
    for own in channels:
        if isinstance(own, hp.CurveProjection):
            assert abs(own.pulls).max() < 3.5
        elif own.data is not None and np.isfinite(own.data).all():
            assert own.total.sum() == pytest.approx(own.data.sum(), abs=3.5 * math.sqrt(own.data.sum()))
    return result


@method
def inspect(model, known):
    assert set(hp.inspect(model).channels) >= set(model.channels)
    result = hp.validate(model)
    assert {finding.channel for finding in result.findings} <= {*model.channels, ""}
    return result


@method
def report(model, known):
    result = hp.report(model, "report", **ALONE)
    assert "failed" not in " ".join(result.status.values())
    assert [hp.load("report/results/fit.json").values[model.poi]] == near(known, 0)


@method
def rename(model, known):
    assert [hp.fit(model.rename({model.poi: "strength"})).values["strength"]] == near(known, 0)


@method
def written_otherwise(model, known):
    """Other names, order and start values leave the default results as they are."""
    free = [p for p in model.parameters.values() if p.name in (model.poi, "efficiency")]
    changed = model.with_parts(model.parts[::-1]).with_parameters({p.name: {"value": p.value + 0.3} for p in free})
    changed = changed.rename({model.poi: "a", "efficiency": "zz"})
    for function, field in ((hp.limit, "observed"), (hp.significance, "observed"), (hp.interval, "lower")):
        before, after = function(model, **ALONE), function(changed, **ALONE)
        assert after.method == before.method
        assert getattr(after, field) == pytest.approx(getattr(before, field), rel=0.06 if before.toys else 2e-3)


def _export(writer, name):
    def check(model, known):
        writer(model, name)
        back = hp.read(name)
        result = hp.interval(back, method="profile")
        assert [result.lower, result.upper] == near(known, -1, 1, within=0.06)

    return check


for _writer, _name in [
    ("save", "m.json"),
    ("write_hs3", "m.json"),
    ("write_pyhf", "m.json"),
    ("write_datacard", "m.txt"),
]:
    METHODS[_writer] = _export(lambda model, name, writer=_writer: getattr(hp, writer)(model, name), _name)


@method
def command_line(model, known):
    hp.save(model, "model.json")
    with pytest.raises(SystemExit) as stop:
        main(["interval", "model.json", "--method", "profile", "-o", "out", "--workers", "1"])
    assert stop.value.code == 0
    assert list(hp.load("out/interval.json").profile[0]) == near(known, -1, 1)


TEMPLATES = {"templates", "several_pois", "large", "blind_channel", "hidden_value", "datacard"}
BLIND = {"blind_channel", "hidden_value"}
# Words of the message, which the manual has too; the methods; and the kinds.
REFUSALS = [
    ("has no known distribution", {"scan2d", "contour", "compatibility"}, {"weights"}),
    ("there is no posterior", {"marginal", "profile_vs_marginal"}, {"weights"}),
    ("has a secret offset", {"hypotest", "cls_scan", "limit", "limit_by_toys", "significance"}, {"hidden_value"}),
    ("would give a hidden parameter away", {"overview"}, {"hidden_value"}),
    ("cannot be edited", {"rename", "written_otherwise"}, {"hidden_value"}),
    (
        "HS3 cannot hold",
        {"write_hs3"},
        {"envelope", "tags", "convolution", "resolutions", "weights", "simulated_efficiency", "points"},
    ),
    ("HS3 would show", {"write_hs3"}, {"hidden_value"}),
    ("cannot hold this model exactly", {"write_pyhf"}, set(KINDS) - TEMPLATES | BLIND | {"datacard"}),
    ("cannot hold this model exactly", {"write_datacard"}, set(KINDS) - TEMPLATES - {"morphing"} | BLIND),
]


def test_the_manual_lists_the_refusals():
    page = (Path(__file__).parents[2] / "docs/refusals.md").read_text()
    assert [words for words, _, _ in REFUSALS if words not in page] == []


def cells():
    if os.environ.get("HEPPROF_EVERY_CELL"):
        return list(product(METHODS, KINDS))
    quick = [kind for kind in KINDS if kind not in ("large", "amplitudes", "simulated_efficiency", "convolution")]
    return [(name, quick[(2 * turn + step) % len(quick)]) for turn, name in enumerate(METHODS) for step in (0, 1)]


@pytest.mark.parametrize(("name", "kind"), cells())
def test_a_right_answer_or_a_listed_refusal(name, kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, known = KINDS[kind](), reference(kind)
    if refusals := [words for words, names, kinds in REFUSALS if name in names and kind in kinds]:
        with pytest.raises(hp.HepprofError, match=refusals[0]):
            METHODS[name](model, known)
    elif (result := METHODS[name](model, known)) is not None:
        hp.save(result, "result.json")
        assert str(hp.load("result.json")) == str(result)
        if os.environ.get("HEPPROF_EVERY_CELL") == "plots":
            hp.write_plots(result, ".", "result", formats=["png"], **ALONE)
