"""Ctrl-C and a full disk leave the old file or none."""

import signal
from contextlib import contextmanager
from pathlib import Path

import pytest

import hepprof as hp

resource = pytest.importorskip("resource")
SAMPLES = [hp.Sample("signal", [2], scale=hp.Parameter("mu", 1.0)), hp.Sample("background", [50])]
MODEL = hp.Model([hp.TemplateChannel("sr", [80], SAMPLES)], poi="mu")
WRITERS = {
    "save": lambda result, folder: hp.save(result, folder / "a.json"),
    "save packed": lambda result, folder: hp.save(result, folder / "a.json.gz"),
    "write_pyhf": lambda _, folder: hp.write_pyhf(MODEL, folder / "a.json"),
    "plot": lambda result, folder: hp.plot(result, folder / "a.png"),
    "write_plots": lambda result, folder: hp.write_plots(result, folder, "a"),
}


@contextmanager
def full_disk(_):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(hp.InputError, match="cannot write: File too large"):  # noqa: PT012
        resource.setrlimit(resource.RLIMIT_FSIZE, (50, limits[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@contextmanager
def ctrl_c(monkeypatch):
    def write_half(path, content, **_):
        with path.open("wb" if isinstance(content, bytes) else "w") as file:
            file.write(content[: len(content) // 2])
        signal.default_int_handler(signal.SIGINT, None)

    monkeypatch.setattr(Path, "write_bytes", write_half)
    monkeypatch.setattr(Path, "write_text", write_half)
    with pytest.raises(KeyboardInterrupt):
        yield


@pytest.mark.parametrize("mishap", [full_disk, ctrl_c])
@pytest.mark.parametrize("writer", WRITERS)
def test_a_mishap_leaves_the_old_file_or_none(tmp_path, monkeypatch, writer, mishap):
    result, used, empty = hp.scan(MODEL, "mu"), tmp_path / "used", tmp_path / "empty"
    WRITERS[writer](result, used)
    old = dict.fromkeys(used.iterdir(), b"old")
    for path in old:
        path.write_bytes(b"old")
    for folder in (used, empty):
        with mishap(monkeypatch):
            WRITERS[writer](result, folder)
    assert old
    assert {path: path.read_bytes() for path in tmp_path.glob("*/*")} == old
