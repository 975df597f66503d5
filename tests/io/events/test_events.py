import gzip
import random

import awkward as ak
import numpy as np
import pytest
import uproot

import hepprof as hp

COLUMNS = {"m": np.array([1.5, 2.5, 3.5, 4.5]), "q": np.array([1, -1, 1, 1], np.int32)}
LISTS = ak.Array([[5.0, 6.0], [], [7.0], [8.0, 9.0, 1.0]])


@pytest.fixture(params=["TTree", "RNTuple"])
def root_file(request, tmp_path):
    path = tmp_path / "a.root:1"
    with uproot.recreate(path) as file:
        (file.mktree if request.param == "TTree" else file.mkrntuple)("folder/events", {**COLUMNS, "pt": LISTS})
    return path


def listed(*arguments, **options):
    return {name: column.tolist() for name, column in hp.read_events(*arguments, **options).items()}


def test_selections_and_formulas_work_on_both_formats(root_file, monkeypatch):
    monkeypatch.setattr("hepprof.io.events.trees._ROWS_AT_ONCE", 3)
    assert listed(root_file, ["m"], selection="q > 0 && m > 2") == {"m": [3.5, 4.5]}
    assert listed(str(root_file), {"x": "2 * m * q"}, tree="folder/events") == {"x": [3, -5, 7, 9]}
    assert listed([root_file], {"sum": "pt[0] + pt[1]"}, selection="pt[1] > 0") == {"sum": [11, 17]}


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        (["M"], {}, "did you mean 'm'"),
        (["m"], {"selection": "Q > 0"}, "did you mean 'q'"),
        (["m"], {"selection": "__import__('os').getpid()"}, "a.root"),
        (["m"], {"selection": "m.__class__"}, "unknown column"),
        (["m"], {"tree": "folder/event"}, "did you mean"),
        (["m"], {"tree": "folder"}, "not a TTree"),
        (["pt"], {}, "choose an element"),
        (["pt[0]"], {}, "entry 1: 'pt.0.' is missing"),
        (["m[0]"], {}, "does not hold a list"),
        ("m", {}, "must be a list"),
    ],
)
def test_mistakes_with_a_tree_are_named(root_file, columns, options, message):
    with pytest.raises(hp.HepprofError, match=message):
        hp.read_events(root_file, columns, **options)


def test_damaged_and_repeated_files_are_refused(root_file, tmp_path):
    with pytest.raises(hp.InputError, match="twice"):
        hp.read_events([root_file, root_file], ["m"])
    (tmp_path / "cut.root").write_bytes(root_file.read_bytes()[:300])
    with pytest.raises(hp.InputError, match=r"cut\.root"):
        hp.read_events(tmp_path / "cut.root", ["m"])


