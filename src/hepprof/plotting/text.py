"""Names as text that matplotlib shows letter for letter, and labels that may hold mathtext."""

from functools import cache

from matplotlib import cbook
from matplotlib.font_manager import findfont, get_font
from matplotlib.mathtext import MathTextParser

from hepprof.errors import ModelError
from hepprof.tables import printable, rounded_like

FONTS = ("TeX Gyre Heros", "DejaVu Sans")
_LONGEST_NAME = 56


def literal(name: str, longest: int = _LONGEST_NAME) -> str:
    """The name, with its middle left out if it is very long."""
    text = _drawable(printable(name))
    if len(text) > longest:
        text = f"{text[: longest // 2 - 1]}…{text[-(longest // 2) :]}"
    return text.replace("$", r"\$")


def checked_label(label: object, what: str) -> str:
    """A label that is sure to draw: mathtext between dollar signs, and plain text elsewhere."""
    if not isinstance(label, str):
        raise ModelError(f"{what} must be text, not {label!r}")
    lines = [_drawable(printable(line)) for line in label.splitlines()]
    for line in filter(cbook.is_math_text, lines):
        try:
            MathTextParser("path").parse(line)
        except (ValueError, RecursionError) as error:
            cause = str(error).strip().splitlines()[-1]
            raise ModelError(f"{what}, {label!r}, is not valid mathtext: {cause}") from None
    return "\n".join(line if cbook.is_math_text(line) else literal(line.replace(r"\$", "$"), 1000) for line in lines)


def measurement(value: float, lower: float, upper: float) -> str:
    """A value with the distances to the ends of its interval."""
    scale = (upper - lower) / 2
    best, up, down = (
        rounded_like(number, scale).replace("inf", "∞") for number in (value, upper - value, value - lower)
    )
    best = best.replace("-", "−")
    return f"{best} ± {up}" if up == down else f"{best} +{up} −{down}"


def _drawable(text: str) -> str:
    """Characters that the fonts lack are spelt out, since empty boxes would make different names look alike."""
    if text.isascii():
        return text
    return "".join(char if ord(char) in _characters() else ascii(char)[1:-1] for char in text)


@cache
def _characters() -> frozenset[int]:
    return frozenset(code for family in FONTS for code in get_font(findfont(family)).get_charmap())
