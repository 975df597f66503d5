"""Machine code on disk. A cache that is damaged, full or cannot be written costs only the time to compile again."""

import getpass
import hashlib
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm
import platformdirs

from hepprof.errors import InputError
from hepprof.files import replacing

_CHECKSUM = hashlib.sha256().digest_size


def cached(source: str, make: Callable[[], bytes]) -> bytes:
    """What `make` gives, which must follow from `source` and the processor alone."""
    key, folder = hashlib.sha256((_target() + source).encode()), cache_directory()
    if folder is None:
        return make()
    path = folder / f"{key.hexdigest()[:32]}.bin"
    with suppress(OSError):
        stored = path.read_bytes()
        if stored[:_CHECKSUM] == hashlib.sha256(key.digest() + stored[_CHECKSUM:]).digest():
            return stored[_CHECKSUM:]
    code = make()
    with suppress(InputError), replacing(path) as partial:
        partial.write_bytes(hashlib.sha256(key.digest() + code).digest() + code)
    return code


@cache
def _target() -> str:
    """Hosts that share a home share a file only if they can run it."""
    features = llvm.get_host_cpu_features().flatten()
    return f"{llvm.get_process_triple()} {llvm.get_host_cpu_name()} {features} {llvm.llvm_version_info}"


@cache
def cache_directory() -> Path | None:
    """The user's cache folder, or else a private temporary one: batch nodes often have no writable home."""
    with suppress(OSError):
        return _writable(Path(os.environ.get("HEPPROF_CACHE_DIR") or platformdirs.user_cache_dir("hepprof")))
    with suppress(OSError):
        return _writable(_private_temporary_directory())
    return None


def _writable(parent: Path) -> Path:
    (folder := parent / "code").mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()
    return folder


def _private_temporary_directory() -> Path:
    """Cached code is run, so a folder that someone else could have prepared is not used."""
    user = os.getuid() if hasattr(os, "getuid") else getpass.getuser()
    folder = Path(tempfile.gettempdir()) / f"hepprof-{user}"
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if isinstance(user, int) and (status.st_uid != user or status.st_mode & 0o077):
        raise PermissionError(folder)
    return folder
