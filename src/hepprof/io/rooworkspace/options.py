"""What a user can say about how workspaces are read."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class WorkspaceOptions:
    """The arguments of `hp.read` that bear on workspaces."""

    workspace: str | None = None
    pdf: str | None = None
    data: str | None = None
    snapshot: str | None = None
    fit_range: str | None = None
    poi: str | None = None
    mass: float | None = None
    floating: Sequence[str] | None = None
    integrate_bins: bool | None = None
    classes: Mapping[str, Callable[[Any], Any]] | None = None
