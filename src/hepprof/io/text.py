"""Text files as people save them."""

import gzip
import io
import zlib
from pathlib import Path

from hepprof.errors import InputError
from hepprof.files import PathLike, replacing

MAX_BYTES = 1_000_000_000
# Real inputs shrink far less than a file of one repeated character, which reaches 1000-fold.
MAX_EXPANSION, ALWAYS_UNPACKED = 500, 20_000_000
_CHARACTERS_AT_ONCE = 4_000_000


def read_text(path: PathLike, limit: int = MAX_BYTES) -> str:
    """The UTF-8 text of a file, gunzipped if its name ends in `.gz`, with plain line ends."""
    is_packed, length = Path(path).suffix.lower() == ".gz", 0
    pieces: list[str] = []
    try:
        if Path(path).stat().st_size > limit:
            raise InputError(f"{path}: over the size limit of {limit:,} bytes")
        with (
            Path(path).open("rb") as raw,
            io.TextIOWrapper(gzip.GzipFile(fileobj=raw) if is_packed else raw, encoding="utf-8-sig") as file,
        ):
            while piece := file.read(_CHARACTERS_AT_ONCE):
                pieces.append(piece)
                if (length := length + len(piece)) > limit:
                    raise InputError(f"{path}: over the size limit of {limit:,} characters")
                if is_packed and length > max(ALWAYS_UNPACKED, MAX_EXPANSION * raw.tell()):
                    raise InputError(f"{path}: unpacks to over {MAX_EXPANSION} times its size; gunzip it first")
        return "".join(pieces)
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text ({error.reason}); save it as UTF-8") from None
    except MemoryError:
        raise InputError(f"{path}: too large for the memory that is free") from None
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise InputError(f"{path}: cannot read: {getattr(error, 'strerror', None) or error}") from None


def write_text(path: PathLike, text: str) -> None:
    """As UTF-8, gzipped if the name ends in `.gz`. The file is replaced whole or not at all."""
    content = text.encode()
    with replacing(path) as partial:
        partial.write_bytes(gzip.compress(content, mtime=0) if Path(path).suffix.lower() == ".gz" else content)
