import json
import random
from pathlib import Path

import numpy as np
import pytest
import uproot
from uproot.writing.identify import to_TAxis, to_TH1x

import hepprof as hp
from hepprof.io.root import files as files_module
from hepprof.io.root.files import RootFiles

WRITTEN_BY_ROOT = Path(__file__).parents[2] / "data/root/histograms.root"


def th1(cells, squares, edges, title=""):
    axis = to_TAxis("xaxis", title, len(edges) - 1, edges[0], edges[-1], np.array(edges, ">f8"))
    return to_TH1x(None, "a title", cells, 1, 1, 1, 1, 1, squares, axis)


@pytest.mark.parametrize("compression", [None, uproot.ZLIB(1)])
def test_later_histograms_of_a_binning_hold_what_was_written(tmp_path, compression):
    chance, written = np.random.default_rng(1), {}
    for index in range(60):
        edges, title = [[0, 1, 2, 3], [0, 1, 2, 4], [0, 9]][index % 3], "xy"[index % 2]
        cells = chance.integers(-5, 50, len(edges) + 1).astype(chance.choice(["f4", "f8", "i4"]))
        squares = chance.uniform(size=len(cells)) if index % 5 else None
        written[f"folder/{'h' * (1 + 5 * index)}"] = cells, squares, edges, title
    with uproot.recreate(tmp_path / "h.root", compression=compression) as file:
        file.update({name: th1(*parts) for name, parts in written.items()})
    with RootFiles() as files:
        for name, (cells, squares, edges, title) in written.items():
            found = files.histogram(tmp_path / "h.root", name)
            assert found.values.tolist() == cells[1:-1].tolist()
            assert found.variances.tolist() == abs(cells if squares is None else squares)[1:-1].tolist()
            assert (found.axes[0].edges.tolist(), found.axes[0].label) == (edges, title)
            assert found.outside == cells[0] + cells[-1]


def test_a_later_histogram_is_checked_like_the_first(tmp_path):
    with uproot.recreate(tmp_path / "h.root") as file:
        file["good"], file["bad"] = (th1(np.array([0, value, 0]), None, [0, 1]) for value in (1.0, np.nan))
    with RootFiles() as files:
        files.histogram(tmp_path / "h.root", "good")
        with pytest.raises(hp.HepprofError, match="'bad' holds nan in bin 0"):
            files.histogram(tmp_path / "h.root", "bad")
        with pytest.raises(hp.InputError, match="unknown object 'good/bad'"):
            files.histogram(tmp_path / "h.root", "good/bad")


def test_histograms_hold_what_root_reads():
    with RootFiles() as files:
        for name, (values, errors) in json.loads(WRITTEN_BY_ROOT.with_suffix(".json").read_text()).items():
            found = files.histogram(WRITTEN_BY_ROOT, name)
            assert found.values.ravel() == pytest.approx(values), name
            assert np.sqrt(found.variances).ravel() == pytest.approx(errors), name
            assert files.contents(WRITTEN_BY_ROOT, [name])[0] == pytest.approx(values), name
        plain, floats, labelled = (files.histogram(WRITTEN_BY_ROOT, n).axes[0] for n in ("plain", "floats", "labelled"))
    assert (plain.label, plain.edges.tolist(), floats.edges.tolist()) == ("m [GeV]", [0, 1, 2, 3], [0, 1, 2.5, 3])
    assert labelled.categories == ("x", "y", "z")


def test_what_root_would_have_to_guess_is_refused():
    with RootFiles() as files:
        with pytest.raises(hp.InputError, match="BufferEmpty"):
            files.histogram(WRITTEN_BY_ROOT, "automatic")
        with pytest.raises(hp.InputError, match="no finite number in bin 1"):
            files.histogram(WRITTEN_BY_ROOT, "no_error")
        assert files.histogram(WRITTEN_BY_ROOT, "no_error", with_errors=False).variances is None


def test_cycles(tmp_path):
    with uproot.recreate(path := tmp_path / "h.root") as file:
        for value in (1.0, 2.0, 3.0):
            file["h"] = (np.array([value]), np.arange(2.0))
    with RootFiles() as files:
        assert [files.histogram(path, name).values[0] for name in ("h", "h;2")] == [3, 2]
    with RootFiles(as_root=True) as files, pytest.warns(hp.InputWarning, match="cycle 1 of 'h' is read"):
        assert files.histogram(path, "h").values[0] == 1


def test_the_cache_follows_the_content_and_survives_damage(tmp_path, monkeypatch):
    monkeypatch.setenv("HEPPROF_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(files_module, "MIN_CACHED_HISTOGRAMS", 1)
    names, path = [f"h{i}" for i in range(20)], tmp_path / "h.root"

    def write(offset):
        with uproot.recreate(path, compression=None) as file:
            file.update({name: (np.array([i + offset, 0]), np.arange(3.0)) for i, name in enumerate(names)})

    def read():
        with RootFiles() as files:
            return [*files.contents(path, names)[:, 0], files.histogram(path, "h1").axes[0].edges[-1]]

    write(0.0)
    assert read() == [*range(20), 2]
    with monkeypatch.context() as patch:
        patch.delattr(files_module, "packed_th1")
        assert read() == [*range(20), 2]
    write(1.0)  # of the same size
    assert read() == [*range(1, 21), 2]
    entries = list((tmp_path / "cache").rglob("*.npz"))
    assert len(entries) == 2
    for entry in entries:
        entry.write_bytes(entry.read_bytes().replace(b"\x40\x08\0\0", b"\x40\x09\0\0"))  # 3 becomes 3.125
    assert read() == [*range(1, 21), 2]
    monkeypatch.setenv("HEPPROF_CACHE_DIR", str(path))  # no folder can be made there
    assert read() == [*range(1, 21), 2]


def test_a_damaged_file_gives_a_histogram_or_an_error(tmp_path):
    chance, content, refused = random.Random(1), WRITTEN_BY_ROOT.read_bytes(), 0
    for _ in range(150):
        start = chance.randrange(len(content))
        rest = b"" if chance.random() < 0.3 else chance.randbytes(4) + content[start + 4 :]
        (tmp_path / "h.root").write_bytes(content[:start] + rest)
        try:
            with RootFiles() as files:
                for name in ("plain", "floats", "a/b/zstd"):
                    files.histogram(tmp_path / "h.root", name)
        except hp.HepprofError:
            refused += 1
    assert 10 < refused < 140
