"""Unpacked histograms on disk, so that a repeated command need not unpack them again.

An entry is named after the size and the digest of the ROOT file, so it cannot be stale, and holds only arrays of bytes
and positions. Whatever goes wrong with it, the ROOT file is read instead.
"""

import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from itertools import chain, pairwise
from mmap import mmap
from pathlib import Path

import numpy as np
import platformdirs

from hepprof.errors import InputError
from hepprof.files import replacing
from hepprof.io.root.histograms import PackedTH1

MAX_BYTES = 1_000_000_000
_FORMAT = 2
_packed_from_row = partial(tuple.__new__, PackedTH1)  # twice as fast as the constructor


def load_histograms(content: mmap) -> dict[str, PackedTH1]:
    """The histograms that were saved for a file with this content, by name."""
    with suppress(Exception):  # a damaged archive can raise almost anything
        if any(_folder().glob(f"{len(content)}-*")):  # a file of another size need not be digested
            with np.load(_path(content)) as entry:
                data, ends, members = entry["data"].tobytes(), entry["ends"].tolist(), entry["members"].tolist()
                names = entry["names"].tobytes().decode(errors="surrogateescape").split("\0")
            pieces = [*(data[start:end] for start, end in pairwise([0, *ends])), None]
            rows = zip(*(map(pieces.__getitem__, positions) for positions in members), strict=True)
            return dict(zip(names, map(_packed_from_row, rows), strict=True))
    return {}


def save_histograms(content: mmap, histograms: Mapping[str, PackedTH1]) -> None:
    pieces = [piece for piece in dict.fromkeys(chain(*histograms.values())) if piece is not None]
    position = {piece: index for index, piece in enumerate([*pieces, None])}
    with suppress(InputError, OSError):
        with replacing(_path(content)) as archive:
            np.savez(
                archive,
                names=np.frombuffer("\0".join(histograms).encode(errors="surrogateescape"), np.uint8),
                data=np.frombuffer(b"".join(pieces), np.uint8),
                ends=np.cumsum(list(map(len, pieces))),
                members=np.array(
                    [[position[piece] for piece in member] for member in zip(*histograms.values(), strict=True)]
                ),
            )
        _drop_oldest()


def _drop_oldest() -> None:
    total, entries = 0, [(entry.stat(), entry) for entry in _folder().glob("[0-9]*.npz")]
    for status, entry in sorted(entries, key=lambda pair: -pair[0].st_mtime):
        if (total := total + status.st_size) > MAX_BYTES:
            entry.unlink(missing_ok=True)


def _path(content: mmap) -> Path:
    return _folder() / f"{len(content)}-{hashlib.sha256(content).hexdigest()}.npz"


def _folder() -> Path:
    return Path(os.environ.get("HEPPROF_CACHE_DIR") or platformdirs.user_cache_dir("hepprof")) / f"histograms-{_FORMAT}"
