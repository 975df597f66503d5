"""A report's folder. It remembers which files are the report's own, and leaves all others to the user."""

import itertools
import re
from pathlib import Path

from hepprof.errors import InputError
from hepprof.files import PathLike
from hepprof.own_files import OwnFiles

INDEX, SUMMARY, MANIFEST = "index.html", "report.json", ".hepprof-report.json"
_OURS = re.compile(r"(plots|tables|results)/[\w-]+\.(pdf|csv|tex|json)|index\.html|report\.json", re.ASCII)


class Folder(OwnFiles):
    """Opening it fails at once if the report could not be written there."""

    def __init__(self, directory: PathLike) -> None:
        super().__init__(Path(directory), Path(directory, MANIFEST), _OURS)
        if (self.folder / INDEX).exists() and INDEX not in self.listed:
            raise InputError(f"{self.folder / INDEX} is not a report of hepprof; move it, or choose another folder")
        self.remember(self.listed)

    def set_aside(self, names: list[str]) -> dict[str, str]:
        """Rename those of these files that the user made or edited, and return their new names."""
        moved = {}
        for name in names:
            if (path := self.folder / name).exists() and not self.is_ours(name):
                others = (path.with_name(f"{path.stem}.kept-{n}{path.suffix}") for n in itertools.count(1))
                free = next(other for other in others if not other.exists())
                try:
                    path.rename(free)
                except OSError as error:
                    raise InputError(f"{path}: cannot move it out of the way: {error.strerror}") from error
                moved[name] = free.relative_to(self.folder).as_posix()
        return moved
