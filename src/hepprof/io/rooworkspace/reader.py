"""The model in a ROOT file with a RooWorkspace."""

from hepprof.errors import InputError
from hepprof.files import PathLike
from hepprof.io.lines import collected_notices
from hepprof.io.root.files import RootFiles
from hepprof.io.rooworkspace.assembly import choose, model_of
from hepprof.io.rooworkspace.decoding import WorkspaceFile, blaming
from hepprof.io.rooworkspace.graph import Workspace
from hepprof.io.rooworkspace.options import WorkspaceOptions
from hepprof.model.model import Model


def read_workspace(path: PathLike, options: WorkspaceOptions, prefix: str = "") -> Model:
    with RootFiles() as files, blaming(path), collected_notices(strict=True):
        return model_of(_chosen(WorkspaceFile(files, path), options), options, prefix)


def _chosen(file: WorkspaceFile, options: WorkspaceOptions) -> Workspace:
    if options.workspace is not None:
        return file.workspace(options.workspace)
    if not file.names:
        raise InputError("it holds no RooWorkspace; for histograms, read the datacard, XML or config that uses them")
    found = [file.workspace(name) for name in file.names]
    for is_wanted in (
        lambda workspace: options.pdf in workspace.nodes,
        lambda workspace: options.data in workspace.data,
        lambda workspace: workspace.data,
        lambda workspace: workspace.setups,
    ):
        found = [workspace for workspace in found if is_wanted(workspace)] or found
    return found[0] if len(found) == 1 else choose("workspace", [workspace.name for workspace in found], "workspaces")
