"""A damaged workspace gives a model or an InputError, and never another exception or an endless read."""

import contextlib
from pathlib import Path

import numpy as np
import pytest

import hepprof as hp
from hepprof.io.root.files import RootFiles
from hepprof.io.root.keys import KeyIndex
from hepprof.io.rooworkspace.assembly import model_of
from hepprof.io.rooworkspace.decoding import blaming
from hepprof.io.rooworkspace.graph import VARIABLE, Binning, Data, Node, Setup, Workspace
from hepprof.io.rooworkspace.options import WorkspaceOptions
from hepprof.io.rooworkspace.streams import records

FOLDER = Path(__file__).parents[2] / "data" / "workspaces"
SMALL = FOLDER / "diphoton_background.root"
CHOICE = {"pdf": "background_cat0", "data": "data_cat0"}
WORDS = [b"\0\0\0\0", b"\xff\xff\xff\xff", b"\x7f\xff\xff\xff", b"\x40\0\0\0", b"\x4f\xff\xff\xff", b"\x7f\xf8\0\0"]


def damaged(content, random):
    """Some bytes changed, set to a telling word, or copied from elsewhere, which makes pointers that look sound."""
    changed = bytearray(content)
    for place, source in random.integers(len(content) - 8, size=(random.choice([1, 5, 30]), 2)):
        piece = [random.bytes(1), WORDS[source % len(WORDS)], content[source : source + 8]][source % 7 % 3]
        changed[place : place + len(piece)] = piece
    return bytes(changed)


def unpack_with(monkeypatch, part, change, unpack=KeyIndex.unpacked):
    """Changes the keys of one class after their checksums have been tested."""

    def changed(keys, key):
        return change(unpack(keys, key)) if key.class_name.decode() == part else unpack(keys, key)

    monkeypatch.setattr(KeyIndex, "unpacked", changed)


@pytest.mark.parametrize(
    ("file", "options", "part"),
    [
        (SMALL, CHOICE, "RooWorkspace"),
        (SMALL, CHOICE, "TList"),
        (FOLDER / "cases.root", {"workspace": "histfactory"}, "RooWorkspace"),
        (FOLDER / "cases.root", {"workspace": "convolution"}, "RooWorkspace"),
    ],
)
def test_damage_inside_the_packed_objects(monkeypatch, file, options, part):
    random, refused = np.random.default_rng(1), 0
    unpack_with(monkeypatch, part, lambda raw: damaged(raw, random))
    for _ in range(25):
        try:
            hp.read(file, **options)
        except hp.InputError as error:
            refused += str(error).startswith(str(file))
    assert refused > 2


def everything_in(stream):
    """Decodes each object that any other leads to, and counts the members that are refused."""
    pending, seen, refused = [stream.top], set(), 0
    while pending:
        if isinstance(value := pending.pop(), list):
            pending += value
        elif isinstance(value, records.Record) and value not in seen:
            seen.add(value)
            for name in stream.described(value.kind):
                try:
                    pending.append(value.get(name))
                except records.Damaged:
                    refused += 1
    return refused


@pytest.mark.parametrize("part", ["RooWorkspace", "TList"])
def test_the_compiled_decoder_gives_values_or_names_the_damage(monkeypatch, part):
    random, outcomes = np.random.default_rng(3), set()
    unpack_with(monkeypatch, part, lambda raw: damaged(raw, random))
    with RootFiles() as files:
        keys = files.keys(FOLDER / "cases.root")
        for _ in range(60):
            try:
                stream = records.Stream(keys, keys.cycles("histfactory")[0], records.layouts_of(keys), "RooWorkspace")
                outcomes.add(everything_in(stream))
            except records.Damaged:
                outcomes.add(None)
    assert len(outcomes) > 3


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("TList", lambda raw: raw.replace(b"\x09RooAbsPdf", b"\x09RooAbsArg"), "nested too deeply|more contents"),
        ("TList", lambda raw: raw[: len(raw) // 2], "longer than the file|leads to no object"),
        ("RooWorkspace", lambda raw: raw[: len(raw) // 2], "longer than the file"),
        ("RooWorkspace", lambda raw: raw[:5] + b"\x63" + raw[6:], "not describe version 99 of the class 'RooWork"),
    ],
)
def test_the_cause_of_damage_is_named(monkeypatch, part, change, message):
    unpack_with(monkeypatch, part, change)
    with pytest.raises(hp.InputError, match=message):
        hp.read(SMALL, **CHOICE)


def test_the_room_for_an_objects_values_grows_up_to_a_limit(monkeypatch):
    whole = hp.nll(hp.read(SMALL, **CHOICE), {})
    monkeypatch.setattr(records, "_FIRST_ROOM", 3)
    assert hp.nll(hp.read(SMALL, **CHOICE), {}) == whole
    monkeypatch.setattr(records, "_MOST_ROOM", 0)
    with pytest.raises(hp.InputError, match="more contents than it has room for"):
        hp.read(SMALL, **CHOICE)


def test_damage_to_the_file(tmp_path):
    random, content, path = np.random.default_rng(2), SMALL.read_bytes(), tmp_path / "w.root"
    for size in (0, 50, 400, len(content) // 2):
        path.write_bytes(content[:size])
        with pytest.raises(hp.InputError, match=r"w\.root"):
            hp.read(path, **CHOICE)
    whole = hp.nll(hp.read(SMALL, **CHOICE), {})
    for _ in range(30):
        path.write_bytes(damaged(content, random))
        with contextlib.suppress(hp.InputError):
            assert hp.nll(hp.read(path, **CHOICE), {}) == whole  # the packed objects have checksums


def test_an_oversized_object_is_refused_before_it_is_unpacked(monkeypatch):
    monkeypatch.setattr(records, "MAX_BYTES", 1000)
    with pytest.raises(hp.InputError, match="over the limit of 1,000"):
        hp.read(SMALL, **CHOICE)


def read(pdf):
    workspace = Workspace("w", {"pdf": pdf}, {"d": Data("d", {"x": np.ones(3)}, None, {})}, {"m": Setup("pdf")}, {})
    with blaming("w.root"):
        return model_of(workspace, WorkspaceOptions())


X = Node("x", VARIABLE, {"value": 1.0, "constant": False, "binning": Binning(0, 2), "ranges": {}, "unit": ""})


def test_a_circle_is_refused():
    pdf = Node("pdf", "RooGaussian", members := {"x": X, "mean": X}, True)
    members["sigma"] = pdf
    with pytest.raises(hp.InputError, match="in a circle"):
        read(pdf)


def test_a_pdf_that_doubles_at_each_level_is_refused():
    pdf, half = (
        Node("flat", "RooGaussian", {"x": X, "mean": X, "sigma": X}, True),
        Node("half", "RooConstVar", {"value": 0.5}),
    )
    for level in range(60):
        pdf = Node(f"sum{level}", "RooAddPdf", {"_pdfList": [pdf, pdf], "_coefList": [half]}, True)
    with pytest.raises(hp.InputError, match="over the limit of 20,000 shapes"):
        read(pdf)


def test_a_stored_formula_is_parsed_and_never_run(tmp_path):
    text = f'gSystem->Exec("touch {tmp_path}/run")+@0'
    with pytest.raises(hp.InputError, match="RooGenericPdf 'pdf'"):
        read(Node("pdf", "RooGenericPdf", {"_formExpr": text, "_actualVars": [X]}, True))
    assert not list(tmp_path.iterdir())
