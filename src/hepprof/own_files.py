"""The files that hepprof wrote into a folder, so that it can remove its outdated ones and leave all others alone."""

import hashlib
import json
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from hepprof.errors import InputError
from hepprof.files import file_hash, replacing


class OwnFiles:
    """`manifest` lists, with their hashes, our files in the folder. Only names that fit `names` can be."""

    def __init__(self, folder: Path, manifest: Path, names: re.Pattern[str]) -> None:
        self._manifest, self.folder = manifest, folder
        self.listed: dict[str, list[str]] = {}
        try:
            entries = json.loads(manifest.read_bytes()) if manifest.is_file() else {}
            self.listed = {name: list(hashes) for name, hashes in entries.items() if names.fullmatch(name)}
        except (OSError, ValueError, TypeError, AttributeError, RecursionError):
            raise InputError(f"{manifest}, the list of the files written here, is damaged; delete it") from None

    def is_ours(self, name: str) -> bool:
        """Whether the file is still as we wrote it."""
        path = self.folder / name
        return path.is_file() and not path.is_symlink() and file_hash(path) in self.listed.get(name, ())

    def write(self, files: Mapping[str, bytes]) -> None:
        """Write these files in place of our earlier ones. A run that is cut short leaves files that the next knows."""
        new = {name: [hashlib.sha256(content).hexdigest()] for name, content in files.items()}
        self.remember({name: self.listed.get(name, []) + new.get(name, []) for name in {**self.listed, **new}})
        for name, content in files.items():
            with replacing(self.folder / name) as partial:
                partial.write_bytes(content)
        self.keep_only(files)

    def keep_only(self, names: Collection[str]) -> None:
        """Take these files as ours, and remove our others."""
        for name in [name for name in self.listed if name not in names and self.is_ours(name)]:
            with suppress(FileNotFoundError):
                (self.folder / name).unlink()
        self.remember({name: [file_hash(self.folder / name)] for name in names})

    def remember(self, hashes: dict[str, list[str]]) -> None:
        with replacing(self._manifest) as partial:
            partial.write_text(json.dumps(hashes), encoding="utf-8")
        self.listed = hashes
