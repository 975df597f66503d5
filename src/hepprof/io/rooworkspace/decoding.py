"""From the records of a ROOT file to a workspace's nodes and data."""

import math
import re
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import HepprofError, InputError, unknown_name
from hepprof.files import PathLike
from hepprof.io.root.files import RootFiles, reading
from hepprof.io.rooworkspace.graph import (
    CATEGORY,
    CONSTANT,
    VARIABLE,
    Binning,
    Data,
    Lazy,
    Node,
    Setup,
    Workspace,
    histogram_data,
    stacked,
)
from hepprof.io.rooworkspace.streams.records import CODED, Damaged, Layouts, Record, Stream, layouts_of
from hepprof.io.rooworkspace.streams.trees import column_of

_OLD_INFINITY = 1e30
_PROXIES = tuple(f"Roo{kind}Proxy" for kind in ("Real", "Template", "Category", "List", "Set", "Collection", "Arg"))
_BRANCH_NAMES = str.maketrans("/-+*[]()", "DMPXLRLR")


@contextmanager
def blaming(path: PathLike) -> Iterator[None]:
    """Names the file in any error. Members are decoded on use, so damage can show at any step, and as anything."""
    try:
        with np.errstate(all="ignore"):
            yield
    except HepprofError as error:
        raise InputError(str(error) if str(error).startswith(str(path)) else f"{path}: {error}") from None
    except RecursionError:
        raise InputError(f"{path}: its objects refer to each other in a circle, or are nested too deeply") from None
    except MemoryError:
        raise InputError(f"{path}: too large for the memory that is free") from None
    except Damaged as error:
        raise InputError(f"{path}: the workspace is damaged: {error}") from None
    except (struct.error, ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        raise InputError(f"{path}: the workspace is damaged ({type(error).__name__}: {error!s:.150})") from error


class WorkspaceFile:
    """The workspaces of one ROOT file, in any of its directories."""

    def __init__(self, files: RootFiles, path: PathLike) -> None:
        self.path, self._files, self._keys = path, files, files.keys(path)
        with reading(path):
            self.names = list(self._keys.names(b"RooWorkspace"))
        self._open: dict[str, Workspace] = {}
        files.callback(self._open.clear)

    @cached_property
    def _layouts(self) -> Layouts:
        return layouts_of(self._keys)

    def workspace(self, name: str) -> Workspace:
        if name not in self._open:
            if name.partition(";")[0] not in self.names or not self._keys.cycles(name):
                raise InputError(f"{self.path}: {unknown_name('workspace', name, self.names)}")
            decoder = _Decoder(self, self.stream(name, "RooWorkspace"))
            self._files.callback(decoder.close)
            self._open[name] = decoder.workspace(name)
        return self._open[name]

    def stream(self, name: str, kind: str) -> Stream:
        """That of the newest key of a name."""
        if not (cycles := self._keys.cycles(name)):
            raise Damaged(f"the file lacks its {kind} {name!r}")
        with reading(self.path):
            return Stream(self._keys, max(cycles, key=lambda key: key.cycle), self._layouts, kind)

    def column(self, branch: Record) -> Floats:
        with reading(self.path):
            return column_of(branch, self._keys)


def _items(collection: Any) -> list[Any]:
    """The contents of any of ROOT's and RooFit's collections."""
    while type(collection) is Record:
        inner = collection.get("_list")
        collection = collection.get("items") if inner is None else inner
    return list(filter(None, collection or ()))


def _by_name(collection: Any) -> dict[str, Record]:
    return {record.name: record for record in _items(collection)}


def _floats(values: Any) -> Floats:
    return np.array(values, dtype=np.float64)


def _symmetric(upper: Floats) -> Floats:
    size = math.isqrt(2 * len(upper))
    matrix = np.zeros((size, size))
    matrix[np.triu_indices(size)] = upper
    return matrix + np.triu(matrix, 1).T


class _Class(NamedTuple):
    """How the objects of a class become nodes. Only `proxies` lead to arguments, so that histograms stay undecoded.

    A member without a reader of its own is taken as it is stored.
    """

    kind: str
    is_pdf: bool
    readers: Mapping[str, Callable[[Record], Any] | None]
    proxies: Sequence[str] = ()


class _StoredNode(Node):
    _members: dict[str, Any]  # those that have been read

    def __init__(self, record: Record, of: _Class, plain: Callable[[Any], Any]) -> None:
        Node.__init__(self, record.name, of.kind, {}, of.is_pdf)
        self._record, self._class, self._plain = record, of, plain

    @property
    def members(self) -> Mapping[str, Any]:
        return Lazy({name: name for name in self._class.readers}, self.__getitem__)

    def __getitem__(self, member: str) -> Any:
        if member in (known := self._members):
            return known[member]
        if member not in (readers := self._class.readers):
            self._refuse(member)
        read = readers[member]
        value = known[member] = read(self._record) if read else self._plain(self._record.coded(member))
        return value

    def get(self, member: str, default: Any = None) -> Any:
        value = self[member] if member in self._class.readers else None
        return default if value is None else value

    def _argument_names(self) -> Iterable[str]:
        return self._class.proxies


class _Decoder:
    def __init__(self, file: WorkspaceFile, stream: Stream) -> None:
        self._file, self._stream = file, stream
        self._nodes: dict[int, Node] = {}  # by tag
        self._data: dict[Record, Data] = {}
        self._classes: dict[str, _Class] = {}
        self._converters: dict[str, Callable[[Record], Any]] = {}

    def close(self) -> None:
        """Lets go of all that refers back to it; the cycle collector would take a tenth of the time of reading."""
        for made in (self._nodes, self._data, self._classes, self._converters):
            made.clear()
        self._stream.close()

    def workspace(self, name: str) -> Workspace:
        top = self._stream.top
        sets = Lazy(dict(top.get("_namedSets") or ()), lambda members: list(_by_name(members)))
        stored = (_items(item) if item.kind == "RooTObjWrap" else [item] for item in _items(top.get("_genObjects")))
        configs = {item.name: item for items in stored for item in items if item.kind == "RooStats::ModelConfig"}

        def setup(config: Record) -> Setup:
            named = ("fPOIName", "fGlobalObsName", "fConditionalObsName", "fExtConstraintsName")
            return Setup(config["fPdfName"], "", *(sets.get(config.get(member, ""), []) for member in named))

        snapshots = {snapshot["_name"]: snapshot for snapshot in _items(top.get("_snapshots"))}
        return Workspace(
            name,
            Lazy(_by_name(top["_allOwnedNodes"]), self.node),
            Lazy(_by_name(top["_dataList"]), self.data),
            Lazy(configs, setup),
            Lazy(snapshots, lambda snapshot: Lazy(_by_name(snapshot), self.node)),
        )

    def plain(self, value: Any) -> Any:
        """A member, coded or resolved, in Python's types."""
        if (form := type(value)) is tuple and (node := self._nodes.get(value[0])) is not None:
            return node
        if form is not list and form in CODED:
            form = type(value := self._stream.resolved(value))
        if form is Record:
            if value.kind not in self._converters:
                self._converters[value.kind] = self._converter(value)
            return self._converters[value.kind](value)
        if form is list:
            return list(map(self.plain, value))
        return _floats(value) if form is np.ndarray else value

    def _converter(self, record: Record) -> Callable[[Record], Any]:
        kind = record.kind
        if kind in (VARIABLE, CONSTANT) or record.is_a("RooAbsArg"):
            return self.node
        if record.is_a("RooArgProxy"):
            return lambda proxy: None if (target := proxy["_arg"]) is None else self.node(target)
        if record.is_a("RooAbsData"):
            return self.data
        if any(map(record.is_a, ("RooAbsCollection", "RooLinkedList", "TList"))):
            return lambda collection: list(map(self.plain, _items(collection)))
        if kind.startswith("TMatrixTSym"):
            return lambda matrix: _symmetric(matrix["fArray"])
        if kind.startswith("TArray"):
            return lambda array: _floats(array["fArray"])
        if kind.startswith("TVectorT"):
            return lambda vector: _floats(vector["fElements"])
        if kind == "TNamed":
            return lambda named: named.name
        return lambda other: _StoredNode(other, self._class_of(other), self.plain).members

    def node(self, record: Record) -> Node:
        if (node := self._nodes.get(record.tag)) is None:
            node = _StoredNode(record, self._classes.get(record.kind) or self._class_of(record), self.plain)
            if record.tag:
                self._nodes[record.tag] = node
        return node

    def _class_of(self, record: Record) -> _Class:
        if record.kind not in self._classes:
            self._classes[record.kind] = self._new_class(record)
        return self._classes[record.kind]

    def _new_class(self, record: Record) -> _Class:
        if record.kind == CONSTANT:
            return _Class(CONSTANT, False, {"value": _value})
        if record.is_a(VARIABLE):
            return _Class(VARIABLE, False, _VARIABLE_MEMBERS | {"ends": lambda x: self.plain(x["_binning"].get("_lp"))})
        if record.is_a(CATEGORY):
            return _Class(CATEGORY, False, _CATEGORY_MEMBERS)
        # One program wrote the whole key, so all objects of a class have the same version.
        types = self._stream.described(record.kind)
        readers: dict[str, Any] = {name: None for name, kind in types.items() if type(kind) is str and record.has(name)}
        proxies = [name for name in readers if types[name].startswith(_PROXIES)]
        if record.is_a("RooAbsCategory"):
            readers["states"] = _states
        if "_pdfNSetList" in readers:
            readers["_pdfNSetList"] = lambda pdf: [(s["_name"], list(_by_name(s))) for s in _items(pdf["_pdfNSetList"])]
        if "_pdfProxyList" in readers:
            readers["labels"] = lambda pdf: [proxy.name for proxy in _items(pdf["_pdfProxyList"])]
            readers["components"] = lambda pdf: self.plain(_items(pdf["_pdfProxyList"]))
            proxies.append("components")
        return _Class(record.kind, record.is_a("RooAbsPdf"), readers, proxies)

    def data(self, record: Record) -> Data:
        if record not in self._data:
            self._data[record] = self._decoded_data(record)
        return self._data[record]

    def _decoded_data(self, record: Record) -> Data:
        variables = _by_name(record["_vars"])
        stored = {name: v["_binning"] for name, v in variables.items() if v.is_a(VARIABLE)}
        binnings = {name: _binning(own) for name, own in stored.items() if own.kind != "RooParamBinning"}
        is_binned, variances = record.is_a("RooDataHist"), None
        if is_binned:
            variances = None if record["_sumw2"] is None else _floats(record["_sumw2"])
            if len(binnings) == len(variables):
                return histogram_data(record.name, binnings, _floats(record["_wgt"]), variances)
        columns, weights = self._stored(record["_dstore"])
        weights = _floats(record["_wgt"]) if is_binned else weights
        measured = {name: v["_value"] for name, v in _by_name(record.get("_globalObservables")).items()}
        known = {name: name for name in variables if name in columns}
        states = Lazy({name: v for name, v in variables.items() if name not in stored}, _states)
        columns = Lazy(known, columns.__getitem__)
        return Data(record.name, columns, weights, binnings, is_binned, variances, measured, states)

    def _stored(self, store: Record) -> tuple[Mapping[str, Floats], Floats | None]:
        """The columns and the weights."""
        if store.kind == "RooCompositeDataStore":
            parts = {state: Data("", *self._stored(part), {}) for state, part in store["_dataMap"]}
            whole = stacked("", store["_indexCat"].name, parts)
            return whole.columns, whole.weights
        if store.kind == "RooVectorDataStore":
            real = (*_items(store["_realStoreList"]), *_items(store["_realfStoreList"]))
            vectors = {vector["_nativeReal"].name: vector for vector in real}
            vectors |= {vector["_cat"].name: vector for vector in _items(store["_catStoreList"])}
            columns = Lazy(vectors, _vector)
        else:
            columns = self._tree(store)
        weight = store.get("_wgtVar")
        return columns, None if weight is None else columns[weight.name]

    def _tree(self, store: Record) -> Lazy[Floats]:
        if (tree := store["_tree"]) is None:  # written as a key of its own
            tree = self._file.stream(
                f"RooTreeDataStore_{store.name}_{re.sub('[ -]', '_', store['fTitle'])}", "TTree"
            ).top
        branches = _by_name(tree["fBranches"])

        def column(variable: Record) -> Floats:
            name = variable.name.translate(_BRANCH_NAMES) + "_idx" * variable.is_a("RooAbsCategory")
            return self._file.column(branches[name])

        return Lazy(_by_name(store.get("_varsww") or store["_vars"]), column)


def _vector(vector: Record) -> Floats:
    values = vector["_vec"]
    return _floats([state["_value"] for state in values] if isinstance(values, list) else values)


def _binning(record: Record) -> Binning:
    if record.kind not in ("RooUniformBinning", "RooBinning", "RooRangeBinning"):
        raise InputError(f"this use of a range that depends on other variables ({record.kind}) is not supported")
    low, high = record["_range"].tolist() if record.kind == "RooRangeBinning" else (record["_xlo"], record["_xhi"])
    if not -_OLD_INFINITY < low <= high < _OLD_INFINITY:
        low, high = (math.copysign(math.inf, end) if abs(end) >= _OLD_INFINITY else end for end in (low, high))
    if record.kind != "RooBinning":
        return Binning(low, high, record.get("_nbins", 1))
    edges = _floats(record["_boundaries"])
    slack = 1e-12 * (high - low)
    return Binning(low, high, np.unique([low, high, *edges[(edges > low + slack) & (edges < high - slack)]]))


def _ranges(variable: Record) -> Mapping[str, Binning]:
    shared = variable.get("shared")
    named = [] if shared is None else shared["_altBinning"]
    pairs = [(item.name, item) if isinstance(item, Record) else item for item in _items(named)]  # a list, or a map
    return Lazy({name: binning for name, binning in pairs if binning}, _binning)


def _value(record: Record) -> Any:
    return record["_value"]


def _is_constant(record: Record) -> bool:
    return "Constant" in record["_boolAttrib"]


_VARIABLE_MEMBERS = {
    "value": _value,
    "constant": _is_constant,
    "binning": lambda record: _binning(record["_binning"]),
    "ranges": _ranges,
    "unit": lambda record: record["_unit"],
}


def _states(category: Record) -> dict[str, int]:
    if (types := category.get("_types")) is None:
        return dict(category["_stateNames"])
    return {t["_label"].tobytes().partition(b"\0")[0].decode(): t["_value"] for t in _items(types)}


_CATEGORY_MEMBERS = {
    "states": _states,
    "value": lambda record: record["_currentIndex"] if record.get("_types") is None else record["_value"]["_value"],
    "constant": _is_constant,
    "ranges": lambda record: {name: states.tolist() for name, states in record.get("_rangesPointerForIO") or ()},
}
