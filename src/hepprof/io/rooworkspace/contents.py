"""What a file of workspaces holds, for `hepprof inspect`."""

from collections.abc import Iterator, Sequence
from itertools import islice

from hepprof.io.rooworkspace.assembly import top_pdfs, variables_for
from hepprof.io.rooworkspace.classes.steps import SUMMED
from hepprof.io.rooworkspace.graph import CATEGORY, CONSTANT, VARIABLE, Workspace, reached
from hepprof.io.rooworkspace.options import WorkspaceOptions

_MOST_ROWS = 40
_WITHOUT_DEFINITION = (
    VARIABLE,
    CONSTANT,
    CATEGORY,
    "RooSimultaneous",
    "RooSimultaneousOpt",
    "RooHistConstraint",
    "RooExtendedTerm",
    "RooSuperCategory",
    "RooMultiCategory",
    *SUMMED,
)


def described(workspace: Workspace) -> Iterator[str]:
    """Lines on a workspace's models, pdfs, data and snapshots, and on the classes that hepprof lacks."""
    classes, pdfs = variables_for(WorkspaceOptions()).classes, top_pdfs(workspace)
    kinds = sorted({node.kind for node in reached(pdfs)})
    unknown = [kind for kind in kinds if kind not in _WITHOUT_DEFINITION and not classes.definitions(kind, False)]
    models = [
        f"{name}: pdf {setup.pdf}" + (f", parameters of interest {', '.join(setup.pois)}" if setup.pois else "")
        for name, setup in workspace.setups.items()
    ]
    data = [
        f"{name}: {data.total:.6g} events in {len(data):,} {'bins' if data.is_binned else 'rows'} of {columns}"
        for name in islice(workspace.data, _MOST_ROWS)
        for data in [workspace.data[name]]
        for columns in [", ".join(column for column in data.columns if column.isprintable())]
    ]
    yield f"workspace {workspace.name}: {len(workspace.nodes):,} variables, functions and pdfs"
    yield from _section("models", models)
    yield from _section("pdfs that are part of no other", [f"{pdf.name} ({pdf.kind})" for pdf in pdfs])
    yield from _section("data", data, len(workspace.data))
    yield from _section("snapshots", list(workspace.snapshots))
    yield from _section("classes to define with classes=, if the likelihood needs them", unknown)


def _section(title: str, rows: Sequence[str], count: int | None = None) -> Iterator[str]:
    if rows:
        yield f"  {title}"
        yield from (f"    {row if row.isprintable() else ascii(row)}" for row in rows[:_MOST_ROWS])
    if (more := (count or len(rows)) - _MOST_ROWS) > 0:
        yield f"    and {more:,} more"
