"""The report: its page, its files, and its folder."""

import csv
import hashlib
import io
import json
import pickle
import re
from html.parser import HTMLParser

import numpy as np
import pytest
from support.envelopes import single
from support.models import counting, gaussian_measurement, random_templates

import hepprof as hp
from hepprof.reporting import checklist
from hepprof.reporting.provenance import fingerprints
from hepprof.tables import Table

NAMES = ["t#bar{t}", "a_b$", "<b>", "=1+1", "../x"]
QUICK = {"parts": ["inspect", "validate"], "workers": 1}


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed((folder / "index.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for key, value in attributes if key in ("href", "src")]

    def handle_data(self, data):
        self.text += data


def files_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    folder, mu = tmp_path_factory.mktemp("odd"), hp.Parameter("mu", 1.0)
    samples = [hp.Sample(name, [20.0], systematics=[hp.NormSys(name, 1.05)]) for name in NAMES]
    channels = [
        hp.TemplateChannel(name, [data], [hp.Sample("signal", [signal], scale=mu), *samples])
        for name, data, signal in (("<b>", 220, 5), ("../x", 130, 50))
    ]
    model, source = hp.Model(channels, mu), folder.parent / "odd.txt"
    source.write_bytes(b"abc")
    added = {"<i>Limit": hp.limit(model, method="asymptotic")}
    return folder, model, hp.report(model, folder, heading="<script>", results=added, inputs=source, seed=7, workers=1)


def test_the_page_is_self_contained_and_links_every_file(odd):
    page = Page(odd[0])
    local = {link for link in page.links if not link.startswith(("data:image/png;", "#"))}
    assert local == files_in(odd[0]) - {"index.html", ".hepprof-report.json"}
    assert sum(link.startswith("data:") for link in page.links) == sum(link.endswith(".pdf") for link in local) > 8
    assert all((odd[0] / link).read_bytes().startswith(b"%PDF") for link in local if link.endswith(".pdf"))


def test_names_stay_text(odd):
    page = Page(odd[0])
    assert not page.tags & {"b", "i", "script"}
    assert all(name in page.text for name in [*NAMES, "<script>", "<i>Limit"])
    rows = list(csv.reader(io.StringIO((odd[0] / "tables/fit.csv").read_text(encoding="utf-8"))))
    assert {row[0] for row in rows[1:]} == {"mu", "t#bar{t}", "a_b$", "<b>", "'=1+1", "../x"}
    latex = (odd[0] / "tables/fit.tex").read_text(encoding="utf-8")
    assert all(name in latex for name in [r"t\#bar\{t\}", r"a\_b\$", "$<$b$>$", "=1+1"])


def test_it_leads_with_what_is_wrong(odd):
    folder, model, result = odd
    assert hp.goodness_of_fit(model).p_value < 1e-3
    problems = {concern.part for concern in result.attention if concern.level == "problem"}
    assert {"goodness_of_fit", "compatibility"} <= problems
    text = Page(folder).text
    assert text.index("describes the data poorly") < text.index("Fit converged")


def test_results_and_provenance_can_be_loaded(odd):
    folder, model, _ = odd
    assert hp.load(folder / "results/fit.json").values == hp.fit(model).values
    saved = hp.load(folder / "report.json")
    assert list(saved.hashes.values()) == [hashlib.sha256(b"abc").hexdigest()]
    assert (saved.settings["seed"], saved.versions["hepprof"]) == ("7", hp.__version__)
    assert (saved.status["punzi"], saved.failed) == ("does not apply", ())


def test_fingerprints_follow_the_contents_alone():
    for build in (random_templates, single):
        model = build(0)
        before = fingerprints(model)
        hp.fit(model)
        assert fingerprints(model) == fingerprints(pickle.loads(pickle.dumps(build(0)))) == before
        assert fingerprints(build(1)) != before
        assert fingerprints(model.with_parameter("mu", fixed=True)) != before
    assert fingerprints(single(0, width=4.0)) != fingerprints(single(0))


def test_a_part_that_fails_is_named_and_the_others_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(checklist, "validate", lambda model: 1 / 0)
    result = hp.report(counting([3, 0], [10, 0], [13, 1]), tmp_path, skip="prefit", workers=1)
    assert {"fit", "impacts", "validate"} <= set(result.failed)
    assert (result.status["inspect"], result.status["postfit"]) == ("done", "does not apply")
    assert "bin 1 has 1 event(s) but expects 0" in Page(tmp_path).text
    assert "ZeroDivisionError" in str(result)


@pytest.mark.parametrize(
    ("model", "options"),
    [(gaussian_measurement(1.0), {}), (single(0), {"fix": {"family": "exp"}, "parts": ["p*fit", "validate"]})],
)
def test_other_kinds_of_model(tmp_path, model, options):
    result = hp.report(model, tmp_path, workers=1, **options)
    assert not result.failed
    assert result.status.get("postfit_gg_m") == result.status.get("prefit_gg_m") == ("done" if options else None)


def test_a_second_run_leaves_nothing_stale_and_keeps_the_users_files(tmp_path):
    model = counting([5], [50], [52])
    hp.report(model, tmp_path, parts=["inspect", "validate", "compatibility", "prefit"], workers=1)
    mine = {"notes.txt": "a", "plots/mine.pdf": "b", "tables/prefit.tex": "c", "tables/inspect.tex": "d"}
    for name, text in mine.items():
        (tmp_path / name).write_text(text)
    result = hp.report(model, tmp_path, **QUICK)
    mine["tables/inspect.kept-1.tex"] = mine.pop("tables/inspect.tex")
    assert {name: (tmp_path / name).read_text() for name in mine} == mine
    assert "inspect.kept-1.tex" in result.warnings[0].message
    hp.report(model, tmp_path / "fresh", **QUICK)
    assert {name for name in files_in(tmp_path) if "fresh" not in name} == files_in(tmp_path / "fresh") | set(mine)


def test_a_folder_that_is_not_ours_is_left_alone(tmp_path):
    model, outside = counting([5], [50], [52]), tmp_path / "outside.json"
    outside.write_text("mine")
    (tmp_path / "index.html").write_text("mine")
    for folder, message in ((tmp_path, "is not a report of hepprof"), (outside, "cannot write")):
        with pytest.raises(hp.InputError, match=message):
            hp.report(model, folder, **QUICK)
    (tmp_path / "out").mkdir()
    (tmp_path / "out/.hepprof-report.json").write_text(
        json.dumps({"../outside.json": [hashlib.sha256(b"mine").hexdigest()]})
    )
    hp.report(model, tmp_path / "out", **QUICK)
    assert outside.read_text() == (tmp_path / "index.html").read_text() == "mine"


@pytest.mark.parametrize(
    "options",
    [{"fix": {"nu": 0}}, {"parts": "pulls"}, {"colour": 1}, {"groups": {"a": "x"}}, {"top": 0}, {"inputs": ["none"]}],
)
def test_mistakes_are_errors_before_anything_is_written(tmp_path, options):
    with pytest.raises(hp.HepprofError):
        hp.report(counting([5], [50], [52]), tmp_path / "out", **options)
    assert not files_in(tmp_path)


def test_cells_in_csv_and_latex():
    cells = ["-1.5", "+2e-3", "-", "+0.2 +0.9 -0.9", " @x", 'a,\n"b"', "[1]", "\\input{x}", "1 ± 2σ", "中"]
    table = Table("title\n\\bad", ["=h"], [[cell] for cell in cells])
    read = [row[0] for row in csv.reader(io.StringIO(table.as_csv()))]
    assert read[:7] == ["'=h", "-1.5", "+2e-3", "-", "'+0.2 +0.9 -0.9", "'@x", 'a,\\n"b"']
    lines = table.as_latex().splitlines()
    assert lines[:2] == [r"% title\n\bad", r"\begin{tabular}{l}"]
    assert {r"$-$1.5 \\", r"{[}1{]} \\", r"\textbackslash{}input\{x\} \\", r"1 $\pm$ 2$\sigma$ \\"} < set(lines)
    assert table.as_latex().isascii()
    assert re.search("longtable", Table("", ["x"], np.arange(50).astype(str)[:, None].tolist()).as_latex())
