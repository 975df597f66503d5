"""A table of text cells, rendered for a terminal, a notebook, a spreadsheet or LaTeX."""

import csv
import html
import io
import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass


def _greek_name(char: str) -> str:
    name = unicodedata.name(char).split()[-1].lower().replace("lamda", "lambda")
    return name.title() if char.isupper() else name


_NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?)?")
_ROWS_ON_A_PAGE = 45
_LATEX = {
    **{char: f"\\{char}" for char in "#$%&_{}"},
    **{char: f"${char}$" for char in "<>|"},
    **{char: f"{{{char}}}" for char in "[]*-'"},  # neither an argument of the line break before, nor a ligature
    "\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}", '"': r"\texttt{\char34}",
    "`": r"\`{}", "±": r"$\pm$", "−": "$-$", "²": "$^2$", "∞": r"$\infty$", "→": r"$\to$", "…": r"\ldots{}",
    **{char: f"$\\{_greek_name(char)}$" for char in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"},
    **{char: char for char in "àáâäåçèéêëìíîïñòóôöøùúûüßÀÁÄÅÉÖØÜ"},
}  # fmt: skip


@dataclass(frozen=True)
class Table:
    """Rows of text under a title, with notes beneath. The first column holds the labels."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()

    def __str__(self) -> str:
        cells = [[printable(cell) for cell in row] for row in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        cells.insert(1, ["-" * width for width in widths])
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
        return "\n".join([printable(self.title), *lines, *map(printable, self.notes)])

    def as_csv(self) -> str:
        """The header and the rows. A cell that a spreadsheet would take for a formula gets an apostrophe."""

        def inert(cell: str) -> str:
            text = printable(cell).strip()
            return f"'{text}" if text.startswith(tuple("=+-@")) and not _NUMBER.fullmatch(text) else text

        stream = io.StringIO()
        csv.writer(stream).writerows(map(inert, row) for row in (self.header, *self.rows))
        return stream.getvalue()

    def as_latex(self) -> str:
        """A `tabular` for `\\input`, or a `longtable` if it needs several pages. The title and notes are comments."""
        header, *rows = (" & ".join(map(_latex, row)) + r" \\" for row in (self.header, *self.rows))
        kind, repeat = ("longtable", r"\endhead") if len(rows) > _ROWS_ON_A_PAGE else ("tabular", "")
        comments = [f"% {printable(line)}".replace("^^", "^ ^") for line in (self.title, *self.notes)]
        begin = rf"\begin{{{kind}}}{{{'l' * len(self.header)}}}"
        return "\n".join(
            [*comments, begin, r"\hline", header, rf"\hline{repeat}", *rows, r"\hline", rf"\end{{{kind}}}", ""]
        )

    def _repr_html_(self) -> str:
        def row(cells: Sequence[str], tag: str) -> str:
            inner = "".join(f'<{tag} style="text-align:left">{html.escape(cell)}</{tag}>' for cell in cells)
            return f"<tr>{inner}</tr>"

        body = "".join(row(cells, "td") for cells in self.rows)
        notes = "".join(f"<div>{html.escape(note)}</div>" for note in self.notes)
        # The classes keep a notebook from typesetting names that contain "$".
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><b>{html.escape(self.title)}</b>'
            f"<table><thead>{row(self.header, 'th')}</thead><tbody>{body}</tbody></table>{notes}</div>"
        )


def _latex(cell: str) -> str:
    """Letter for letter. A character that LaTeX may not know is spelt out."""
    text = "".join(
        char if char in _LATEX else printable(char).encode("ascii", "backslashreplace").decode() for char in cell
    )
    text = re.sub(r"(?<!\S)-(?=\d)", "−", text)
    return r"\quad " * text.startswith(" ") + "".join(_LATEX.get(char, char) for char in text.strip())


def printable(text: str) -> str:
    """The text with control characters spelt out, so that a name cannot steer the terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def number(value: float, digits: int = 4) -> str:
    """A value to a few significant digits; a dash where there is none."""
    return "-" if math.isnan(value) else f"{value + 0.0:.{digits}g}"


def rounded_like(value: float, error: float) -> str:
    """A value with as many decimals as show three digits of its error."""
    if not (0 < error < math.inf and math.isfinite(value)):
        return number(value, 6)
    decimals = 2 - math.floor(math.log10(error))
    if -4 <= decimals <= 8:
        return f"{round(value, decimals) + 0.0:.{max(decimals, 0)}f}"
    return number(value, 3 + max(0, math.floor(math.log10(max(abs(value), error))) + decimals - 2))


def with_pdg_error(value: float, error: float) -> str:
    """A value and its error, which keeps two digits if its first three are up to 354, and else one."""
    if not (0 < error < math.inf and math.isfinite(value)):
        return number(value, 6)
    mantissa, exponent = f"{error:.2e}".split("e")
    decimals = -int(exponent) + (float(mantissa) < 3.545)
    if float(mantissa) >= 9.495:  # it becomes 1.0 of the next decade
        error = 10.0 ** (int(exponent) + 1)
    return " ± ".join(f"{round(x, decimals) + 0.0:.{max(decimals, 0)}f}" for x in (value, error))


def listing(names: Sequence[str], most: int = 6) -> str:
    """Quoted names for a sentence, cut short if there are many."""
    shown = ", ".join(map(repr, names[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


def percent(probability: float) -> str:
    return f"{100 * probability:.4g}%"


def with_error(value: float, error: float) -> str:
    """A value and its numerical error, if it has one."""
    return f"{number(value)} ± {number(error, 2)}" if error > 0 else number(value)
