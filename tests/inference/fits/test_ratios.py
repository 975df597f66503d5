"""The confidence sets of ratios whose denominator is compatible with 0, against the image of the ellipse."""

import math

import numpy as np
import pytest

import hepprof as hp

ANGLES = np.linspace(0, 2 * np.pi, 20_001)


@pytest.mark.parametrize(
    ("ratio", "bounds"),
    [
        (lambda a, b: a**3 / b, (None, None)),
        (lambda a, b: a / (b + b**3), (None, None)),
        (lambda a, b: 1 - 2 * (a / b), (None, None)),
        (lambda _, b: 1 / b, (None, None)),
        (lambda a, b: a / b, (-30, 30)),
    ],
)
def test_both_pieces_are_found(ratio, bounds):
    measured = 2.5, 1.5
    a, b = (hp.Parameter(name, 1.0, bounds=bounds) for name in "ab")
    model = hp.Model([hp.PointsChannel("points", measured, [a, b], errors=1.0)])
    top, bottom = measured[0] + 2 * np.cos(ANGLES), measured[1] + 2 * np.sin(ANGLES)
    low, high = sorted((ratio(top[own], bottom[own]) for own in (bottom < 0, bottom > 0)), key=np.median)
    found = hp.interval(model, ratio(a, b), cl=math.erf(math.sqrt(2)), method="profile").intervals
    assert np.ravel(found) == pytest.approx([-math.inf, low.max(), high.min(), math.inf], rel=2e-3, abs=2e-3)


def measured(centre, errors):
    parameters = [hp.Parameter(name, 1.0) for name in "abc"]
    return hp.Model([hp.PointsChannel("points", centre, parameters, errors=errors)])


def image_of_ellipsoid(formula, centre, errors):
    """The ends of its pieces, as angles so that infinity is one too."""
    directions = np.random.default_rng(1).normal(size=(200_000, 3))
    ball = directions / np.linalg.norm(directions, axis=1)[:, None]
    ball[::2] *= np.linspace(0, 1, len(ball) // 2)[:, None] ** (1 / 3)
    angles = np.sort(np.arctan(formula(np, *(centre + ball * errors).T)))
    gaps = np.flatnonzero(np.diff(angles) > 0.02)
    return [angles[0], *np.c_[angles[gaps], angles[gaps + 1]].ravel(), angles[-1]]


@pytest.mark.parametrize(
    "formula",
    [
        lambda _, a, b, c: c * (a / b) ** 2,
        lambda _, a, b, c: (a / b) ** 3,
        lambda _, a, b, c: a / (b * b * c),
        lambda _, a, b, c: a / b + c / a,
        lambda _, a, b, c: a * b / c,
        lambda maths, a, b, c: maths.tanh(a / b / 4),
    ],
)
@pytest.mark.parametrize("centre", [(1.0, 0.2, 0.3), (2.0, 0.4, 1.5)])
def test_any_ratio_has_the_image_of_the_ellipsoid(formula, centre):
    model = measured(centre, errors := [0.4, 0.3, 0.35])
    found = hp.interval(model, formula(hp, *map(model.parameters.get, "abc")), method="profile").intervals
    assert np.arctan(found).ravel() == pytest.approx(image_of_ellipsoid(formula, centre, errors), abs=5e-3)


def test_a_far_end_near_a_pole_is_finite():
    """The denominator is 1.1 errors from 0."""
    found = hp.measure(measured([2.0, 0.33, 1.0], [1e-4, 0.3, 1e-4]), {"g": "c * (a / b)**2"}, method="profile")
    assert 2 / np.sqrt(found.intervals["g"]) == pytest.approx([0.63, 0.03], abs=3e-4)


def test_a_ratio_of_yields_has_fiellers_set():
    a, b = (hp.Parameter(name, 1.0) for name in "ab")
    samples = [hp.Sample("first", [1e3, 0], scale=a), hp.Sample("second", [0, 1e3], scale=b)]
    model = hp.Model([hp.TemplateChannel("sr", [1e6 + 2500, 1e6 + 500], [*samples, hp.Sample("rest", [1e6, 1e6])])])
    found = hp.interval(model, "yield(sr, first) / yield(sr, second)", method="profile").intervals
    ends = np.sort(np.roots([0.5**2 - 1, -2 * 2.5 * 0.5, 2.5**2 - 1]))
    assert np.ravel(found) == pytest.approx([-math.inf, *ends, math.inf], rel=5e-3)


@pytest.mark.parametrize(("share", "lower"), [("a / (a + b)", 0), ("a**2 / (a**2 + b**2)", None)])
def test_a_share_stays_below_one_where_the_whole_may_vanish(share, lower):
    parameters = [hp.Parameter(name, 1.0, bounds=(lower, None)) for name in "ab"]
    model = hp.Model([hp.PointsChannel("points", [0.15, 0.1], parameters, errors=[0.3, 0.4])])
    assert np.ravel(hp.interval(model, share, method="profile").intervals) == pytest.approx([0, 1], abs=0.01)


def test_a_function_of_a_parameter_is_cut_at_its_domain():
    model = measured([0.2, 1.0, 1.0], 0.3)
    assert np.ravel(hp.interval(model, "sqrt(a)", method="profile").intervals) == pytest.approx([0, 0.5**0.5], 1e-3)
    with pytest.raises(hp.ModelError, match="nan at the best fit"):
        hp.interval(model, "log(a - 1)")
