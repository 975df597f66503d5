"""Filled histograms against NumPy's, the cache, and faults in the files."""

import os
import shutil
import tracemalloc
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import uproot

import hepprof as hp
from hepprof.io.events import trees
from hepprof.io.ntuples import Region, Sample, Systematic, Variation, fill, reading

EDGES = [0, 20, 50, 100]
REGIONS = [
    Region("sr", "x", selection="!(n > 2) && abs(eta) < 2 && pt[0] > 0.3", edges=EDGES),
    Region("cr", "x / 2", selection="n > 2 or eta > 1", bins=(4, 0, 40), flow="fold"),
]


def events(seed, size=3000):
    random = np.random.default_rng(seed)
    x, n = random.normal(50, 35, size).astype("f4"), random.poisson(2, size).astype("i4")
    more = {"eta": random.normal(size=size), "w": random.normal(1, 1, size), "sf": random.uniform(1, 1.2, size)}
    return {"x": x, "x_up": x + 5, "n": n, "pt": ak.unflatten(random.uniform(size=n.sum()), n), **more}


def write(path, kind="mktree", **contents):
    with uproot.recreate(Path(path)) as file:
        for name, branches in contents.items():
            getattr(file, kind)(name, branches)


def by_hand(e, weights, x="x"):
    passed = (e["n"] <= 2) & (abs(e["eta"]) < 2) & ak.to_numpy(ak.fill_none(ak.firsts(e["pt"]), 0) > 0.3)
    return np.histogram(e[x][passed], EDGES, weights=weights[passed])[0]


def counts(values, systematics=(), region=None, **options):
    """A sample with these contents in unit bins; each further column is the weight `v0`, `v1`, ..."""
    table = np.array(values, dtype=float)
    write("c.root", t={"x": np.arange(table.shape[1]) + 0.5, **{f"v{i}": row for i, row in enumerate(table)}})
    regions = [Region("r", "x", **{"bins": (table.shape[1], 0, table.shape[1])} | (region or {}))]
    return fill(regions, [Sample("s", "c.root", weight="v0")], systematics, **options)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def reads(monkeypatch):
    """The file and branches of each pass."""
    passes = []

    def root_table(*arguments):
        table = trees.root_table(*arguments)
        return table._replace(
            chunks=lambda names: passes.append((Path(arguments[1]).name, set(names))) or table.chunks(names)
        )

    monkeypatch.setattr(reading, "root_table", root_table)
    return passes


@pytest.mark.parametrize("kind", ["mktree", "mkrntuple"])
def test_every_kind_of_variation_matches_numpy(kind, monkeypatch, reads):
    monkeypatch.setattr(trees, "_ROWS_AT_ONCE", 1100)
    monkeypatch.setattr(reading, "_BLOCK", 300)
    parts, shifted, other = [events(0), events(1)], events(2), events(3)
    for index, part in enumerate(parts):
        write(f"top_{index}.root", kind, t=part, shifted=shifted, runs={"total": np.array([100.0, 150.0])})
    write("other[1].root", kind, t=other, runs={"total": np.array([50.0])})
    variations = {
        "factor": (Variation(factor="sf"), sum(by_hand(e, e["w"] * e["sf"]) for e in parts) / 500),
        "weight": (Variation(weight="sf"), sum(by_hand(e, e["sf"]) for e in parts) / 500),
        "branches": (Variation(branches={"x": "x_up"}), sum(by_hand(e, e["w"], "x_up") for e in parts) / 500),
        "tree": (Variation(tree="shifted"), 2 * by_hand(shifted, shifted["w"]) / 500),
        "files": (Variation(files="other[1].root", normalisation=6), 2 * by_hand(other, other["w"]) / 50),
    }
    top = Sample("top", "top_*.root", tree="t", weight="w", normalisation=3, sum_of_weights="total", sum_tree="runs")
    filled = fill(REGIONS, [top], [Systematic(name, up) for name, (up, _) in variations.items()], workers=1)
    template = filled.regions["sr"].samples["top"]
    assert template.values == pytest.approx(sum(by_hand(e, e["w"]) for e in parts) * 3 / 500, rel=1e-12)
    assert template.variances == pytest.approx(sum(by_hand(e, e["w"] ** 2) for e in parts) * (3 / 500) ** 2)
    for name, (_, expected) in variations.items():
        assert template.systematics[name].up == pytest.approx(3 * expected, rel=1e-12)
        assert template.systematics[name].down == pytest.approx(2 * template.values - 3 * expected)
    folded = sum(e["w"][(e["n"] > 2) | (e["eta"] > 1)].sum() for e in parts) * 3 / 500
    assert filled.histogram("cr", "top").values.sum() == pytest.approx(folded)
    assert len(reads) == 2 * 3 + 2  # each tree of each file once


