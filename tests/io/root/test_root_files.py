import numpy as np
import pytest
import uproot
from uproot.writing.identify import to_TAxis, to_TH1x

import hepprof as hp
from hepprof.io.root.files import RootFiles
from hepprof.io.root.histograms import BareTH1


def th1(cells, squares, edges, title=""):
    axis = to_TAxis("xaxis", title, len(edges) - 1, edges[0], edges[-1], np.array(edges, ">f8"))
    return to_TH1x(None, "a title", cells, 1, 1, 1, 1, 1, squares, axis)


@pytest.mark.parametrize("compression", [None, uproot.ZLIB(1)])
def test_later_histograms_of_a_binning_hold_what_was_written(tmp_path, compression):
    random, written = np.random.default_rng(1), {}
    for index in range(60):
        edges, title = [[0, 1, 2, 3], [0, 1, 2, 4], [0, 9]][index % 3], "xy"[index % 2]
        cells = random.integers(-5, 50, len(edges) + 1).astype(random.choice(["f4", "f8", "i4"]))
        squares = random.uniform(size=len(cells)) if index % 5 else None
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
            assert (BareTH1.of(files.file(tmp_path / "h.root").key(name)) is None) == (cells.dtype.kind == "i")


def test_a_later_histogram_is_checked_like_the_first(tmp_path):
    with uproot.recreate(tmp_path / "h.root") as file:
        file["good"], file["bad"] = (th1(np.array([0, value, 0]), None, [0, 1]) for value in (1.0, np.nan))
    with RootFiles() as files:
        files.histogram(tmp_path / "h.root", "good")
        with pytest.raises(hp.HepprofError, match="'bad' holds nan in bin 0"):
            files.histogram(tmp_path / "h.root", "bad")
        with pytest.raises(hp.InputError, match="unknown object 'good/bad'"):
            files.histogram(tmp_path / "h.root", "good/bad")
