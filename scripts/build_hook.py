"""Hatch runs this when the package is built or installed, so that the first fit need not wait for numba."""

import os
import subprocess
import sys
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class TranslateEntries(BuildHookInterface):
    def initialize(self, version, build_data):
        script = "from hepprof.formula.compile.bitcode import write_archive; write_archive()"
        path = os.pathsep.join([str(Path(self.root, "src")), *sys.path])
        if subprocess.run([sys.executable, "-B", "-c", script], env=os.environ | {"PYTHONPATH": path}).returncode:
            self.app.display_warning("hepprof's kernels were not translated; the first fit will do that")
        build_data["artifacts"].append("src/hepprof/formula/compile/bitcode.zip")
