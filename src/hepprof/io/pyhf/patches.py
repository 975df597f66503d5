"""JSON patches and patchsets: how published workspaces come by their signals."""

import hashlib
import json
import marshal
from collections.abc import Mapping, Sequence
from typing import Any

from hepprof.errors import InputError, ModelError, check_choice
from hepprof.files import PathLike
from hepprof.garbage import collection_paused
from hepprof.io.pyhf.reader import workspace_model
from hepprof.io.pyhf.schema import at, document, each, load_json, name_of, of_kind, record
from hepprof.model.checks import refuse_repeats
from hepprof.model.model import Model

MAX_COPIED_BYTES = 5_000_000  # each `copy` can double the document
_DIGESTS = ("sha256", "md5")


class PatchSet:
    """A background-only pyhf workspace and its signal patches, read and checked once.

    Args:
        workspace: The file of the workspace.
        patchset: The file of the patches. Its digest must be that of the workspace.
        measurement: The name of the measurement to use; by default the first.

    Attributes:
        labels: The names of the signal grid's coordinates.
        points: Each patch's coordinates by its name, such as `{"m1": 900, "m2": 250}`.
    """

    def __init__(self, workspace: PathLike, patchset: PathLike, *, measurement: str | None = None) -> None:
        background = load_json(workspace)
        self._patches = _Patches(load_json(patchset), patchset, background, workspace)
        self._background, self._source, self._measurement = marshal.dumps(background), workspace, measurement
        self.labels: tuple[str, ...] = self._patches.labels
        self.points: Mapping[str, Mapping[str, float | str]] = self._patches.points

    @collection_paused()
    def model(self, name: str) -> Model:
        """The model with one patch applied.

        Args:
            name: A key of `points`.
        """
        patched = self._patches.apply(name, marshal.loads(self._background))
        return workspace_model(patched, f"{self._source} with patch {name!r}", self._measurement)

    def __repr__(self) -> str:
        return f"<PatchSet: {len(self.points)} patches in {', '.join(self.labels)}>"


@collection_paused()
def read_pyhf(
    path: PathLike,
    patches: Sequence[PathLike],
    patch_name: str | None,
    measurement: str | None,
    prefix: str,
    poi: str | None = None,
) -> Model:
    """The model of a workspace, after the patches in their order. `patch_name` picks from a patchset."""
    workspace = load_json(path)
    loaded = [(source, load_json(source)) for source in patches]
    # Digests are of the workspace as published, so they are checked before any patch is applied.
    steps = [(source, _Patches(item, source, workspace, path) if _is_set(item) else item) for source, item in loaded]
    if patch_name is not None and not any(_is_set(item) for _, item in loaded):
        raise InputError(f"{path}: a patch name picks from a patchset, and no patchset is given as the patch")
    for source, step in steps:
        if isinstance(step, _Patches):
            workspace = step.apply(patch_name, workspace)
        else:
            with document(source):
                workspace = _apply(of_kind(step, list, "a JSON patch"), workspace)
    described = f"{path} patched by {', '.join(map(str, patches))}" if patches else path
    return workspace_model(workspace, described, measurement, prefix, poi)


def _is_set(loaded: object) -> bool:
    return isinstance(loaded, dict) and "patches" in loaded


class _Patches:
    """The contents of a patchset file, checked against the workspace that it was made for."""

    def __init__(self, loaded: object, source: PathLike, workspace: object, workspace_source: PathLike) -> None:
        self.source = source
        self.points: dict[str, dict[str, float | str]] = {}
        with document(source):
            self.content = record(loaded, "a patchset", {"metadata", "patches"}, ["version"])
            with at("metadata"):
                metadata = of_kind(self.content["metadata"], dict, "'metadata'")
                record(metadata, "a patchset's metadata", {"digests", "labels"}, metadata)
                self.labels = tuple(each(metadata, "labels", lambda label: of_kind(label, str, "a label")))
                _check_digests(record(metadata["digests"], "'digests'", set(), _DIGESTS), workspace, workspace_source)
            self.names = each(self.content, "patches", self._list)
            refuse_repeats(self.names, "patch", "the patchset")

    def _list(self, item: object) -> str:
        entry = record(item, "a patch", {"metadata", "patch"})
        metadata = of_kind(entry["metadata"], dict, "'metadata'")
        record(metadata, "a patch's metadata", {"name", "values"}, metadata)
        of_kind(entry["patch"], list, "'patch'")
        if len(values := of_kind(metadata["values"], list, "'values'")) != len(self.labels):
            raise ModelError(f"the patch has {len(values)} values for {len(self.labels)} labels")
        self.points[name_of(metadata)] = dict(zip(self.labels, values, strict=True))
        return name_of(metadata)

    def apply(self, name: str | None, workspace: Any) -> Any:
        with document(self.source):
            if name is None and len(self.names) != 1:
                shown = ", ".join(self.names[:5]) + (", ..." if len(self.names) > 5 else "")
                raise ModelError(f"choose one of the {len(self.names)} patches by its patch name: {shown}")
            name = self.names[0] if name is None else name
            check_choice("patch", name, self.names)
            index = self.names.index(name)
            with at(f"patches/{index}/patch"):
                # A copy, since later operations may change what earlier ones added.
                return _apply(marshal.loads(marshal.dumps(self.content["patches"][index]["patch"])), workspace)


def _check_digests(digests: dict[str, Any], workspace: object, source: PathLike) -> None:
    if not digests:
        raise ModelError("'digests' is empty")
    canonical = json.dumps(workspace, sort_keys=True, ensure_ascii=False).encode(errors="surrogatepass")
    for algorithm, stated in digests.items():
        if hashlib.new(algorithm, canonical, usedforsecurity=False).hexdigest() != str(stated).lower():
            raise ModelError(
                f"the {algorithm} digest differs from that of {source}: the patches were made for another workspace"
            )


def _apply(operations: list[Any], workspace: Any) -> Any:
    """Changes the workspace in place."""
    import jsonpatch
    import jsonpointer

    faults = (jsonpatch.JsonPatchException, jsonpointer.JsonPointerException, TypeError, LookupError, ValueError)
    copied = 0
    for index, operation in enumerate(operations):
        with at(str(index)):
            of_kind(operation, dict, "an operation")
            try:
                step = operation
                if operation.get("op") == "copy":
                    content = marshal.dumps(jsonpointer.resolve_pointer(workspace, operation["from"]))
                    step, copied = {**operation, "op": "add", "value": marshal.loads(content)}, copied + len(content)
                if copied > MAX_COPIED_BYTES:
                    raise ModelError(f"the patch copies more than the limit of {MAX_COPIED_BYTES:,} bytes")
                workspace = jsonpatch.apply_patch(workspace, [step], in_place=True)
            except (*faults, AttributeError, RecursionError) as error:
                action = f"{operation.get('op')!r} at {operation.get('path')!r}"
                raise ModelError(f"cannot apply {action} to this workspace: {str(error)[:120]}") from None
    return workspace
