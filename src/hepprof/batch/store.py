"""A folder of finished tasks, and what a shard or a merge makes of it.

A job is replayed from its start on every run. Each call for tasks is a round, which may depend on those before.
"""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Self

from hepprof.batch.errors import Unfinished
from hepprof.batch.records import read_record, write_record
from hepprof.errors import InputError, ModelError
from hepprof.files import replacing

_SUFFIX = ".task"
_MOST_RELATIVES = 8


class Shard(NamedTuple):
    """One of `total` shares of each round, counted from 1."""

    number: int
    total: int

    @classmethod
    def of(cls, text: object) -> Self:
        match = re.fullmatch(r"\s*([0-9]{1,6})\s*/\s*([0-9]{1,6})\s*", str(text))
        if match is None or not 1 <= int(match[1]) <= int(match[2]):
            raise ModelError(f"a shard is I/N with I from 1 to N, such as 3/20, not {text!r}")
        return cls(int(match[1]), int(match[2]))


@dataclass(frozen=True)
class Store:
    """`sources` is None unless this is a merge; then it lists further folders to take results from."""

    folder: Path
    shard: Shard | None = None
    sources: tuple[Path, ...] | None = None

    def __post_init__(self) -> None:
        seen: set[str] = set()
        for source in self.sources or ():
            if not source.is_dir():
                raise InputError(f"{source}: no such folder")
            if os.path.realpath(source) in seen:
                raise InputError(f"{source} is listed twice; duplicate results are not merged")
            seen.add(os.path.realpath(source))

    def relatives(self, place: str, key: str) -> list[Any]:
        """The latest results in the same group, for keys such as `group/member`; only this one if it is saved."""
        path = self.folder / place / f"{key}{_SUFFIX}"
        paths = [path] if path.exists() else sorted(path.parent.glob(f"[!.]*{_SUFFIX}"), key=os.path.getmtime)
        return [record[0] for record in map(read_record, paths[-_MOST_RELATIVES:]) if record]

    def shard_total(self) -> int | None:
        """Of the latest shard that ran."""
        marks = [mark for folder in (self.folder, *(self.sources or ())) for mark in folder.glob("shard-of-*")]
        latest = max(marks, key=os.path.getmtime).name.removeprefix("shard-of-") if marks else ""
        return int(latest) or None if latest.isdecimal() else None


class Round:
    """`place` is its folder in the store, and `key` gives the key of the task with a number.

    A saved result for which `is_current` fails counts as missing.
    """

    def __init__(
        self,
        store: Store,
        place: str,
        key: Callable[[int], str],
        size: int,
        title: str,
        is_current: Callable[[int, Any], bool] = lambda _index, _result: True,
    ) -> None:
        self._is_current = is_current
        self._store, self._place, self.key, self._size, self._title = store, place, cache(key), size, title
        self.results: dict[int, Any] = {}

    def to_do(self) -> list[int]:
        """Loads what is saved, and returns the tasks that this process must run."""
        shard, everything = self._store.shard, range(self._size)
        if shard is None:
            missing = self._load(everything)
            if self._store.sources is not None and (missing := self._merge(missing)):
                raise self._lacking(missing)
            return missing
        with replacing(self._store.folder / f"shard-of-{shard.total}") as mark:
            mark.touch()
        return self._load(everything[shard.number - 1 :: shard.total])

    def save(self, index: int, result: Any) -> None:
        write_record(self._path(self._store.folder, index), result)

    def close(self, ran: int) -> None:
        """A shard goes on to the next round only if it found this one complete."""
        shard = self._store.shard
        if shard is not None and (ran or any(self._load([index]) for index in range(self._size))):
            done = f"ran {ran} of {self._size} tasks" if ran else "has nothing to do until the others have run"
            raise Unfinished(f"{self._title}: shard {shard.number}/{shard.total} {done}")

    def _path(self, folder: Path, index: int) -> Path:
        return folder / self._place / f"{self.key(index)}{_SUFFIX}"

    def _load(self, indices: Iterable[int]) -> list[int]:
        missing = []
        for index in (index for index in indices if index not in self.results):
            if (record := read_record(self._path(self._store.folder, index))) and self._is_current(index, record[0]):
                self.results[index] = record[0]
            else:
                missing.append(index)
        return missing

    def _merge(self, missing: list[int]) -> list[int]:
        """Copies results from the sources into the store, unless any is foreign or there twice."""
        wanted = {Path(self.key(index) + _SUFFIX): index for index in range(self._size)}
        origins: dict[int, Path] = {}
        for source in self._store.sources or ():
            held = self._held(source)
            if held and not held & wanted.keys():
                raise InputError(f"{source}: its results for {self._title} {_FOREIGN}")
            for index in sorted({wanted[name] for name in held & wanted.keys()} - self.results.keys()):
                if origins.setdefault(index, source) is not source:
                    raise InputError(
                        f"{origins[index]} and {source} both hold task {index + 1} of {self._title}; "
                        "duplicate results are not merged, so leave one out"
                    )
        for index, source in origins.items():
            if (record := read_record(self._path(source, index))) is None:
                raise InputError(f"{self._path(source, index)}: damaged; run that shard again")
            self.save(index, record[0])
        return self._load(missing)

    def _held(self, folder: Path) -> set[Path]:
        return {path.relative_to(folder / self._place) for path in (folder / self._place).rglob(f"[!.]*{_SUFFIX}")}

    def _lacking(self, missing: list[int]) -> Unfinished:
        message = f"{self._title}: {len(missing)} of {self._size} tasks have no result"
        total = self._store.shard_total()
        shards = sorted({index % total + 1 for index in missing}) if total else []
        message += f"; run shard {', '.join(map(str, shards))} of {total}" if total else "; no shard has run"
        if others := len(self._held(self._store.folder)) - len({self.key(index) for index in self.results}):
            message += f" ({others} saved in {self._store.folder} are damaged, or {_FOREIGN})"
        return Unfinished(message, shards)


_FOREIGN = "are of another model, other data, other options or another hepprof"
