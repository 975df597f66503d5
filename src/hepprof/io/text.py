"""Text files as people save them."""

import gzip
import zlib
from pathlib import Path

from hepprof.errors import InputError
from hepprof.files import PathLike

MAX_BYTES = 1_000_000_000
# Real inputs shrink far less than a file of one repeated character, which reaches 1000-fold.
MAX_EXPANSION, ALWAYS_UNPACKED = 500, 20_000_000


def read_text(path: PathLike, limit: int = MAX_BYTES) -> str:
    """The UTF-8 text of a file, gunzipped if its name ends in `.gz`, with plain line ends."""
    is_packed = Path(path).suffix.lower() == ".gz"
    try:
        if (size := Path(path).stat().st_size) > limit:
            raise InputError(f"{path}: over the size limit of {limit:,} bytes")
        most = min(limit, max(ALWAYS_UNPACKED, MAX_EXPANSION * size)) if is_packed else limit
        with (gzip.open if is_packed else open)(path, "rt", encoding="utf-8-sig") as file:
            text: str = file.read(most + 1)
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text ({error.reason}); save it as UTF-8") from None
    except MemoryError:
        raise InputError(f"{path}: too large for the memory that is free") from None
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise InputError(f"{path}: cannot read: {getattr(error, 'strerror', None) or error}") from None
    if len(text) > limit:
        raise InputError(f"{path}: over the size limit of {limit:,} characters")
    if len(text) > most:
        raise InputError(f"{path}: unpacks to over the limit of {MAX_EXPANSION} times its size; gunzip it first")
    return text
