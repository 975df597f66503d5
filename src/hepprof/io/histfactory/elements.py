"""XML as a tree whose elements know their line. No entity is expanded, and nothing is fetched."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from xml.parsers import expat

from hepprof.errors import unknown_name
from hepprof.files import PathLike
from hepprof.io.inputs import noted
from hepprof.io.lines import Line
from hepprof.io.text import read_text

MAX_CHARACTERS = 200_000_000
MAX_DEPTH = 20
# Without the reference to a DTD, the parser refuses an unknown entity instead of dropping it.
_PLAIN_DOCTYPE = re.compile(r"<!DOCTYPE[^<>\[]*>")


@dataclass
class Element:
    line: Line
    tag: str
    attributes: dict[str, str]
    children: list["Element"] = field(default_factory=list, repr=False)
    pieces: list[str] = field(default_factory=list, repr=False)

    @property
    def text(self) -> str:
        return "".join(self.pieces).strip()

    def all(self, tag: str) -> list["Element"]:
        return [child for child in self.children if child.tag == tag]

    def get(self, attribute: str) -> str:
        if not self.attributes.get(attribute):
            self.line.fail(f"<{self.tag}> needs the attribute {attribute}")
        return self.attributes[attribute]

    def number(self, attribute: str, default: float | None = None) -> float:
        if default is not None and attribute not in self.attributes:
            return default
        return self.line.number(self.get(attribute).strip(), f"{attribute} of <{self.tag}>")

    def choice(self, attribute: str, choices: Collection[str], default: str) -> str:
        """One of the choices, however it is capitalised."""
        given = self.attributes.get(attribute, default)
        for choice in choices:
            if choice.lower() == given.lower():
                return choice
        self.line.fail(f"{attribute} of <{self.tag}> must be {' or '.join(choices)}, not {given[:40]!r}")

    def flag(self, attribute: str, default: str = "False") -> bool:
        return self.choice(attribute, ("True", "False"), default) == "True"

    def check(self, grammar: dict[str, tuple[str, str]]) -> None:
        """Refuses what the grammar lacks. For each tag it holds the names of attributes, and those of children."""
        attributes, tags = (names.split() for names in grammar[self.tag])
        for attribute in self.attributes:
            if attribute not in attributes:
                self.line.fail(f"<{self.tag}> has an {unknown_name('attribute', attribute, attributes)}")
        for child in self.children:
            if child.tag not in tags:
                child.line.fail(f"<{self.tag}> holds an {unknown_name('element', child.tag, tags)}")
            child.check(grammar)


def read_elements(path: PathLike, root: str) -> Element:
    """The top element of a file, which must have the tag `root`."""
    text = read_text(noted(Path(path)), MAX_CHARACTERS)
    text = _PLAIN_DOCTYPE.sub(lambda match: "\n" * match.group().count("\n"), text)
    parser = expat.ParserCreate()
    stack = [Element(Line(path, 1), "", {})]

    def start(tag: str, attributes: dict[str, str]) -> None:
        element = Element(Line(path, parser.CurrentLineNumber), tag, attributes)
        if len(stack) > MAX_DEPTH:
            element.line.fail(f"elements are nested beyond the limit of {MAX_DEPTH} levels")
        stack[-1].children.append(element)
        stack.append(element)

    def refuse_declarations(*_: object) -> None:
        Line(path, parser.CurrentLineNumber).fail("declarations in a DOCTYPE, such as entities, are not read")

    parser.StartElementHandler, parser.StartDoctypeDeclHandler = start, refuse_declarations
    parser.EndElementHandler = lambda _: stack.pop()
    parser.CharacterDataHandler = lambda piece: stack[-1].pieces.append(piece)
    try:
        parser.Parse(text, True)
    except expat.ExpatError as error:
        Line(path, error.lineno).fail(f"not valid XML: {expat.ErrorString(error.code)}")
    (top,) = stack[0].children
    if top.tag != root:
        top.line.fail(f"expected a HistFactory <{root}> file, but this one holds a <{top.tag}>")
    return top
