"""Counting cards against their likelihoods, written out."""

import math
import random

import pytest
from support.formats import assert_same_rises, counting_workspace, modifier, poisson, save

import hepprof as hp

HEAD = """imax 2 channels
jmax 2
kmax *
----------
bin          a   b
observation  14  30
bin      a    a    b    b
process  sig  top  top  w
process  0    1    1    2
rate     3    8    20   6
"""


@pytest.fixture
def read(tmp_path):
    return lambda lines="", head=HEAD, **options: hp.read(save(tmp_path / "card.txt", head + lines), **options)


def counts(sig=1, top_a=1, top_b=1, w=1):
    """-ln L of the two channels, for a factor on each column."""
    return poisson([14, 30], [3 * sig + 8 * top_a, 20 * top_b + 6 * w])


def asymmetric(down, up, x):
    u = max(-1, min(1, 2 * x))
    step, a, b = (15 * u - 10 * u**3 + 3 * u**5) / 8, math.log(up), -math.log(down)
    return math.exp(x * ((a + b) / 2 + step * (a - b) / 2))


POINTS = [{"r": 0.5, "x": x} for x in (-0.9, -0.3, 0.2, 0.7)]
IN_QUADRATURE = math.exp(math.hypot(math.log(1.1), math.log(1.2)))
# Lines, the factors on the four columns, and whether x has a unit Gaussian constraint.
EFFECTS = {
    "x lnN 1.1 - 0.8 1": (lambda x: (1.1**x, 1, 0.8**x, 1), True),
    "x lnN - 0.9/1.3 0 --": (lambda x: (1, asymmetric(0.9, 1.3, x), 1, 1), True),
    "x lnU - 2 2 - 100% on top": (lambda x: (1, 2**x, 2**x, 1), False),
    "x trG 0.2 - -0.5 -": (lambda x: (1 + 0.2 * x, 1, 1 - 0.5 * x, 1), True),
    "x shape? 1.1 - - 0.7/1.2": (lambda x: (1.1**x, 1, 1, asymmetric(0.7, 1.2, x)), True),
    "x lnN 1.1 - - -\nx lnN - - - 1.2": (lambda x: (1.1**x, 1, 1, 1.2**x), True),
    "k rateParam * top exp(@0) x\nx extArg 0": (lambda x: (1, math.exp(x), math.exp(x), 1), False),
    "k rateParam b w 2*@0 j\nj rateParam a top 1+x[0]^2 x\nx param 0 1": (
        lambda x: (1, 1 + x * x, 1, 2 + 2 * x * x),
        True,
    ),
    "nuisance edit add t.* * x lnN 1.2": (lambda x: (1, 1.2**x, 1.2**x, 1), True),
    "x lnN 1.1 1.1 - -\nnuisance edit add top a x lnN 1.2 overwrite": (lambda x: (1.1**x, 1.2**x, 1, 1), True),
    "x lnN - 1.1 - -\nnuisance edit add top * x lnN 1.2 addq": (lambda x: (1, IN_QUADRATURE**x, 1.2**x, 1), True),
    "x lnN 1.1 1.2 1.3 -\nnuisance edit drop top|w b x": (lambda x: (1.1**x, 1.2**x, 1, 1), True),
    "y lnN 1.1 1.2 1.3 -\nnuisance edit rename top a y x": (lambda x: (1, 1.2**x, 1, 1), True),
    "y lnN 1.1 - 1.3 -\nnuisance edit rename y x": (lambda x: (1.1**x, 1, 1.3**x, 1), True),
    "x lnN 1.1 - - -\nnuisance edit changepdf x trG": (lambda x: (1 + math.log(1.1) * x, 1, 1, 1), True),
    "x trG 0.1 - - -\nnuisance edit changepdf x lnU": (lambda x: (math.exp(0.1 * x), 1, 1, 1), False),
    "x lnN 1.1 - - -\ny lnN 1.2 - - 1.3\nnuisance edit merge * * x y": (
        lambda x: (IN_QUADRATURE**x, 1, 1, 1.3**x),
        True,
    ),
    "y lnN - 1.5 1.5 -\nnuisance edit split * b y z x 1.4 1.2": (lambda x: (1, 1, 1.2**x, 1), True),
    "x lnN 1.1 0.8 0.9/1.2 -\nnuisance edit flip * * x p2n": (
        lambda x: (1.1**-x, 0.8**x, asymmetric(1 / 0.9, 1 / 1.2, x), 1),
        True,
    ),
    "nuisance edit drop * * x ifexists\nx lnN 1.1 - - -": (lambda x: (1.1**x, 1, 1, 1), True),
}


