"""What Combine makes of rare directives, of slips, and of edits among several cards."""

import math

import boost_histogram as bh
import numpy as np
import pytest
import uproot
from support.formats import assert_same_rises, poisson, save, write_histograms

import hepprof as hp

HEAD = "bin W+\nobservation 30\nbin W+ W+ W+\nprocess s top top_had\nprocess 0 1 2\nrate 3 20 6\n"
SHAPES = (
    "shapes * * h.root $PROCESS $PROCESS_$SYSTEMATIC\nbin a\nobservation -1\nbin a a a\nprocess s b c\nprocess 0 1 2\n"
)
DATA, SIGNAL, BACKGROUND, CROSS = np.array([[50, 30], [2, 6], [52, 26], [4, 2]], dtype=float)
POINTS = [{"x": 0.6}, {"x": -0.8}]


@pytest.fixture
def read(tmp_path):
    histograms = {"data_obs": DATA, "s": SIGNAL, "b": BACKGROUND, "c": CROSS, "minus": [-4, 1], "short": [3]}
    write_histograms(tmp_path / "h.root", histograms | {"b_xUp": [56, 22], "b_xDown": [50, 28], "s_0p1": [1, 1]})
    return lambda text, **options: hp.read(save(tmp_path / "card.txt", text), **options)


def counts(s=1, top=1, top_had=1):
    return poisson(30, 3 * s + 20 * top + 6 * top_had)


def plateau(x):
    return -math.log(1 / (1 + math.exp(4 * (x - 1))) / (1 + math.exp(-4 * (x + 1))))


@pytest.mark.parametrize(
    ("lines", "nll", "bounds"),
    [
        ("x gmM - 0.1 0.1", lambda x=1: counts(1, x, x) + 100 * x - 99 * math.log(x), (0.5, 1.5)),
        ("x unif -1 2 - 0.2 -", lambda x=0.5: counts(top=1 + 0.2 * x), (-1, 2)),
        ("x dFD 4 - 0.5 -", lambda x=0: counts(top=1 + 0.5 * x) + plateau(x), (-2, 3)),
        ("x dFD2 4 - - -0.1", lambda x=0: counts(top_had=1 - 0.1 * x) + plateau(x), (-3, 3)),
        ("x[nofloat] lnN - 1.2 -", lambda x=0: counts(top=1.2**x) + x**2 / 2, (-7, 7)),
        ("x rateParam * top 1 [0,2]\nc constr x-2*r 0.5", lambda x=1: counts(top=x) + 2 * (x - 2) ** 2, (0, 2)),
        ("x extArg 1 [0,2]\nc constr @0*@1 {x,on[2.]} width[4.]", lambda x=1: x**2 / 8, (0, 2)),
        ("x lnN 1.1 - -\nx extArg 3\nk rateParam * top 1+@0 x", lambda x=0: counts(1.1**x, 1 + x) + x**2 / 2, (-7, 7)),
        (
            "x extArg 5\nx extArg 1 [0,2]\nk rateParam * top @0>1?sq(@0):pi/4 x",
            lambda x=1: counts(top=x * x if x > 1 else math.pi / 4),
            (0, 2),
        ),
        ("nuisance edit add top W+|Z x lnN 1.2", lambda x=0: counts(top=1.2**x) + x**2 / 2, (-7, 7)),
        ("nuisance edit add top_had|top * x lnN 1.2", lambda x=0: counts(1, 1.2**x, 1.2**x) + x**2 / 2, (-7, 7)),
    ],
)
def test_rare_directives(read, lines, nll, bounds):
    model = read(HEAD + lines)
    assert_same_rises(model, nll, [{"x": 0.6}, {"x": 1.4}])
    assert model.parameters["x"].bounds == pytest.approx(bounds)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("imax 1\ncmax 2\n" + HEAD, "line 2: .*skipped: unknown keyword 'cmax'"),
        (HEAD.replace("W+", "1"), "starts with a digit"),
        (HEAD + "stray\n", "lone word 'stray'"),
        (HEAD + "g group = absent\n", "unknown nuisance 'absent'"),
        (HEAD + "index discrete\n", "no RooMultiPdf"),
        (HEAD + "k rateParam * top 0 [1,2]\n", "'k' starts at 1"),
    ],
)
def test_harmless_slips_are_read_with_a_notice(read, text, message):
    with pytest.warns(hp.InputWarning, match=message):
        model = read(text + "x lnN - 1.2 -")
    assert_same_rises(model, lambda x=0: counts(top=1.2**x) + x**2 / 2, POINTS)


