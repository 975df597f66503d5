"""Finding the input files, and telling when one has changed."""

import glob
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from hepprof.errors import InputError

_END = 65536


class InputFile(NamedTuple):
    """`mark` is a digest of the size and both ends: the header has the file's UUID, and the end its objects."""

    path: str
    mark: str
    modified: int

    @classmethod
    def at(cls, path: str) -> "InputFile":
        try:
            with Path(path).open("rb") as file:
                status, start = os.fstat(file.fileno()), file.read(_END)
                file.seek(max(status.st_size - _END, 0))
                mark = hashlib.sha256(b"%d " % status.st_size + start + file.read()).hexdigest()
        except OSError as error:
            raise InputError(f"{path}: cannot read: {error.strerror}") from None
        _check_length(path, start, status.st_size)
        return cls(path, mark, status.st_mtime_ns)


def _check_length(path: str, start: bytes, size: int) -> None:
    """The header says where the file ends. A cut that spares the wanted branches is still a broken copy."""
    if not start.startswith(b"root") or size < 64:
        raise InputError(f"{path}: not a ROOT file" if size else f"{path}: the file is empty")
    is_large = int.from_bytes(start[4:8]) >= 1_000_000
    if size < (end := int.from_bytes(start[12 : 20 if is_large else 16])):
        raise InputError(f"{path}: the file is truncated: it has {size:,} of its {end:,} bytes")


def input_files(patterns: Sequence[str], folder: Path, owner: str) -> list[InputFile]:
    """In the order of their names. Each pattern must match, and no file may be there twice, even as a copy."""
    found: dict[str, InputFile] = {}
    for pattern in patterns:
        if "://" in pattern:
            raise InputError(f"{owner}: {pattern} is an address; give files on a mounted file system")
        pattern = os.path.expanduser(pattern)  # noqa: PTH111
        # A file's own name may hold brackets.
        is_literal = os.path.isfile(folder / pattern)  # noqa: PTH113
        names = [pattern] if is_literal else glob.glob(pattern, root_dir=folder, recursive=True)  # noqa: PTH207
        if not (paths := [str(path.absolute()) for name in sorted(names) if not (path := folder / name).is_dir()]):
            raise InputError(f"{owner}: no file matches {folder / pattern}")
        for file in map(InputFile.at, paths):
            if (earlier := found.setdefault(file.mark, file)) is not file:
                same = "is listed twice" if earlier.path == file.path else f"is the same as {earlier.path}"
                raise InputError(f"{owner}: {file.path} {same}, so its events would count twice")
    return sorted(found.values())
