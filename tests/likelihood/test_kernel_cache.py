"""The one-off compilation: announced, kept, and never written into the installation."""

import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

import hepprof
from hepprof.likelihood import jit

FIT = """
import hepprof as hp
channel = hp.TemplateChannel("c", [12], [hp.Sample("s", [3], scale=hp.Parameter("mu", 1.0))])
print(round(hp.fit(hp.Model([channel])).values["mu"], 3))
"""


def run(code, **environment):
    return subprocess.run(
        [sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True, check=True
    )


def test_without_a_writable_cache_folder_the_kernel_is_still_compiled_only_once(tmp_path):
    (tmp_path / "file").touch()
    nowhere = {"HEPPROF_CACHE_DIR": str(tmp_path / "file" / "cache"), "TMPDIR": str(tmp_path)}
    first, second = run(FIT, **nowhere), run(FIT, **nowhere)
    assert first.stdout == second.stdout == "4.0\n"
    assert first.stderr.count("compiling a kernel") == 1
    assert not second.stderr
    assert not list(Path(hepprof.__file__).parent.rglob("*.nbc"))


def test_importing_loads_nothing_heavy():
    loaded = run("import sys, hepprof; hepprof.Model, hepprof.fit; print(*sys.modules)").stdout.split()
    assert not {"numba", "llvmlite", "matplotlib", "uproot", "scipy.stats", "dask"} & set(loaded)


def test_ctrl_c_stays_a_keyboard_interrupt_though_numba_wraps_it():
    outer, inner = SystemError(), SystemError()
    outer.__cause__, inner.__cause__ = inner, KeyboardInterrupt()
    with mock.patch("numba.njit", return_value=lambda _: mock.Mock(side_effect=outer)):
        interrupted = jit.kernel(abs)
    with pytest.raises(KeyboardInterrupt):
        interrupted(1)