@pytest.mark.parametrize(
    ("text", "message", "factors"),
    [
        (HEAD + "x lnN - 1.2 - 1.3", "4 entries", (1, 1.2, 1)),
        ("kmax 5\n" + HEAD + "x lnN - 1.2 -", "kmax is 5", (1, 1.2, 1)),
        ("y lnN 2 2 2\n" + HEAD + "x lnN - 1.2 -", "must come after", (1, 1.2, 1)),
        ("shape * * h.root $PROCESS\n" + HEAD + "x lnN - 1.2 -", "did you mean 'shapes'", (1, 1.2, 1)),
        (HEAD + "x lnN - 1.2 -\nx lnN - 1.1 -", "acts twice", (1, 1.32, 1)),
        (
            "bin a a a a\nobservation 30\nprocess top s top top_had\nprocess 1 0 1 2\nrate 9 3 20 6\nx lnN 2 - 1.2 -",
            "twice",
            (1, 1.2, 1),
        ),
        (HEAD + "x lnN - 1.2 -\nx shape 1 - -", "has no histogram", (1, 1.2, 1)),
        (HEAD + "x lnN - 1.2 -\nk rateParam * tpo 2", "did you mean 'top'", (1, 1.2, 1)),
        (HEAD + "x lnN - 1.2 -\nx param 0 2", "another constraint", (1, 1.2, 1)),
        (HEAD + "x lnN - 1.2 -\nnuisance edit drop * * y", "ifexists", (1, 1.2, 1)),
        (HEAD + "x lnN - 1.2 -\nk rateParam * top 3/2*@0 r", "'3/2' is 1, and in Python 1.5", (1, 1.2, 1)),
        (HEAD + "x lnN - 1.2 -\nk rateParam * top 2<@0<5 r", "where Python asks", (1, 1.2, 1)),
        (HEAD + "nuisance edit add top|top_had * x lnN 1.2", "Combine misses 'top_had'", (1, 1.2, 1)),
        (HEAD + "x lnN - 1.2 -\nnuisance edit add s * y trG 1", "for no entry", (1, 1.2, 1)),
        (HEAD + "x lnN 1.1 1.2 -\ny lnN - - 1.3\nnuisance edit rename top.* * y x", "already acts", (1.1, 1, 1.3)),
    ],
)
def test_slips_that_lose_information_need_strict_false(read, text, message, factors):
    with pytest.raises(hp.InputError, match=rf"card\.txt, line \d+: .*{message}.*strict=False"):
        read(text)
    with pytest.warns(hp.InputWarning, match=message):
        model = read(text, strict=False)
    assert_same_rises(model, lambda x=0: counts(*np.power(factors, x)) + x**2 / 2, POINTS)


def test_adding_no_effect_removes_nothing(read):
    with pytest.warns(hp.InputWarning, match="'drop' removes it"):
        model = read(HEAD + "x lnN - 1.2 -\nnuisance edit add top * x lnN 1.0 overwrite")
    assert_same_rises(model, lambda x=0: counts(top=1.2**x) + x**2 / 2, POINTS)


def test_a_freeze_pattern_reaches_nuisances_only_if_it_matches_no_free_parameter(read):
    text = HEAD + "CMS_x lnN - 1.2 -\nCMS_y param 0 1\n{}nuisance edit freeze CMS_.*"
    assert {name for name, p in read(text.format("")).parameters.items() if p.fixed} == {"CMS_x", "CMS_y"}
    with pytest.warns(hp.InputWarning, match="'CMS_x' stays free"):
        model = read(text.format("CMS_k rateParam * top 1\n"))
    assert {name for name, p in model.parameters.items() if p.fixed} == {"CMS_k"}


@pytest.mark.parametrize(
    ("first", "second", "nll"),
    [
        ("rename y x", "", lambda x=0: 2 * counts(top=1.2**x) + x**2 / 2),
        ("rename y x", "rename y x", lambda x=0: 2 * counts(top=1.2**x) + x**2 / 2),
        ("rename y x", "drop * * y", lambda x=0: counts(top=1.2**x) + x**2 / 2),
        ("rename top * y x", "", lambda x=0: counts(top=1.2**x) + x**2 / 2),
        ("rename y x;changepdf x lnU", "", lambda x=0: 2 * counts(top=1.2**x)),
        ("rename y x;add s * x lnN 2", "", lambda x=0: counts(2**x, 1.2**x) + counts(top=1.2**x) + x**2 / 2),
    ],
)
def test_edits_without_a_channel_reach_every_card(tmp_path, first, second, nll):
    texts = ["".join(f"nuisance edit {edit}\n" for edit in edits.split(";") if edit) for edits in (first, second)]
    paths = [save(tmp_path / f"{i}.txt", f"{HEAD}y lnN - 1.2 -\n{text}") for i, text in enumerate(texts)]
    for order in (paths, paths[::-1]):
        assert_same_rises(hp.read(order), nll, POINTS)


