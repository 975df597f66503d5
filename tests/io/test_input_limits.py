"""Input that is too large, too deep or too slow is refused at once."""

import gzip
import json
import sys

import pytest
from support.formats import counting_workspace, save

import hepprof as hp
from hepprof.io.datacard import patterns
from hepprof.io.datacard.parser import parse_cards

READERS = {
    "a.json": hp.read,
    "a.xml": hp.read,
    "a.txt": hp.read,
    "a.csv": lambda path: hp.read_events(path, ["m"]),
    "result.json": hp.load,
}
LONG = "a" * 60
CARD = f"bin sr\nobservation 5\nbin sr sr\nprocess {LONG} top\nprocess 0 1\nrate 1 4\nx lnN 1.1 1.2\n"


@pytest.mark.parametrize("name", READERS)
def test_a_huge_file_is_refused_unread(tmp_path, name):
    with (tmp_path / name).open("wb") as file:
        file.truncate(1_000_000_001)
    with pytest.raises(hp.InputError, match=r"size limit of .* bytes"):
        READERS[name](tmp_path / name)


@pytest.mark.parametrize("name", READERS)
def test_a_gzip_bomb_is_refused(tmp_path, name):
    (path := tmp_path / f"{name}.gz").write_bytes(gzip.compress(b" " * 1_000_000) * 40)
    with pytest.raises(hp.InputError, match="500 times its size"):
        READERS[name](path)


def test_json_is_refused_at_every_depth_near_the_recursion_limit(tmp_path):
    text = json.dumps(counting_workspace(signal=123))
    patchset = save(tmp_path / "set.json", {"metadata": {"digests": {"md5": ""}, "labels": []}, "patches": []})
    for depth in [*range(sys.getrecursionlimit() - 120, sys.getrecursionlimit()), 1_000_000]:
        path = save(tmp_path / "a.json", text.replace("123", "[" * depth + "]" * depth))
        for patch in (None, patchset):
            with pytest.raises(hp.InputError):
                hp.read(path, patch)


def test_a_repeated_key_is_not_settled_silently(tmp_path):
    text = json.dumps(counting_workspace()).replace('"data": [2.0]', '"data": [2.0], "data": [3.0]')
    with pytest.raises(hp.InputError, match=r"a\.json: an object named 'signal' has the same key twice: 'data'"):
        hp.read(save(tmp_path / "a.json", text))


def test_a_patch_cannot_double_the_workspace_without_end(tmp_path):
    patch = save(tmp_path / "p.json", [{"op": "copy", "from": "/channels", "path": "/channels/0"}] * 100)
    with pytest.raises(hp.InputError, match="copies more than the limit"):
        hp.read(save(tmp_path / "a.json", counting_workspace()), patch)


@pytest.mark.parametrize("line", ["imax 999999999", "jmax 999999999", "kmax 999999999", "imax " + "9" * 5000], ids=len)
def test_huge_counts_in_a_card(tmp_path, line):
    with pytest.raises(hp.InputError, match=f"line 1: {line[:4]}"):
        hp.read(save(tmp_path / "a.txt", f"{line}\n{CARD}"))


@pytest.mark.parametrize(
    "pattern",
    ["(a|aa)+z", "((a{1000}){1000}){1000}", "a{99999999999999999999}", "[[" * 2000, "(" * 5000 + ")" * 5000],
    ids=lambda pattern: pattern[:14],
)
def test_slow_patterns_are_refused(tmp_path, monkeypatch, pattern):
    monkeypatch.setattr(patterns, "MAX_SECONDS", 0.05)
    with pytest.raises(hp.InputError, match=r"line 8: .*(simplify it|a pattern may|not a regular)"):
        hp.read(save(tmp_path / "a.txt", f"{CARD}nuisance edit drop {pattern} * x"))


@pytest.mark.parametrize("pattern", ["(gg.*|qq.*|W.*|Z.*|tt.*|a.*)", "(?!top).*", ".*a.*a.*a.*", r"(?:a|b)[a-z]+\d?"])
def test_usual_patterns_are_taken(tmp_path, pattern):
    model = hp.read(save(tmp_path / "a.txt", f"{CARD}nuisance edit rename {pattern} * x y"))
    assert sorted(model.parameters) == ["r", "x", "y"]


@pytest.mark.parametrize("edit", ["rename * * [xy] y", "split * * [xy] x y 1.1 1.2"])
def test_edits_do_not_multiply_the_lines_of_a_card(tmp_path, edit):
    (card,) = parse_cards([save(tmp_path / "a.txt", CARD + f"nuisance edit {edit}\n" * 12)])
    assert len(card.effects) <= 6
