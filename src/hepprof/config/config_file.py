"""An opened config: its model at each mass or point of its grid."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from pydantic import ValidationError

from hepprof.config.blinding import BlindSection, blinded, numbers_withheld, without_hidden_data
from hepprof.config.building import Reader, build_model
from hepprof.config.channels.ntuples import NtuplesSection, joined
from hepprof.config.document import Node, read_document
from hepprof.config.grid import SignalGrid, substituted
from hepprof.config.schema import Section, first_mistake, mass_label
from hepprof.config.sections import Config, Plan
from hepprof.config.sources import Histograms, located
from hepprof.errors import unknown_name
from hepprof.files import PathLike
from hepprof.io.inputs import current_inputs
from hepprof.model.checks import finite
from hepprof.model.model import Model

if TYPE_CHECKING:
    from hepprof.io.ntuples.filled import Filled
    from hepprof.io.ntuples.filling import Booking

S = TypeVar("S", bound=Section)


class Signal(NamedTuple):
    """One hypothesis: a mass, and the position of a point in the grid."""

    mass: float | None
    point: int | None


class ConfigFile:
    """A config whose top-level keys are checked. Models are built when they are asked for."""

    def __init__(self, path: PathLike, read: Reader, hidden: Sequence[BlindSection] = ()) -> None:
        """`read` opens its imports, and `hidden` adds to its own `blind`."""
        self.root = root = read_document(path)
        if not isinstance(root.value, dict):
            root.fail("a config is lines of 'key: value', such as 'channels:' and 'samples:'")
        # Keys that start with "x-" only hold anchors.
        self._entries = {key: node for key, node in root.value.items() if not key.startswith("x-")}
        known = [field.alias or name for name, field in Config.model_fields.items()]
        for key in self._entries:
            if key not in known:
                root[key].fail(unknown_name("key", key, known))
        plan = {key: self._entries.pop(key) for key in Plan.model_fields if key in self._entries}
        self.plan = validated(Plan, replace(root, value=plan))
        if len(set(self.plan.masses)) < len(self.plan.masses):
            root["masses"].fail("a mass is listed twice")
        self.folder = folder = Path(path).parent
        self.output = None if self.plan.output is None else located(folder, self.plan.output)
        self.grid = SignalGrid(self.plan.grid, root["grid"])
        if self.plan.grid and self.plan.masses:
            root["grid"].fail("give 'masses' or a 'grid', not both; a grid can have the key 'mass'")
        if (blind := self.plan.blind) is not None:
            file = blind.passphrase_file and str(located(folder, blind.passphrase_file).absolute())
            hidden = [blind.model_copy(update={"passphrase_file": file}), *hidden]
        self.inputs = current_inputs()
        self.inputs.files[Path(path)] = None
        self.inputs.hidden.extend(section for section in hidden if section not in self.inputs.hidden)
        self.hidden, self._read = tuple(hidden), read
        self._histograms = Histograms(folder)
        self._built: dict[Signal, tuple[Model, Model | None]] = {}
        self._filled: dict[Signal, tuple[NtuplesSection, Filled]] = {}

    def model(self, mass: float | None = None, point: Mapping[str, float] | None = None) -> Model:
        """The model without what the config hides."""
        model = self.unblinded(mass, point)
        with self.root["blind"].blamed():
            return blinded(model, self.hidden)

    def unblinded(self, mass: float | None = None, point: Mapping[str, float] | None = None) -> Model:
        """The model before anything is hidden."""
        return self._models(self._signal(mass, point))[0]

    def first_model(self, mass: float | None = None, point: Mapping[str, float] | None = None) -> Model | None:
        """The model of the fit that its sWeights come from, if it has any."""
        return self._models(self._signal(mass, point))[1]

    def _models(self, signal: Signal) -> tuple[Model, Model | None]:
        if signal not in self._built:
            with self.inputs.shared(), numbers_withheld(self.inputs.hidden):
                self._built[signal] = self._build(signal)
        return self._built[signal]

    def _build(self, signal: Signal) -> tuple[Model, Model | None]:
        root = self._tree(signal)
        if "ntuples" in self._entries:
            self.fill(signal)
            root, histograms = joined(root, *self._filled[signal])
            self._histograms.add(histograms)
        config = validated(Config, root)
        drawn = None if config.toy is None else self._drawn_elsewhere(signal)
        try:
            return build_model(config, root, signal.mass, self._histograms, drawn, self._read)
        finally:
            self._histograms.close()

    def filled(self, mass: float | None = None, point: Mapping[str, float] | None = None) -> "Filled":
        """The histograms from the ntuples for one signal, without the data that its model would not show."""
        if "ntuples" not in self._entries:
            self.root.fail("there are no 'ntuples' to fill")
        self.fill(signal := self._signal(mass, point))
        section, filled = self._filled[signal]
        config = validated(Config, joined(self._tree(signal), section, filled)[0])
        hidden = [name for name, channel in config.channels.items() if channel.masked or config.is_simulated]
        if blind := self.hidden:
            model = self.unblinded(mass, point)
            with self.root["blind"].blamed():
                without_hidden_data(model, blind)  # a misspelt name must not leave the data in
            hidden += [name for name in filled.regions if any(one.offsets or one.hides_data_of(name) for one in blind)]
            # The overflow of a visible region may count the events of a hidden one.
            filled = replace(filled, changes=tuple(change for change in filled.changes if change.sample != "data"))
        return filled.without("data", hidden)

    def fill(self, *unlisted: Signal) -> None:
        """Fill for all signals at once, so that each file is read once."""
        listed = [Signal(mass, None) for mass in self.plan.masses]
        listed += [Signal(self.plan.mass, index) for index in range(len(self.plan.grid))]
        signals = [signal for signal in dict.fromkeys([*listed, *unlisted]) if signal not in self._filled]
        if "ntuples" not in self._entries or not signals:
            return
        sections, bookings = [], []
        for signal in signals:
            at = self._tree(signal)["ntuples"]
            at = at if signal.mass is None else substituted(at, {"mass": mass_label(signal.mass)})
            sections.append(validated(NtuplesSection, at))
            bookings.append(sections[-1].booking(at))
        with numbers_withheld(self.inputs.hidden), self.root["ntuples"].blamed():
            filled = self._fill(bookings)
        self._filled.update(zip(signals, zip(sections, filled, strict=True), strict=True))

    def _fill(self, bookings: list["Booking"]) -> list["Filled"]:
        """While anything is hidden, the data are filled apart and are never saved."""
        from hepprof.batch.tasks import STATE, Workers, unsaved
        from hepprof.io.ntuples.declarations import DATA
        from hepprof.io.ntuples.filling import fill_all
        from hepprof.io.ntuples.inputs import input_files

        folder, cache, first = self.folder, self.output and self.output / STATE, bookings[0].samples
        if not self.inputs.hidden or all(sample.name != DATA for sample in first):
            filled = fill_all(bookings, folder, cache, Workers())
        else:
            data = [replace(b, samples=[s for s in b.samples if s.name == DATA], systematics=()) for b in bookings]
            with unsaved():
                filled = fill_all(data, folder, None, Workers())
            if len(first) > 1:
                rest = [replace(b, samples=[s for s in b.samples if s.name != DATA]) for b in bookings]
                filled = list(map(_together, fill_all(rest, folder, cache, Workers()), filled))
        sources: list[Any] = [sample for booking in bookings for sample in booking.samples]
        sources += [side for b in bookings for systematic in b.systematics for side in systematic.sides().values()]
        for patterns in dict.fromkeys(source.files for source in sources if source.files):
            self.inputs.files.update({Path(file[0]): None for file in input_files(patterns, folder, "the ntuples")})
        return filled

    def _signal(self, mass: float | None, point: Mapping[str, float] | None) -> Signal:
        mass = self._chosen(self.plan.mass if mass is None else finite(mass, "the mass"))
        return Signal(mass, self.grid.index(point or self.plan.point))

    def _tree(self, signal: Signal) -> Node:
        root = _at_mass(replace(self.root, value=self._entries), signal.mass)
        return root if signal.point is None else substituted(root, self.plan.grid[signal.point])

    def _drawn_elsewhere(self, signal: Signal) -> Model | None:
        """All signals must see the same data, so a toy is drawn at the default one."""
        if self.plan.mass is None and len(self.plan.masses) > 1:
            self.root["toy"].fail("one toy serves all masses; say with 'mass' at which one it is drawn")
        is_default = self.plan.mass in (None, signal.mass) and signal.point == self.grid.index(self.plan.point)
        return None if is_default else self.unblinded()

    def _chosen(self, mass: float | None) -> float | None:
        masses = self.plan.masses
        if not masses or mass in masses:
            return mass
        if mass is None and len(masses) == 1:
            return masses[0]
        wanted = "no mass is chosen" if mass is None else f"the mass {mass_label(mass)} is not listed"
        self.root["masses"].fail(f"{wanted}; give --mass or mass= one of {', '.join(map(mass_label, masses))}")


def _together(first: "Filled", second: "Filled") -> "Filled":
    regions = {name: r._replace(samples=r.samples | second.regions[name].samples) for name, r in first.regions.items()}
    return replace(first, regions=regions, changes=first.changes + second.changes)


def validated(kind: type[S], root: Node) -> S:
    """The section that a node spells; a mistake is raised with its line."""
    try:
        return kind.model_validate(root.plain())
    except ValidationError as error:
        location, message = first_mistake(error)
    node = root
    for key in location:
        node = node[key]
    keys = ".".join(key for key in location if isinstance(key, str))
    node.fail(f"{keys}: {message}" if keys else message)


def _at_mass(node: Node, mass: float | None) -> Node:
    """The tree with each `by_mass: {400: ..., 500: ...}` replaced by its entry for this mass."""
    if isinstance(node.value, list):
        return replace(node, value=[_at_mass(child, mass) for child in node.value])
    if not isinstance(node.value, dict):
        return node
    if "by_mass" not in node.value:
        return replace(node, value={key: _at_mass(child, mass) for key, child in node.value.items()})
    table: Node = node["by_mass"]
    if len(node.value) > 1 or not isinstance(table.value, dict):
        table.fail("by_mass stands alone in place of a value, as in 'scale: {by_mass: {400: 1.2, 500: 0.7}}'")
    if mass is None:
        table.fail("by_mass needs a mass; list them under 'masses', or give one with mass=")
    entries: dict[float, Node] = {}
    for key, entry in table.value.items():
        try:
            if entries.setdefault(float(key), entry) is not entry:
                entry.fail(f"the mass {key} is given twice")
        except ValueError:
            entry.fail(f"the keys of by_mass are masses, and {key!r} is not a number")
    if mass not in entries:
        table.fail(f"by_mass has no entry for {mass_label(mass)}, only for {', '.join(table.value)}")
    return _at_mass(entries[mass], mass)