def test_a_negative_rate_subtracts_a_positive_histogram(read):
    model = read(SHAPES + "rate 8 78 -6")
    assert_same_rises(model, lambda r=1: poisson(DATA, r * SIGNAL + BACKGROUND - CROSS), [{"r": 2}])


@pytest.mark.parametrize(
    ("name", "rest", "message", "third"),
    [
        ("minus", "rate 8 78 -3", "empties negative bins", [0, -3]),
        ("minus", "rate 8 78 -1\n* autoMCStats -1", "empties negative bins", [0, 1]),
        ("c", "rate 8 78 -6\n* autoMCStats -1", "ignores the negative rate", CROSS),
        ("c", "rate 8 78 12", "sums to 6", 2 * CROSS),
        ("short", "rate 8 78 3", "has 1 bins", [3, 0]),
    ],
)
def test_templates_that_combine_changes(read, name, rest, message, third):
    text = SHAPES.replace("s b c", f"s b {name}") + rest
    with pytest.raises(hp.InputError, match=message):
        read(text)
    with pytest.warns(hp.InputWarning, match=message):
        model = read(text, strict=False)
    assert_same_rises(model, lambda r=1: poisson(DATA, r * SIGNAL + BACKGROUND + third), [{"r": 2}])


def test_linear_morphing(read):
    def nll(x=0):
        return poisson(DATA, SIGNAL + BACKGROUND + x * np.array([1, -1]) * (4 if x > 0 else 2)) + x**2 / 2

    assert_same_rises(read(SHAPES + "rate 8 78 0\nx shapeL - 1 -"), nll, POINTS)


def test_keywords_and_paths_from_another_computer(read):
    text = "shapes s * /afs/cern.ch/me/h.root s_$WIDTH\n" + SHAPES + "rate -1 78 0"
    with pytest.warns(hp.InputWarning, match="/afs/cern.ch/me/h.root does not exist, so .*h.root is read"):
        model = read(text, keywords={"WIDTH": "0p1"})
    assert_same_rises(model, lambda r=1: poisson(DATA, r + BACKGROUND), [{"r": 2}])
    with pytest.raises(hp.InputError, match=r"line 1: \$WIDTH has no value"):
        read(text)


def test_histograms_of_two_dimensions(read, tmp_path):
    grids = {"data_obs": [[9, 7, 5], [4, 3, 1]], "s": [[0, 1, 2], [1, 0, 3]], "b": [[8, 6, 4], [3, 2, 1]]}
    with uproot.recreate(tmp_path / "h.root") as file:
        for name, grid in {**grids, "b_xUp": grids["data_obs"], "b_xDown": grids["b"]}.items():
            histogram = bh.Histogram(bh.axis.Regular(2, 0, 1), bh.axis.Regular(3, 0, 1))
            histogram[...] = grid
            file[name] = histogram
    model, (data, s, b) = read(SHAPES + "rate 7 24 0\nx shape - 1 -"), np.array(list(grids.values()))
    assert_same_rises(
        model, lambda r=1, x=0: poisson(data, r * s + (data if x else b)) + x / 2, [{"r": 2, "x": 1}], 1e-5
    )


@pytest.mark.parametrize(
    "patterns",
    [
        "$CHANNEL:$PROCESS $CHANNEL:$PROCESS:$SYSTEMATIC",
        "$CHANNEL:$PROCESS:nominal,sum_w:sum_ww $CHANNEL:$PROCESS:$SYSTEMATIC,sum_w:sum_ww",
    ],
)
def test_shapes_in_a_table(read, tmp_path, patterns):
    contents = {"data_obs,nominal": DATA, "s,nominal": SIGNAL, "b,nominal": BACKGROUND}
    contents |= {"b,xUp": [56, 22], "b,xDown": [50, 28]}
    rows = [f"a,{labels},{i},{values[i]},{values[i]}" for i in (0, 1) for labels, values in contents.items()]
    save(tmp_path / "h.csv", "\n".join(["channel,process,systematic,bin,sum_w,sum_ww", *rows, ""]))
    rest = "rate 8 78 0\nx shape? 1.1 1 -\n* autoMCStats 10"
    histograms = read(SHAPES + rest)
    table = read(SHAPES.replace("h.root $PROCESS $PROCESS_$SYSTEMATIC", f"h.csv {patterns}") + rest)
    assert_same_rises(table, lambda **point: hp.nll(histograms, point), [{"x": 0.7, "r": 2, "prop_bina_bin1": 1}])
    with pytest.raises(hp.InputError, match="unknown histogram 'a:c"):
        read(SHAPES.replace("h.root $PROCESS $PROCESS_$SYSTEMATIC", f"h.csv {patterns}") + "rate 8 78 1")