def test_edges_belong_to_the_bin_above():
    write("a.root", t={"x": np.array([0.0, 0.3, 0.7, 1.0])})
    filled = fill([Region("r", "x", bins=(10, 0, 1))], [Sample("data", "a.root")])
    assert filled.histogram("r", "data").values.nonzero()[0].tolist() == [0, 3, 7]
    assert "0 below and 1 above the range left out" in str(filled)


@pytest.mark.parametrize(
    ("selection", "expected"), [("b[1] && x > 0", 1), ("not b[1]", 2), ("b[1] == 0", 1), ("x < 0 or b[1]", 1)]
)
def test_a_missing_element_is_not_true(selection, expected):
    write("a.root", t={"x": np.ones(3), "b": ak.Array([[1, 1], [1, 0], [1]])})
    filled = fill([Region("r", "x", selection=selection, edges=[0, 2])], [Sample("data", "a.root")])
    assert filled.histogram("r", "data").values == [expected]


@pytest.mark.parametrize(
    ("options", "values", "variances"),
    [
        ({"rebin": 2}, [3, 7], [5, 25]),
        ({"rebin": [1, 3]}, [5], [13]),
        ({"rebin": [1, 2, 3], "flow": "fold"}, [3, 7], [5, 25]),
        ({"rebin": [1, 3], "flow": "fold"}, [10], [30]),
    ],
)
def test_rebinning_and_folding(options, values, variances):
    filled = counts([[1, 2, 3, 4]], region=options)
    histogram = filled.histogram("r", "s")
    assert (histogram.values.tolist(), histogram.variances.tolist()) == (values, variances)
    assert filled.changes[0].option == "rebin"


def test_symmetrising_smoothing_and_pruning_are_listed():
    v1, v2, v3, v4 = (Variation(weight=f"v{i}") for i in range(1, 5))
    systematics = [Systematic("sym", v1, v2, symmetrise=True), Systematic("smooth", v3, smooth=1), Systematic("p", v4)]
    rows = [[100, 100, 100], [110, 120, 130], [100, 100, 90], [100, 140, 100], [105.1, 105, 104.9]]
    filled = counts(rows, systematics, prune=0.01)
    effects = filled.regions["r"].samples["s"].systematics
    assert effects["sym"].up == pytest.approx([105, 110, 120])
    assert effects["sym"].down == pytest.approx([95, 90, 80])
    assert effects["smooth"].up == pytest.approx(np.array([100, 120, 100]) + 20 / 3)
    assert effects["p"].up == pytest.approx([105] * 3)
    listed = [(change.systematic, change.option) for change in filled.changes if change.option != "mirror"]
    assert listed == [("sym", "symmetrise"), ("smooth", "smooth"), ("p", "prune")]
    assert [type(m) for m in filled.modifiers("r", "s") if m.name == "p"] == [hp.NormSys]


def test_a_model_reaches_the_variations_and_files_keep_them():
    rows = [[10, 20], [13, 21], [9, 15]]
    filled = counts(rows, [Systematic("a", Variation(weight="v1"), Variation(weight="v2"))])
    model = hp.Model([hp.TemplateChannel("r", [0, 0], [filled.sample("r", "s", mc_stat=False)])])
    for value, row in zip((0, 1, -1), rows, strict=True):
        assert hp.asimov(model, {"a": value}).channels["r"].counts == pytest.approx(row)
    filled.write_root("out.root")
    with uproot.open("out.root") as file:
        assert [file[f"r/s{suffix}"].values().tolist() for suffix in ("", "_aUp", "_aDown")] == rows
        assert file["r/s"].variances().tolist() == [100, 400]
    hp.save(filled, "out.json")
    assert str(hp.load("out.json")) == str(filled)