@pytest.mark.parametrize("lines", EFFECTS)
def test_effects_on_the_yields(read, lines):
    factors, constrained = EFFECTS[lines]

    def nll(r=1, x=0):
        sig, *others = factors(x)
        return counts(r * sig, *others) + constrained * x**2 / 2

    assert_same_rises(read(lines), nll, POINTS)


@pytest.mark.parametrize(("rate", "events", "weight"), [("6", 12, 0.5), ("0", 0, 0.7)])
def test_gamma(read, rate, events, weight):
    model = read(f"g gmN {events} - - - {weight}", HEAD.replace("20   6", f"20 {rate}"))
    assert_same_rises(
        model, lambda g=events + 1: counts(w=weight * g / 6) + poisson(events, g), [{"g": 0.4}, {"g": 15}]
    )


def test_params_constrain_rate_params(read):
    model = read("k rateParam a top 3\nk param 1.1 -0.1/+0.3\nk rateParam b w 7 [0,9]\nalone param 2 0.5")

    def nll(k=1.1, alone=2):
        return counts(top_a=k, w=k) + ((k - 1.1) / (0.1 if k < 1.1 else 0.3)) ** 2 / 2 + 2 * (alone - 2) ** 2

    assert_same_rises(model, nll, [{"k": 0.9, "alone": 3}, {"k": 1.5}])
    assert model.parameters["k"].bounds == pytest.approx((0.7, 2.3))
    assert hp.fit(model).errors["alone"] == pytest.approx(0.5)


def test_ranges_starts_names_and_labels(read):
    parameters = read(
        """n lnN 1.1 - - -
        u lnU - 2 - -
        t trG 0.5 - -0.25 -
        none lnN 1 - 0 1.0/1.0
        8TeV lnN - - 1.1 -
        k rateParam a top 2
        k rateParam b top 3 [0,4]
        j rateParam b w 1 [0.5, 2]
        j flatParam
        f rateParam a sig @0*@1*MH/125 c,p,MH
        c extArg 1 [const]
        p param 1 0.1 [0,3]
        theory group = n none
        theory group += u
        all group = n t
        nuisance edit freeze t
        nuisance edit freeze j""",
        mass=125,
    ).parameters
    assert {name: (p.value, *p.bounds) for name, p in parameters.items()} == {
        "r": (1, 0, None),
        "n": (0, -7, 7),
        "u": (0, -1, 1),
        "t": (0, -2, 4),
        "theta8TeV": (0, -7, 7),
        "k": (2, None, None),
        "j": (1, 0.5, 2),
        "c": (1, None, None),
        "p": (1, 0, 3),
    }
    assert {name for name, p in parameters.items() if p.fixed} == {"t", "j", "c"}
    assert {name: p.group for name, p in parameters.items() if p.group} == {"n": "theory", "u": "theory", "t": "all"}


def test_the_signal_strength_has_no_cap_and_empty_columns_are_dropped(read):
    model = read(head="Observation 80\nbin a a a\nprocess 0 1 2\nprocess s b none\nrate 2 50 0\n")
    assert [sample.name for sample in model.channels["a"].samples] == ["s", "b"]
    assert hp.fit(model).values["r"] == pytest.approx(15, abs=1e-2)


