"""A YAML file as a tree that remembers its lines.

Every scalar stays text until the schema asks for a number, so names such as 2016_2017, 010 or `no` survive.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from hepprof.errors import HepprofError, InputError
from hepprof.files import PathLike
from hepprof.io.text import read_text

MAX_CHARACTERS = 5_000_000
MAX_VALUES = 1_000_000  # with every alias written out
MAX_DEPTH = 40
_NULLS = ("", "~", "null", "Null", "NULL")


class ConfigError(InputError):
    """A mistake whose message already starts with its file and line."""


@dataclass(frozen=True)
class Node:
    """Text, None, or a list or mapping of nodes. `size` and `height` count through aliases."""

    file: str
    line: int
    value: "str | list[Node] | dict[str, Node] | None"
    size: int = 1
    height: int = 0

    def __getitem__(self, key: str | int) -> "Node":
        """The child; or this node where there is none, since that is the nearest line to blame."""
        if isinstance(self.value, dict) and isinstance(key, str):
            return self.value.get(key, self)
        if isinstance(self.value, list) and isinstance(key, int) and key < len(self.value):
            return self.value[key]
        return self

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: child.plain() for key, child in self.value.items()}
        return [child.plain() for child in self.value] if isinstance(self.value, list) else self.value

    def fail(self, message: str) -> NoReturn:
        raise ConfigError(f"{self.file}:{self.line}: {message}")

    @contextmanager
    def blamed(self, context: str = "") -> Iterator[None]:
        """Puts this line before any mistake found inside the block that has no line yet."""
        try:
            yield
        except ConfigError:
            raise
        except HepprofError as error:
            raise ConfigError(f"{self.file}:{self.line}: {context}{error}") from error


def read_document(path: PathLike) -> Node:
    return parse_document(read_text(path, MAX_CHARACTERS), path)


def parse_document(text: str, path: PathLike) -> Node:
    try:
        return _Composer(str(path), YAML(typ="safe", pure=True).parse(text)).document()
    except MarkedYAMLError as error:
        # What was left open is the mistake, not the place where the parser gave up.
        is_unclosed = error.context_mark and "block" not in (error.context or "")
        line = (error.context_mark if is_unclosed else error.problem_mark).line
        hint = _hint("".join(text.split("\n")[line : line + 1]))
        raise ConfigError(f"{path}:{line + 1}: not valid YAML: {error.problem}{hint}") from None
    except (YAMLError, AssertionError, ValueError, OverflowError) as error:  # the last three: odd versions or escapes
        line = text.count("\n", 0, getattr(error, "position", 0))
        raise ConfigError(f"{path}:{line + 1}: not valid YAML: {str(error).splitlines()[0]}") from None


def _hint(line: str) -> str:
    if "\t" in line:
        return "; use spaces, not tabs"
    return "; a pattern with {placeholders} or * needs quotes" if "{" in line or "*" in line else ""


class _Composer:
    def __init__(self, file: str, stream: Iterator[Any]) -> None:
        self.file, self.stream = file, stream
        self.anchors: dict[str, Node] = {}

    def document(self) -> Node:
        starts = (event for event in self.stream if isinstance(event, events.NodeEvent))
        nodes = [node for event in starts if (node := self._node(event, 0)).value is not None]
        if not nodes:
            Node(self.file, 1, None).fail("the config is empty")
        if len(nodes) > 1:
            nodes[1].fail("a second YAML document starts here; remove the '---' before it")
        return nodes[0]

    def _node(self, event: Any, depth: int) -> Node:
        node = Node(self.file, event.start_mark.line + 1, None)
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self.anchors:
                node.fail(
                    f"no anchor &{event.anchor} is complete before this; a pattern that starts with * needs quotes"
                )
            return self.anchors[event.anchor]
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            node.fail(f"YAML tags such as {event.tag!r} are not read; text that starts with ! needs quotes")
        if isinstance(event, events.ScalarEvent):
            is_null = event.style is None and event.tag is None and event.value in _NULLS
            node = Node(node.file, node.line, None if is_null else event.value)
        else:
            node = self._collection(node, isinstance(event, events.MappingStartEvent), depth)
        if event.anchor is not None:
            self.anchors[event.anchor] = node
        return node

    def _collection(self, start: Node, is_mapping: bool, depth: int) -> Node:
        children, size, height = [], 1, 0
        while depth + height <= MAX_DEPTH and not isinstance(event := next(self.stream), events.CollectionEndEvent):
            children.append(child := self._node(event, depth + 1))
            size, height = size + child.size, max(height, child.height + 1)
            if size > MAX_VALUES:
                start.fail(f"with its aliases written out, this is over the limit of {MAX_VALUES:,} values")
        if depth + height > MAX_DEPTH:
            start.fail(f"nesting is over the limit of {MAX_DEPTH} levels")
        return Node(start.file, start.line, _mapping(children) if is_mapping else children, size, height)


def _mapping(children: list[Node]) -> dict[str, Node]:
    entries: dict[str, Node] = {}
    for key, value in zip(children[::2], children[1::2], strict=True):
        if not isinstance(key.value, str):
            key.fail("a key must be a name; quote it if it is null or starts with { or [")
        if key.value in entries:
            key.fail(f"{key.value!r} is given twice; the first is on line {entries[key.value].line}")
        entries[key.value] = replace(value, line=key.line)
    if merged := entries.pop("<<", None):
        for source in merged.value if isinstance(merged.value, list) else [merged]:
            if not isinstance(source.value, dict):
                merged.fail("<< merges only mappings")
            entries |= {key: value for key, value in source.value.items() if key not in entries}
    return entries
