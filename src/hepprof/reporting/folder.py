"""A report's folder. It remembers which files are the report's own, and leaves all others to the user."""

import hashlib
import itertools
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from hepprof.errors import InputError
from hepprof.files import PathLike, file_hash, replacing
from hepprof.io.text import read_text

INDEX, SUMMARY, MANIFEST = "index.html", "report.json", ".hepprof-report.json"
_OURS = re.compile(r"(plots|tables|results)/[\w-]+\.(pdf|csv|tex|json)|index\.html|report\.json", re.ASCII)


class Folder:
    """Opening it fails at once if the report could not be written there."""

    def __init__(self, directory: PathLike) -> None:
        self.path = Path(directory)
        self._written = self._manifest()
        if (self.path / INDEX).exists() and INDEX not in self._written:
            raise InputError(f"{self.path / INDEX} is not a report of hepprof; move it, or choose another folder")
        self._remember(self._written)

    def set_aside(self, names: list[str]) -> dict[str, str]:
        """Rename those of these files that the user made or edited, and return their new names."""
        moved = {}
        for name in names:
            if (path := self.path / name).exists() and not self._is_ours(name):
                others = (path.with_name(f"{path.stem}.kept-{n}{path.suffix}") for n in itertools.count(1))
                free = next(other for other in others if not other.exists())
                try:
                    path.rename(free)
                except OSError as error:
                    raise InputError(f"{path}: cannot move it out of the way: {error.strerror}") from error
                moved[name] = free.relative_to(self.path).as_posix()
        return moved

    def write(self, files: Mapping[str, bytes]) -> None:
        """Replace the earlier report. A run that is cut short leaves files that the next one still knows."""
        new = {name: [hashlib.sha256(content).hexdigest()] for name, content in files.items()}
        stale = [name for name in self._written if name not in files and self._is_ours(name)]
        self._remember({name: self._written.get(name, []) + new.get(name, []) for name in {**self._written, **new}})
        for name in stale:
            with suppress(FileNotFoundError):
                (self.path / name).unlink()
        for name, content in files.items():
            with replacing(self.path / name) as partial:
                partial.write_bytes(content)
        self._remember(new)

    def _is_ours(self, name: str) -> bool:
        path = self.path / name
        return path.is_file() and not path.is_symlink() and file_hash(path) in self._written.get(name, ())

    def _manifest(self) -> dict[str, list[str]]:
        if not (path := self.path / MANIFEST).is_file():
            return {}
        try:
            return {name: list(hashes) for name, hashes in json.loads(read_text(path)).items() if _OURS.fullmatch(name)}
        except (ValueError, TypeError, AttributeError, RecursionError):
            raise InputError(f"{path}, the list of the report's files, is damaged; choose another folder") from None

    def _remember(self, hashes: dict[str, list[str]]) -> None:
        with replacing(self.path / MANIFEST) as partial:
            partial.write_text(json.dumps(hashes), encoding="utf-8")
        self._written = hashes
