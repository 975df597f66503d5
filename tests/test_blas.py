import os
import subprocess
import sys

import pytest

from hepprof.cores import slot_cores

SCRIPT = """
from hepprof import blas

blas.postpone_threads()
import threadpoolctl

def threads():
    return max(pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas")

@blas.single_threaded
def fit(is_large):
    if is_large:
        blas.restore_threads()
    return threads()

print(fit(False), fit(True), fit(False))
"""


@pytest.mark.parametrize(("setting", "most"), [("OMP_NUM_THREADS=2", 2), ("OPENBLAS_NUM_THREADS=1", 1)])
def test_a_command_has_threads_for_large_models_alone(setting, most, monkeypatch):
    for name in [name for name in os.environ if name.endswith("_NUM_THREADS")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv(*setting.split("="))
    printed = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=True).stdout
    assert printed.split() == ["1", str(min(most, slot_cores())), "1"]