def test_the_cache_refills_only_what_changed(reads):
    def passes(regions=REGIONS, systematics=(), **options):
        samples = [Sample("s", "?.root", weight="w", **options)]
        reads.clear()
        cached, seen = fill(regions, samples, systematics, cache="cache", workers=1), list(reads)
        hp.save(cached, "cached.json")
        hp.save(fill(regions, samples, systematics, workers=1), "fresh.json")
        assert Path("cached.json").read_text() == Path("fresh.json").read_text()
        return seen

    write("a.root", t=events(0))
    write("b.root", t=events(1))
    assert len(passes()) == 2
    assert passes() == passes(normalisation=2) == passes(REGIONS[:1]) == []
    assert passes([*REGIONS, Region("new", "sf", edges=[1, 2])]) == [(f"{n}.root", {"sf", "w"}) for n in "ab"]
    before = Path("b.root").stat()
    write("b.root", t=events(2))
    os.utime("b.root", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert [name for name, _ in passes()] == ["b.root"]
    for path in Path("cache").rglob("*.task"):
        path.write_bytes(path.read_bytes()[:-1])
    assert len(passes()) == 2


def test_memory_does_not_grow_with_the_events(monkeypatch):
    monkeypatch.setattr(trees, "_ROWS_AT_ONCE", 50_000)
    peaks = []
    for baskets in (4, 4, 40):
        with uproot.recreate("a.root", compression=None) as file:
            tree = file.mktree("t", {"x": "f8"})
            for _ in range(baskets):
                tree.extend({"x": np.ones(50_000)})
        tracemalloc.start()
        assert (
            fill([Region("r", "x", edges=[0, 2])], [Sample("s", "a.root")]).histogram("r", "s").values == 5e4 * baskets
        )
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


@pytest.mark.parametrize(
    ("sample", "variation", "message"),
    [
        ({"files": ["a.root", "none_*.root"]}, None, r"sample 's': no file matches none_\*.root"),
        ({"files": ["a.root", "a.*"]}, None, "a.root is listed twice"),
        ({"files": ["a.root", "copy.root"]}, None, "copy.root is the same as .*a.root"),
        ({"files": ["a.root", "cut.root"]}, None, "cut.root: the file is truncated"),
        ({"files": ["a.root", "zeroed.root"]}, None, "zeroed.root: cannot be read"),
        ({"files": ["a.root", "poor.root"]}, None, "poor.root, tree 't': unknown column 'n'"),
        ({"files": "text.root"}, None, "text.root: not a ROOT file"),
        ({"tree": "tt"}, None, "a.root: unknown object 'tt'"),
        ({"weight": "log(w)"}, None, r"a.root, tree 't', entry \d+: 'log\(w\)' is missing or not finite"),
        ({"weight": "pt"}, None, "column 'pt' does not hold one number for each event"),
        ({"weight": "__import__('os')"}, None, "unexpected"),
        ({"sum_of_weights": "0 * w"}, None, "the sum of weights"),
        ({}, {"branches": {"x": "x_upp"}}, "unknown branch 'x_upp'; did you mean 'x_up'"),
        ({}, {"branches": {"xx": "x_up"}}, "unknown branch to replace in systematic 'v': 'xx'"),
    ],
)
def test_faults_are_named(sample, variation, message):
    write("a.root", t=events(0))
    write("b.root", t=events(1))
    write("poor.root", "mkrntuple", t={"x": np.ones(3)})
    shutil.copy("a.root", "copy.root")
    whole = Path("b.root").read_bytes()
    Path("cut.root").write_bytes(whole[:-1])
    Path("zeroed.root").write_bytes(whole[:20_000] + bytes(len(whole) - 40_000) + whole[-20_000:])
    Path("text.root").write_text("<html>" * 50)
    systematics = [Systematic("v", Variation(**variation))] if variation else []
    with pytest.raises(hp.HepprofError, match=message):
        fill(REGIONS, [Sample("s", **{"files": "a.root"} | sample)], systematics, workers=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either bins"),
        ({"edges": [1, 1]}, "rising"),
        ({"bins": (10**9, 0, 1)}, "over the limit"),
        ({"bins": (5, 0, 1), "rebin": 2}, "does not divide"),
        ({"bins": (5, 0, 1), "rebin": [0, 0.5]}, "0.5, which is not one of its edges"),
    ],
)
def test_bad_binnings_are_refused(options, message):
    with pytest.raises(hp.ModelError, match=message):
        Region("r", "x", **options)
