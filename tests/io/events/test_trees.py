"""Cuts on a tree that ROOT wrote. The expected values are those of ROOT 6.38's TTreeFormula."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import uproot

import hepprof as hp
from hepprof.io.ntuples import Region, Sample, Systematic, Variation, fill

TREES = Path(__file__).parents[2] / "data" / "trees"
EVENTS = TREES / "events.root"
FLAT = {
    "x": np.array([2.5, -2.5, 0.0, 12.7]),
    "i": np.array([7, -7, 0, 4], "i4"),
    "flags": np.array([5, 6, 1, 8], "u4"),
    "w": np.array([0.5, 2, 1.5, 0.25], "f4"),
}


@pytest.fixture
def flat(tmp_path):
    with uproot.recreate(path := tmp_path / "flat.root") as file:
        file.mktree("t", FLAT)
    return path


def values(path, text, **options):
    return hp.read_events(path, {"value": text}, **options)["value"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("(flags&i)!=0", [1, 0, 0, 0]),
        ("(flags&0x4)>0", [1, 1, 0, 0]),
        ("i&3", [3, 1, 0, 0]),
        ("x&3", [2, 2, 0, 0]),
        ("flags>>1==3", [0, 1, 0, 0]),
        ("flags|1<<1", [7, 6, 3, 10]),
        ("x>0&i>0", [1, 0, 0, 1]),
        ("i%2", [1, -1, 0, 0]),
        ("i/2", [3.5, -3.5, 0, 2]),
        ("1/x", [0.4, -0.4, 0, 1 / 12.7]),
        ("-x^2", [-6.25, -6.25, 0, -161.29]),
        ("!i+1", [1, 1, 2, 1]),
        ("x>0?1:i<0?2:3", [1, 2, 3, 1]),
        ("int(x)+sq(2)", [6, 2, 4, 16]),
        ("fmod(x,2)", [0.5, -0.5, 0, 0.7]),
        ("TMath::Sign(3,x)*sign(x)", [3, 3, 3, 3]),
        ("TMath::Hypot(x,i)", [7.43303, 7.43303, 0, 13.3150]),
        ("TMath::Nint(x)", [2, -2, 0, 13]),
        ("x>0&&log(x)>1", [0, 0, 0, 1]),
        ("pi*Entry$/Entries$", np.pi * np.arange(4) / 4),
    ],
)
def test_operators_and_functions(flat, text, expected):
    assert values(flat, text) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Sum$(pt>5.5)", [1, 0, 1, 2]),
        ("Sum$(pt*q)", [5, 0, 0, 17]),
        ("Sum$(Alt$(pt,0)+q)", [6, 1, 0, 21]),
        ("Sum$(pt[1]*pt)", [66, 0, 0, 162]),
        ("Sum$(Iteration$*pt)", [6, 0, 0, 11]),
        ("Sum$(pt>Max$(pt)-2)", [2, 0, 1, 2]),
        ("Sum$(m*pt)", [87, 0, 441, 1662]),
        ("Sum$(m[][1])", [5, 25, 45, 65]),
        ("Length$(m)+Length$(pt[1])", [7, 6, 6, 7]),
        ("Max$(-pt)", [-5, 0, -7, -1]),
        ("MinIf$(pt,pt>6.5)", [0, 0, 7, 8]),
        ("Alt$(pt[1],-1)", [6, -1, -1, 9]),
        ("m[1][0]", [3, 13, 23, 33]),
        ("n>0?pt[n-1]:3", [6, 3, 7, 1]),
        ("@q.size()", [1, 2, 0, 3]),
        ("vertex.z+r", [0, -1, -2, -3]),
        ("hard*ht", [11, 0, 0, 18]),
        ("Alt$(momenta[0],0)", [5, 0, 7, 8]),
        ("score+bdt.x+x", [12.6, 18.4, 31, 52.7]),
    ],
)
def test_lists_leaves_aliases_and_friends(text, expected):
    assert values(EVENTS, text, tree="events") == pytest.approx(expected)


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        ("0<x<5", r"ROOT can read this as 0 < \(x < 5\), and Python as 0<x && x < 5"),
        ("n&2==2", r"n & \(2==2\), and Python as \(n & 2\) == 2"),
        ("n%3*2>1", r"n % \(3 \* 2\)"),
        ("(1<<n+1)>4", r"\(1 << n\) \+ 1"),
        ("n>>1>0", "ROOT can read"),
        ("2^3^n>1", r"\(2 \^ 3\) \^ n"),
        ("!n^2", "ROOT can read"),
        ("!(pt[1]>7)", r"entry 1: .* gives nothing in TTree::Draw, but 1 as Python.*Alt\$"),
        ("n<2||pt[1]>7", "entry 1: .*ROOT skips"),
        ("sqrt(x)>1", "entry 1: .* gives 1 in TTree::Draw, but 0 as Python"),
        ("x%2>0", "drops the fractions"),
        ("n&2", r"is 2\. TTree::Draw takes that as the event's weight"),
        ("x*(n>0)", "also weights the events"),
        ("pt>5", "counts only once"),
        ("endless>0", "alias 'endless' holds itself"),
        ("truth>0", "BuildIndex"),
        ("cut_off>0", "only 2 of 4 entries"),
        ("Sum$(pt,q)", "takes 1 argument"),
        ("~n", "could flip bits or negate"),
    ],
)
def test_what_could_mean_two_things_is_refused(selection, message):
    with pytest.raises(hp.InputError, match=message):
        hp.read_events(EVENTS, ["x"], tree="events", selection=selection)


def test_pythons_own_words_have_pythons_meaning():
    assert values(EVENTS, "x", tree="events", selection="not pt[1] > 7 and -3 < x < 1").tolist() == [-2.5, 0.5]
    assert values({"i": [-7], "x": [2.5]}, "i % 2 + x % 2 + (0 < x < 2)").tolist() == [1.5]


def test_sums_within_sums_cost_no_more_than_their_number():
    text = "n"
    for _ in range(22):
        text = f"Sum$(Alt$(pt[{text}%2],0)*0+pt*0+1)"
    assert values(EVENTS, text, tree="events").tolist() == [2, 0, 1, 3]


def test_a_selection_and_a_tree_can_weight_events(flat):
    filled = fill([Region("r", "x", selection="w*(x>0)", edges=[0, 5, 20])], [Sample("s", flat, weight="2")])
    assert filled.histogram("r", "s").values.tolist() == [1, 0.5]
    weighted = fill([Region("r", "x", edges=[0, 1, 2])], [Sample("s", EVENTS, tree="weighted")]).histogram("r", "s")
    assert (weighted.values.tolist(), weighted.variances.tolist()) == ([0.5, 0.25], [0.125, 0.0625])
    assert values(EVENTS, "Weight$", tree="weighted").tolist() == [0.25] * 3
    with pytest.raises(hp.InputError, match="SetWeight"):
        values(EVENTS, "x", tree="weighted")


def test_a_tree_without_entries_or_branches_adds_nothing(tmp_path):
    with uproot.recreate(tmp_path / "a.root") as file:
        file.mktree("bare", FLAT)
    sample = Sample("s", [tmp_path / "a.root", EVENTS], tree="bare", weight="w")
    assert fill([Region("r", "x", edges=[-5, 20])], [sample]).histogram("r", "s").values == [4.25]
    assert len(values([tmp_path / "a.root", EVENTS], "x", tree="bare")) == 4


def test_a_variation_reaches_into_aliases_and_single_elements():
    variations = {"all": {"x": "n"}, "one": {"pt[0]": "m[1][0]"}}
    systematics = [Systematic(name, Variation(branches=branches)) for name, branches in variations.items()]
    region = Region("r", "pt[0] + 0 * x", selection="hard || ht == 7 && x > 0.7", edges=[0, 10, 50])
    template = fill([region], [Sample("s", EVENTS, tree="events")], systematics).regions["r"].samples["s"]
    assert [template.systematics[name].up.tolist() for name in variations] == [[3, 0], [1, 1]]


def test_the_cache_follows_a_friends_file(tmp_path):
    def filled():
        sample = Sample("s", tmp_path / "events.root", tree="events", weight="score")
        return fill([Region("r", "x", edges=[-5, 20])], [sample], cache=tmp_path / "cache").histogram("r", "s").values

    for name in ("events.root", "friend.root"):
        shutil.copy(TREES / name, tmp_path)
    assert filled() == filled() == pytest.approx([2.2])
    with uproot.recreate(tmp_path / "friend.root") as file:
        file.mktree("scores", {"score": np.ones(4)})
    assert filled() == [4]
