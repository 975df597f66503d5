import dataclasses
import json
import math
import random
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pytest

import hepprof as hp
from hepprof.arrays import Floats, Indices, Mask
from hepprof.io.text import read_text
from hepprof.tables import Table

VERSION_1 = Path(__file__).parents[1] / "data" / "saved_v1"


class Pair(NamedTuple):
    low: float
    name: str


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Everything(hp.Result):
    numbers: dict[str, float]
    arrays: dict[str, Floats]
    indices: Indices
    mask: Mask
    by_mass: dict[float, tuple[Pair, ...]]
    by_pair: dict[tuple[str, str], list[int]]
    choice: Literal["a", "b"] | None
    names: frozenset[str]
    inner: hp.Result | None = None

    def table(self):
        return Table("everything", ["x"], [])


def everything(inner=None):
    return Everything(
        numbers={"nan": math.nan, "up": math.inf, "down": -math.inf, "tiny": 5e-324, "t#bar{t}/σ": 0.1 + 0.2},
        arrays={
            "a/b": np.zeros((0, 3)),
            "odd": np.array([[np.nan, -np.inf]]),
            "f": np.float32([0.1]),
            "0": np.array(2.0),
        },
        indices=np.arange(3),
        mask=np.array([True, False]),
        by_mass={125.38: (Pair(1.0, "NaN"),)},
        by_pair={("a", "b"): [1]},
        choice=None,
        names=frozenset("ab"),
        inner=inner,
        warnings=(hp.Notice("code", "message"),),
    )


def assert_same(loaded, original):
    if isinstance(original, np.ndarray):
        np.testing.assert_array_equal(loaded, original, strict=True)
    elif dataclasses.is_dataclass(original):
        assert type(loaded) is type(original)
        for field in dataclasses.fields(original):
            assert_same(getattr(loaded, field.name), getattr(original, field.name))
    elif isinstance(original, dict):
        assert list(loaded) == list(original)
        assert_same(list(loaded.values()), list(original.values()))
    elif isinstance(original, list | tuple):
        assert type(loaded) is type(original)
        for pair in zip(loaded, original, strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_equal(loaded, original)


@pytest.fixture(scope="module")
def model():
    background = hp.Sample("b", [50, 60], variances=[4, 4], systematics=[hp.NormSys("n", 1.1)])
    signal = hp.Sample("s", [10, 2], scale=hp.Parameter("mu", 1.0))
    return hp.Model([hp.TemplateChannel("sr", [58, 61], [signal, background])], poi="mu")


@pytest.mark.parametrize("name", ["result.json", "result.json.gz"])
def test_every_kind_of_field_survives(tmp_path, name):
    hp.save(everything(everything()), tmp_path / name)
    assert_same(hp.load(tmp_path / name), everything(everything()))


@pytest.mark.parametrize(
    "compute",
    [
        *(hp.fit, hp.scan, hp.interval, hp.hypotest, hp.cls_scan, hp.limit, hp.significance, hp.inspect, hp.predict),
        lambda model: hp.limit(model, blind=True),
        lambda model: hp.hypotest(model, method="toys", toys=50, workers=1),
        lambda model: hp.scan2d(model, "mu", "n", points=3),
        lambda model: hp.contour(model, "mu", "n", points=8),
        lambda model: hp.limits({1: model, 2: model}),
    ],
)
def test_results_survive_as_strict_json(tmp_path, model, compute):
    hp.save(result := compute(model), path := tmp_path / "result.json")
    json.loads(path.read_text(), parse_constant=pytest.fail)
    assert_same(hp.load(path), result)


@pytest.mark.parametrize("path", sorted(VERSION_1.glob("*.json*")), ids=lambda path: path.stem)
def test_format_1_opens_whole(path, tmp_path):
    hp.save(hp.load(path), tmp_path / "again.json")
    saved = json.loads(read_text(path).replace('"freedom"', '"variances_if_held"'))
    assert_within(saved, json.loads((tmp_path / "again.json").read_text()))


def assert_within(saved, again):
    if isinstance(saved, dict):
        for key in saved.keys() - {"format", "version", "arrays"}:
            assert_within(saved[key], again[key])
    elif isinstance(saved, list):
        for pair in zip(saved, again, strict=True):
            assert_within(*pair)
    else:
        assert saved == again


def test_format_1_keeps_its_meaning():
    """The files are for s = 2, b = 50 and n = 80, where mu = (n - b) / s with the error sqrt(n) / s."""
    fit = hp.load(VERSION_1 / "fit.json")
    assert fit.values["mu"] == pytest.approx(15, rel=1e-4)
    assert fit.covariance["mu", "mu"] == pytest.approx(80 / 4, rel=1e-4)
    assert math.isnan(hp.load(VERSION_1 / "blind_limit.json").observed)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 1', '"format": 99', "format 99.*upgrade"),
        ('"hepprof"', '"other"', "not a result saved by hepprof"),
        ('"FitResult"', '"this"', "unknown kind of result 'this'"),
        ('"edm"', '"edn"', "did you mean 'edm'"),
        ('"poi": "mu"', '"poi": 3', "/poi should be of type str"),
        ('"poi": "mu",', "", "damaged.*poi"),
        ('"poi": "mu"', '"poi": "mu", "poi": "x"', "same key twice"),
        ('"errors": {"mu"', '"errors": {"nu"', "damaged"),
        ('"converged": true}', '"conv', r"json, line 1, .* not valid JSON.* cut short"),
        ('"poi": "mu"', '"poi": ' + "[" * 100_000, "nested too deeply"),
    ],
    ids=lambda text: text[:20],
)
def test_damage_is_named(tmp_path, old, new, message):
    text = (VERSION_1 / "fit.json").read_text()
    assert old in text
    (tmp_path / "bad.json").write_text(text.replace(old, new))
    with pytest.raises(hp.InputError, match=message):
        hp.load(tmp_path / "bad.json")
    assert "this" not in sys.modules


def test_random_damage_gives_a_result_or_our_error(tmp_path):
    hp.save(everything(hp.load(VERSION_1 / "fit.json")), path := tmp_path / "result.json")
    words, rng, refused = path.read_text().split(" "), random.Random(1), 0
    for _ in range(300):
        damaged = list(words)
        damaged[rng.randrange(len(words))] = rng.choice(["null,", "[],", '"x",', "{},", "1e999,", "true,", "[[1],2],"])
        path.write_text(" ".join(damaged))
        try:
            hp.load(path)
        except hp.InputError:
            refused += 1
    assert refused > 200


def test_a_failed_save_keeps_the_old_file(tmp_path):
    (path := tmp_path / "result.json").write_text("old")
    with pytest.raises(hp.InputError, match="cannot save /inner"):
        hp.save(everything(inner=object()), path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