def test_a_card_as_people_save_it(tmp_path):
    text = (
        "My search\n" + HEAD.replace("  ", "\t").replace("\n", "  # note\n\n") + "-- systematics --\nx lnN 1.1 - - -#\n"
    )
    (tmp_path / "card.txt").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert_same_rises(hp.read(tmp_path / "card.txt"), lambda r=1, x=0: counts(r * 1.1**x) + x**2 / 2, POINTS)


def test_several_signal_strengths(read):
    head = HEAD.replace("0    1    1    2", "0 -1 -1 -2")
    with pytest.warns(hp.InputWarning, match="no pattern matches sig"):
        model = read(head=head, signals={"b/top": "kappa^2", "t*": "r_top", "w": "1"}, poi="r_top")
    assert_same_rises(model, lambda r_top=1, kappa=1: counts(1, r_top, kappa**2), [{"r_top": 3, "kappa": 0.5}])
    assert list(model.parameters) == list(read(head=head, signals={"t*": "kappa", "*": "r_top"}).pois)
    for signals in ({"*": "r", "w": "r_w"}, {"w": "r_w", "*": "r"}):
        assert_same_rises(read(head=head, signals=signals), lambda r_w=1: counts(w=r_w), [{"r_w": 2}])
    with pytest.raises(hp.InputError, match="neither is a special case"):
        read(head=head, signals={"a/*": "r_a", "top": "r_top"})
    assert (model.poi, read(signals={"*": "mu"}).poi) == ("r_top", "mu")
    scaled = read(signals={"*": "r", "top": "r_top"})
    assert_same_rises(scaled, lambda r=1, r_top=1: counts(r, r_top, r_top), [{"r": 2, "r_top": 3}])
    with pytest.raises(hp.InputError, match="none of the processes"):
        read(signals={"topp": "r_top"})


def test_cards_combine_by_name(tmp_path):
    first = save(tmp_path / "1.txt", HEAD + "x lnN 1.1 - - -\nk rateParam * w 1")
    second = save(tmp_path / "2.txt", HEAD + "x lnN - 1.2 - -\nk param 1 0.5")
    model = hp.read({"early": first, "late": second})
    assert list(model.channels) == ["early_a", "early_b", "late_a", "late_b"]
    assert list(hp.read([first, second]).channels) == ["ch1_a", "ch1_b", "ch2_a", "ch2_b"]

    def nll(r=1, x=0, k=1):
        return counts(r * 1.1**x, w=k) + counts(r, 1.2**x) + x**2 / 2 + 2 * (k - 1) ** 2

    assert_same_rises(model, nll, [{"r": 2, "x": 0.5, "k": 1.4}])