@pytest.mark.parametrize(
    "text",
    [
        "m,q\n1.5,1\n2.5,-1\n",
        "\ufeffm,q\r\n1.5,1\r\n\r\n2.5,-1\r\n,\r\n",
        '"m";"q";"note"\n"1.5";+1;"a;b"\n25e-1;\N{MINUS SIGN}1;\n',
        "m\tq\n1.5\t1\n2.5\t-1",
        "# made by hand\n# m q\n 1.5   1\n2.5 -1\n",
        "m, q,\n1.5, true,\n2.5, -1\n",
        "M;Q\n1,5;1\n2,50;-1\n",
        "m\tq\n1,500\t1\n2,5\t-1\n",
        'm,q\n"1,5",1\n"0,25e1",-1\n',
        "sep=;\nm;q\n1.5;1\n2.5;-1\n",
        "Run 5 candidates,,\nMade by Ana\n,,\nm,q,note\n1.5,1,a\n2.5,-1,b\n",
        ",m,q\n0,1.5,1\n1,2.5,-1\n",
    ],
)
def test_tables_as_people_save_them(text, tmp_path):
    (tmp_path / "a.CSV").write_bytes(text.encode())
    (tmp_path / "b.csv.gz").write_bytes(gzip.compress(text.encode()))
    assert listed([tmp_path / "a.CSV", tmp_path / "b.csv.gz"], ["m", "q"]) == {"m": [1.5, 2.5] * 2, "q": [1, -1] * 2}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("m,q\n", "no events follow the header"),
        ("Title\nm,q\n", "no events follow the header on line 2"),
        ("m,q\nMeV,e\n1,2\n", "line 2: column 'm' holds 'MeV'"),
        ("m,q\n1,2\nm,q,w\n1,2,3\n", "line 3: 3 values"),
        ("1,2\n3,4\n", "must name the columns"),
        ("m,q\n1,2\n\n3\n", "line 4: 1 values"),
        ("m\n1,5\n", "line 2: 2 values"),
        ("m;q\n1,5;2\n1.500;2\n", "line 2: column 'm' holds '1,5', but line 3.*one decimal mark"),
        ("m\tq\n1,500\t2\n", "line 2: column 'm' holds '1,500', whose comma could mark decimals or thousands"),
        ("m;q\n1,500.5;2\n", "without a separator of thousands"),
        ("M,M\n1,2\n", "unknown column 'm'"),
        ("m,q\n1,2\n,2\n", "line 3: 'm' is missing"),
        ("m,q\n1,2\n#N/A,2\n", "line 3: column 'm' holds '#N/A'"),
        ("m,m\n1,2\n", "appears 2 times"),
        ('m,q\n"1,2\n', "line 2: a quote"),
    ],
)
def test_faults_in_a_table_name_their_line(text, message, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(hp.InputError, match=message):
        hp.read_events(tmp_path / "a.csv", ["m"])


def test_an_empty_column_does_not_select_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("hepprof.io.events.text_tables._LINES_AT_ONCE", 1)
    (path := tmp_path / "a.csv").write_text("m,q,w\n1,,\n2, ,3\n4,,\n")
    assert listed(path, ["m"], selection="w > 0") == {"m": [2]}
    with pytest.raises(hp.InputError, match="column 'q' is empty in every row"):
        hp.read_events(path, ["m"], selection="q > 0")


def test_any_damage_gives_finite_events_or_an_input_error(tmp_path):
    rng, refused = random.Random(1), 0
    for _ in range(600):
        text = list('# note\nm,q,note\n1.5,1,"a,b"\n2.5,-1,c\n3.5,1,\n')
        for _ in range(rng.randint(1, 3)):
            start = rng.randrange(len(text))
            text[start : start + rng.randrange(5)] = rng.choice([*',;\t "#\n\r\0\f-e', "", "\n\xa0\n", "1e999"])
        (tmp_path / "a.csv").write_text("".join(text), encoding="utf-8")
        try:
            assert np.isfinite(hp.read_events(tmp_path / "a.csv", ["m"], selection="q > 0")["m"]).all()
        except hp.InputError:
            refused += 1
    assert 100 < refused < 550


class Frame:
    """As much of a data frame as pandas and Polars have in common."""

    columns = ("B mass [MeV]", "q")

    def __getitem__(self, name):
        return COLUMNS["q" if name == "q" else "m"]


def test_tables_in_memory():
    for table in (COLUMNS, np.rec.fromarrays(COLUMNS.values(), names=["m", "q"]), ak.Array(COLUMNS)):
        assert listed(table, ["m"], selection="q < 0") == {"m": [2.5]}
    assert listed(Frame(), {"m": "B mass [MeV]"}, selection="`B mass [MeV]` > 4") == {"m": [4.5]}
    assert listed({"event": 2**60 + np.arange(2), "m": [1, 2]}, ["m"], selection="event % 2 == 0") == {"m": [1]}
    assert listed({"pt[0]": [1, 2], "pt": [[5], [6]]}, {"a": "2 * pt[0]", "b": "Sum$(pt)"}) == {
        "a": [2, 4],
        "b": [5, 6],
    }
