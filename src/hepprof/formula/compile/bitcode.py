"""An entry's way to machine code: numba translates it to bitcode, which suits any processor, and LLVM does the rest.

The translation is three quarters of the work, so it is done when the package is built, and shipped in an archive.
"""

import hashlib
import importlib
import re
import zipfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from hepprof.formula.compile.native import COMPILING, target_machines

Function = Callable[[int, int], float]
ARCHIVE = Path(__file__).with_name("bitcode.zip")
_PACKAGE = Path(__file__).parents[2]


def object_code(function: Function) -> bytes:
    """An object file with the symbol `entry`. Without reference counts it needs nothing but libm."""
    module = _shipped(function) or _translated(function)
    with COMPILING:
        machine, tuning = target_machines()(opt=2), llvm.create_pipeline_tuning_options(speed_level=3)
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        tuning.loop_vectorization = tuning.loop_interleaving = True
        tuning.slp_vectorization = tuning.loop_unrolling = False  # these cost a third of the time, and gain nothing
        builder = llvm.create_pass_builder(machine, tuning)
        builder.getModulePassManager().run(module, builder)
        if needed := [other.name for other in module.functions if re.match("NRT_|numba_", other.name)]:
            raise TypeError(f"the entry {function.__name__} needs numba at run time, for {needed}")
        return bytes(machine.emit_object(module))


def write_archive() -> None:
    """Translate every entry of the package, unless the archive has them already."""
    functions = []
    for path in sorted(_PACKAGE.rglob("*.py")):
        for name in re.findall(r"^@entry\s+def (\w+)", path.read_text("utf-8"), re.MULTILINE):
            module = importlib.import_module(".".join(path.relative_to(_PACKAGE.parent).with_suffix("").parts))
            functions.append(getattr(module, name).function)
    if not all(map(_shipped, functions)):
        with zipfile.ZipFile(ARCHIVE, "w", zipfile.ZIP_DEFLATED) as archive:
            for function in functions:
                archive.writestr(_member(function), _translated(function).as_bitcode())


def _translated(function: Function) -> Any:
    from hepprof.formula.compile.numba_backend import translated

    module = translated(function)
    with COMPILING:  # most of numba's instructions only move fields in and out of structures
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, llvm.create_pass_builder(target_machines()(), llvm.create_pipeline_tuning_options()))
    return module


def _shipped(function: Function) -> Any:
    """None if the archive is missing or damaged, is of other sources, or is too new for this LLVM."""
    with suppress(OSError, KeyError, RuntimeError, zipfile.BadZipFile), zipfile.ZipFile(ARCHIVE) as archive:
        return llvm.parse_bitcode(archive.read(_member(function)))
    return None


def _member(function: Function) -> str:
    return f"{_sources()}/{function.__module__}.{function.__name__}"


@cache
def _sources() -> str:
    return hashlib.sha256(b"".join(sorted(path.read_bytes() for path in _PACKAGE.rglob("*.py")))).hexdigest()[:32]