def test_a_card_and_a_workspace_combine(tmp_path):
    spec = counting_workspace(extra=[modifier("x", "normsys", {"hi": 1.2, "lo": 0.9})])
    paths = [save(tmp_path / "card.txt", HEAD + "x lnN 1.1 - - -"), save(tmp_path / "w.json", spec)]

    def nll(mu=1, x=0):
        return counts(mu * 1.1**x) + poisson(80, 2 * mu + 50 * 1.2**x) + x**2 / 2

    assert_same_rises(hp.read(paths, signals={"*": "mu"}), nll, [{"mu": 3, "x": 1.5}])
    with pytest.raises(hp.InputError, match="parameters of interest differ"):
        hp.read(paths)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("card.txt", {"patch": "p.json"}, "patch applies only to a pyhf workspace"),
        ("w.xml", {"mass": 125}, "mass applies only to"),
        ("absent.json", {}, "cannot read"),
        ("model.csv", {}, "must end in"),
        (["card.txt", "./card.txt"], {}, "listed twice"),
        ([], {}, "no model file"),
        (3, {}, "must be a file name"),
    ],
)
def test_faults_of_the_arguments(tmp_path, monkeypatch, name, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(hp.InputError, match=message):
        hp.read(name, **options)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("x lnn 1.1 - - -", "did you mean 'lnN'"),
        ("x lnN 1.1 - -", "3 entries, but the card has 4"),
        ("x lnN - - - - 1.1", "5 entries"),
        ("x lnN 1,1 - - -", "must be a number"),
        ("x lnN nan - - -", "must be a number"),
        ("x lnN -1.1 - - -", "cannot be negative"),
        ("x trG 0.9/1.1 - - -", "asymmetric"),
        ("x shape 1 - - -", "has no histogram"),
        ("g gmN 30 - - - 0.5", "are not the rate"),
        ("x lnN 1.1 - - -\nx lnN 1.2 - - -", "acts twice"),
        ("x lnN 1.1 - - -\nx lnU - 2 - -", "another constraint"),
        ("k rateParam a topp 1", "did you mean 'top'"),
        ("k rateParam a top 1\nk rateParam * top 1", "already multiplies"),
        ("k rateParam a top @0+@1 r", "'@1' is not among"),
        ("k rateParam a top @0 k", "depend on each other"),
        ("k rateParam a top __import__('os') r", "unexpected"),
        ("k rateParam a top f.root:w", "f.root: no such file"),
        ("c autoMCStats 0", "unknown channel"),
        ("nuisance edit freeze absent", "ifexists"),
        ("x lnN 1.1 - - -\nnuisance edit add sig a x lnN 1.2", "overwrite or addq"),
    ],
)
def test_faults_below_the_rates_name_their_line(read, lines, message):
    with pytest.raises(hp.InputError, match=rf"card\.txt, line {11 + lines.count(chr(10))}: .*{message}"):
        read(lines)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("imax 2", "imax 3", "line 1: imax is 3"),
        ("jmax 2", "jmax 3", "line 2: jmax is 3"),
        ("kmax *", "kmax 1", "line 3: kmax is 1"),
        ("observation", "observed", "line 6: .*did you mean 'observation'"),
        ("14  30", "14 -1", "line 6: .*needs an observation"),
        ("0    1    1", "0 0 1", "line 9: .*a signal in one channel"),
        ("top  w", "top top", "line 8: .*twice"),
        ("20   6", "20", "line 10: .*3 entries"),
        ("20   6", "20 -1", "line 10: .*sum of a histogram"),
        ("20   6", "0 0", "line 10: every rate"),
        ("----------", "shapes * * ws.root w:$PROCESS", "line 4: .*ws.root: no such file"),
        ("rate ", "#", "no 'rate' line"),
    ],
)
def test_faults_of_the_header_name_their_line(read, old, new, message):
    with pytest.raises(hp.InputError, match=message):
        read(head=HEAD.replace(old, new))


@pytest.mark.filterwarnings("ignore::hepprof.errors.InputWarning")
def test_any_damage_gives_a_model_or_an_input_error(read):
    chance, refused = random.Random(2), 0
    bodies = [*EFFECTS, "g gmN 12 - - - 0.5\n* autoMCStats 0 1 1", "p param 1 -1/+2 [0,3]\ng group = p"]
    words = [
        *" ".join([HEAD, *bodies]).split(),
        "",
        "\n",
        "1e308",
        "1e-320",
        "-1e308",
        "999",
        "/",
        "[",
        "[,]",
        "(",
        "\\",
        "é",
        "\0",
    ]
    for _ in range(1500):
        lines = [line.split() for line in (HEAD + chance.choice(bodies)).split("\n")]
        for _ in range(chance.randint(1, 2)):
            line = chance.choice(lines[chance.choice([0, 10, 10]) :])
            start = chance.randrange(len(line) + 1)
            line[start : start + chance.choice([0, 1, 1, 1, 9])] = [chance.choice(words)]
        try:
            read(head="\n".join(map(" ".join, lines)), strict=chance.random() < 0.7)
        except hp.InputError:
            refused += 1
    assert 600 < refused < 1450
