"""Compiling with numba, into a cache that does not need a writable installation."""

import getpass
import hashlib
import os
import sys
import tempfile
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite.binding
import numba
import platformdirs
from numba.core.caching import InTreeCacheLocator

F = TypeVar("F", bound=Callable[..., Any])

# Sums may be reordered, so that they vectorise; NaN and infinity keep their meaning.
_OPTIONS = {"error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}, "no_cfunc_wrapper": True}


class _Locator(InTreeCacheLocator):  # type: ignore[misc]
    """Finds a kernel by its source's contents, not its path or date, so that all installations share it."""

    def get_cache_path(self) -> str:
        return str(cache_directory() / self.get_source_stamp())

    def get_source_stamp(self) -> str:
        return hashlib.sha256(Path(self._py_file).read_bytes()).hexdigest()[:16]


def helper(function: F) -> F:
    """Compile a function that only other compiled functions call."""
    return cast(F, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def kernel(function: F) -> F:
    """Compile a function on its first call, and keep the result on disk."""
    users_setting = numba.config.CACHE_LOCATOR_CLASSES
    numba.config.CACHE_LOCATOR_CLASSES = f"{__name__}.{_Locator.__name__}"
    try:
        compiled = numba.njit(cache=True, nogil=True, **_OPTIONS)(function)
    finally:
        numba.config.CACHE_LOCATOR_CLASSES = users_setting

    module = function.__module__.rpartition(".")[2]

    @wraps(function)
    def call(*arguments: Any) -> Any:
        if not compiled.overloads and not any(cache_directory().glob(f"*/{module}.*.nbc")):
            notice = f"compiling a kernel; this takes some seconds, once (cache: {cache_directory()})"
            print(f"hepprof: {notice}", file=sys.stderr)
        try:
            return compiled(*arguments)
        except SystemError as error:  # how numba passes on a Ctrl-C that lands in its own Python code
            cause: BaseException = error
            while cause.__cause__ is not None:
                cause = cause.__cause__
            raise cause from None

    return cast(F, call)


@cache
def cache_directory() -> Path:
    """A folder for this source, processor and numba. Hosts that share a home then never share a file."""
    # numba would miss a change in a helper that lives in another file than its kernel.
    digest = hashlib.sha256()
    here = Path(__file__).parent
    sources = [here / "jit.py", here / "evaluation.py", *here.glob("templates/*.py"), *here.glob("compiled/*.py")]
    for source in sorted(sources):
        digest.update(source.read_bytes())
    processor = llvmlite.binding.get_host_cpu_name() + llvmlite.binding.get_host_cpu_features().flatten()
    digest.update(f"{processor} {numba.__version__} {sys.version}".encode())
    preferred = Path(os.environ.get("HEPPROF_CACHE_DIR") or platformdirs.user_cache_dir("hepprof"))
    try:
        return _writable(preferred / "kernels" / digest.hexdigest()[:16])
    except OSError:  # batch nodes often have no writable home
        return _writable(_private_temporary_directory() / digest.hexdigest()[:16])


def _writable(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()
    return folder


def _private_temporary_directory() -> Path:
    """Cached code is run, so a folder that someone else could have prepared is not used."""
    user = os.getuid() if hasattr(os, "getuid") else getpass.getuser()
    folder = Path(tempfile.gettempdir()) / f"hepprof-{user}"
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if isinstance(user, int) and (status.st_uid != user or status.st_mode & 0o077):
        return Path(tempfile.mkdtemp(prefix="hepprof-"))
    return folder
