"""Text files as people save them."""

import gzip
import zlib
from pathlib import Path

from hepprof.errors import InputError
from hepprof.files import PathLike

MAX_BYTES = 1_000_000_000


def read_text(path: PathLike, limit: int = MAX_BYTES) -> str:
    """The UTF-8 text of a file, gunzipped if its name ends in `.gz`, with plain line ends."""
    opener = gzip.open if Path(path).suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            text: str = file.read(limit + 1)
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text ({error.reason}); save it as UTF-8") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: cannot read: {getattr(error, 'strerror', None) or error}") from None
    if len(text) > limit:
        raise InputError(f"{path}: over the size limit of {limit:,} characters")
    return text
