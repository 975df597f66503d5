"""The one-off compilation: announced, kept, and never in the way of a fit."""

import errno
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from hepprof.formula.compile import bitcode, cache, jit, native

JOB = """
from hepprof.formula.compile.jit import entry, helper
from constants import STEP
@helper
def more(a):
    return a + STEP
@entry
def job(a, b):
    return more(a) * b
print(job(3, 2))
"""


def run(*arguments, **environment):
    command = [sys.executable, "-B", *arguments]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=True)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "cache_directory", lambda: tmp_path)
    return tmp_path


def test_code_is_compiled_once_without_a_writable_home_and_again_when_a_constant_changes(tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    nowhere = {"HEPPROF_CACHE_DIR": str(tmp_path / "job.py" / "cache"), "TMPDIR": str(tmp_path)}
    seen = []
    for step in (1, 1, 2):
        (tmp_path / "constants.py").write_text(f"STEP = {step}")
        done = run(str(tmp_path / "job.py"), **nowhere)
        seen.append((done.stdout, done.stderr.count("compiling a kernel")))
    assert seen == [("8.0\n", 1), ("8.0\n", 0), ("10.0\n", 1)]


@pytest.mark.parametrize("damage", [lambda old: b"", lambda old: old[:-3], lambda old: old[:-1] + b"?"])
def test_a_damaged_file_is_made_again(folder, damage):
    make = mock.Mock(return_value=b"machine code")
    cache.cached("source", make)
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert [cache.cached("source", make) for _ in range(2)] == [b"machine code"] * 2
    assert make.call_count == 2


def test_a_file_of_another_source_is_not_taken(folder):
    cache.cached("one", lambda: b"1")
    (first,) = folder.iterdir()
    cache.cached("two", lambda: b"2")
    (second,) = set(folder.iterdir()) - {first}
    first.replace(second)
    assert cache.cached("two", lambda: b"2") == b"2"


def test_a_full_disk_leaves_nothing_behind(folder, monkeypatch):
    def fill(path, content):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill)
    assert cache.cached("source", lambda: b"code") == b"code"
    assert not list(folder.iterdir())


def test_no_folder_at_all_is_needed(monkeypatch):
    monkeypatch.setattr(cache, "cache_directory", cache.cache_directory.__wrapped__)
    monkeypatch.setattr("tempfile.TemporaryFile", mock.Mock(side_effect=PermissionError))
    assert cache.cache_directory() is None
    assert cache.cached("source", lambda: b"code") == b"code"


def test_the_shipped_bitcode_spares_numba_only_for_the_same_sources(tmp_path, monkeypatch):
    package = tmp_path / "shipped_package"
    package.mkdir()
    (package / "job.py").write_text(
        JOB.replace("from constants import STEP", "STEP = 1").replace("print(job(3, 2))", "")
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(bitcode, "_PACKAGE", package)
    monkeypatch.setattr(bitcode, "ARCHIVE", tmp_path / "bitcode.zip")
    monkeypatch.setattr(bitcode, "_sources", bitcode._sources.__wrapped__)
    bitcode.write_archive()
    function = sys.modules["shipped_package.job"].job.function
    with mock.patch.object(bitcode, "_translated", wraps=bitcode._translated) as translated:
        shipped = bitcode.object_code(function)
        assert not translated.called
        (package / "other.py").write_text("STEP = 2")
        assert bitcode.object_code(function) == shipped
        bitcode.ARCHIVE.write_bytes(b"damaged")
        assert bitcode.object_code(function) == shipped
        assert translated.call_count == 2
    assert native.load(shipped, "entry")[1]


def test_importing_loads_nothing_heavy():
    loaded = run("-c", "import sys, hepprof; hepprof.Model, hepprof.fit; print(*sys.modules)").stdout.split()
    assert not {"numba", "llvmlite", "matplotlib", "uproot", "scipy.stats", "dask"} & set(loaded)


def test_ctrl_c_stays_a_keyboard_interrupt_though_numba_wraps_it():
    outer, inner = SystemError(), SystemError()
    outer.__cause__, inner.__cause__ = inner, KeyboardInterrupt()
    wrapping = mock.patch("hepprof.formula.compile.numba_backend.dispatcher", return_value=mock.Mock(side_effect=outer))
    with wrapping, pytest.raises(KeyboardInterrupt):
        jit.kernel(abs)(1)
