"""Telling many lines apart."""

from collections.abc import Iterable
from itertools import cycle, product
from typing import Any

from hepprof.plotting.style import PALETTE, Style


def line_looks(names: Iterable[str], style: Style) -> dict[str, dict[str, Any]]:
    """A colour for each name, and other dashes once the colours run out."""
    return {
        name: {"color": style.colors.get(name, color), "linestyle": dashes, "linewidth": 1.6}
        for name, (dashes, color) in zip(names, cycle(product(("-", "--", ":", "-."), PALETTE)))
    }
