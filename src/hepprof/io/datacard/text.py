"""The lines of a card to be written, and the histograms that they name."""

import math
import re
from collections.abc import Hashable, Iterator, Sequence

from hepprof.arrays import Floats
from hepprof.formula.functions import log
from hepprof.formula.interpolation import norm_factor
from hepprof.formula.nodes import Formula
from hepprof.formula.root_text import root_text
from hepprof.io.datacard.columns import CardChannel, CardColumn, card_channels, control_channel, refuse
from hepprof.io.datacard.mc_stat import bin_parameter_name
from hepprof.io.datacard.parameters import MASS
from hepprof.io.datacard.shapes import DATA
from hepprof.io.datacard.signals import SIGNAL_STRENGTH
from hepprof.model.constraints import AsymmetricGaussian, Gaussian, LogNormal, Poisson
from hepprof.model.model import Model
from hepprof.model.parameters import UNIT_GAUSSIAN, Parameter
from hepprof.model.templates.channel import TemplateChannel
from hepprof.model.templates.modifiers import NormSys

_ONE = "one"  # the argument of a constant factor: a formula needs one
_MAX_POLYNOMIAL_KAPPA = 1.23  # up to here, HistFactory's symmetric polynomial is a log-normal within 1e-9
_OPEN_END_WIDTHS, _OPEN_END_FACTOR = 50, 1e6


class _Names(dict[Hashable, str]):
    """Distinct names that a card can hold, each as close to the wanted one as may be."""

    def __init__(self, *reserved: str) -> None:
        self._taken = set(reserved)

    def of(self, wanted: str, key: Hashable = None) -> str:
        if (key := wanted if key is None else key) not in self:
            stem = re.sub(r"^(?=[0-9]|$)", "x", re.sub(r"\W+", "_", wanted.removesuffix("]"), flags=re.ASCII))
            candidates = (stem if count == 1 else f"{stem}_{count}" for count in range(1, len(self._taken) + 2))
            self[key] = next(name for name in candidates if name not in self._taken)
            self._taken.add(self[key])
        return self[key]


class CardText:
    """`parameter_names` maps the model's names to the card's, and `histograms` holds contents and variances."""

    def __init__(self, model: Model) -> None:
        self._model, self._names = model, _Names(SIGNAL_STRENGTH, MASS, _ONE)
        self._channel_names, self._process_names = _Names(), _Names(DATA)
        starts = {name: parameter.value for name, parameter in model.parameters.items()}
        templates = [part for part in model.parts if isinstance(part, TemplateChannel)]
        self._channels = [item for part in templates for item in card_channels(part, model.poi, starts)]
        if any(channel.data.any() and not channel.columns for channel in self._channels):
            refuse("a bin has events but expects none")
        self._channels = [channel for channel in self._channels if channel.columns]
        self.parameter_names = dict(self._automatic_names())
        self._declared = {name: p for name, p in model.parameters.items() if name not in self.parameter_names}
        self.parameter_names |= {n: SIGNAL_STRENGTH if n == model.poi else self._names.of(n) for n in self._declared}
        for parameter in self._declared.values():
            if isinstance(parameter.constraint, Poisson) and not parameter.fixed:
                self._channels.append(control_channel(parameter, parameter.constraint))
        self._columns = [(channel, column) for channel in self._channels for column in channel.columns]
        self.histograms: dict[str, tuple[Floats, Floats]] = {}
        self._entries: dict[tuple[str, str], dict[int, str]] = {}  # by name and type of line, and by column
        self._rate_lines: list[str] = []
        for index, (channel, column) in enumerate(self._columns):
            self._add_column(index, channel, column)

    def lines(self, shapes_file: str) -> Iterator[str]:
        names = [self._channel(channel) for channel in self._channels]
        if self._model.poi not in (None, SIGNAL_STRENGTH):
            yield f"# {SIGNAL_STRENGTH} is the parameter {self._model.poi!r}"
        yield from ("imax *", "jmax *", "kmax *")
        if self.histograms:
            yield f"shapes * * {shapes_file} $CHANNEL/$PROCESS $CHANNEL/$PROCESS.$SYSTEMATIC"
            yield from (f"shapes * {self._channel(c)} FAKE" for c in self._channels if c.is_counting)
        yield " ".join(["bin", *names])
        yield " ".join(["observation", *(_number(c.data[0]) if c.is_counting else "-1" for c in self._channels)])
        processes = [self._process(column) for _, column in self._columns]
        kinds = {name: column.is_signal for name, (_, column) in zip(processes, self._columns, strict=True)}
        ids = {name: -i for i, name in enumerate(name for name in kinds if kinds[name])}
        ids |= {name: i + 1 for i, name in enumerate(name for name in kinds if not kinds[name])}
        yield " ".join(["bin", *(self._channel(channel) for channel, _ in self._columns)])
        yield " ".join(["process", *processes])
        yield " ".join(["process", *(str(ids[name]) for name in processes)])
        yield " ".join(
            ["rate", *(_number(c.nominal[0]) if channel.is_counting else "-1" for channel, c in self._columns)]
        )
        for (name, kind), entries in self._entries.items():
            cells = (entries.get(index, "-") for index in range(len(self._columns)))
            yield " ".join([self.parameter_names[name], kind, *cells])
        first_kinds = dict(reversed(self._entries.keys()))
        for name, parameter in self._declared.items():
            yield from self._declaration(parameter, first_kinds.get(name))
        if any(line.endswith(f" {_ONE}") for line in self._rate_lines):
            yield f"{_ONE} extArg 1 [const]"
        yield from self._rate_lines
        for channel in self._channels:
            if (rule := channel.mc_stat) is not None:
                yield f"{self._channel(channel)} autoMCStats {rule.threshold:.0f} {rule.include_signal:d} 2"
        for group, members in self._model.groups.items():
            if listed := [self.parameter_names[name] for name in members if name in self._declared]:
                yield f"{_Names().of(group)} group = {' '.join(listed)}"
        yield from (f"nuisance edit freeze {self.parameter_names[n]}" for n in first_kinds if self._declared[n].fixed)

    def _channel(self, channel: CardChannel) -> str:
        return self._channel_names.of(channel.name, id(channel))

    def _process(self, column: CardColumn) -> str:
        return self._process_names.of(column.process, (column.process, column.is_signal))

    def _automatic_names(self) -> Iterator[tuple[str, str]]:
        for channel in self._channels:
            for name, (index, column) in channel.automatic.items():
                if self._model.parameters[name].fixed:
                    refuse(f"autoMCStats cannot fix {name!r}")
                yield (
                    name,
                    bin_parameter_name(
                        self._channel(channel), index, None if column is None else self._process(column)
                    ),
                )

    def _add_column(self, index: int, channel: CardChannel, column: CardColumn) -> None:
        place, factors = f"{self._channel(channel)}/{self._process(column)}", list(column.factors)
        if not channel.is_counting:
            self.histograms[f"{self._channel(channel)}/{DATA}"] = (channel.data, channel.data)
            self.histograms[place] = (
                column.nominal,
                0 * column.nominal if column.variances is None else column.variances,
            )
        for shape in column.shapes:
            if (suffix := self._line_suffix(shape.name)) is None or (suffix == "U" and column.morphing.logarithmic):
                refuse(f"{shape.name!r} morphs a shape, but has no unit Gaussian constraint or is fixed away from 0")
            kind = "shapeU" if suffix == "U" else "shapeN" if column.morphing.logarithmic else "shape"
            self._entries.setdefault((shape.name, kind), {})[index] = _number(shape.entry)
            for side, values in (("Down", shape.down), ("Up", shape.up)):
                self.histograms[f"{place}.{self.parameter_names[shape.name]}{side}"] = (values, 0 * values)
        for norm in column.norms:
            if (suffix := self._line_suffix(norm.name)) is not None and (entry := _log_normal_entry(norm)):
                self._entries.setdefault((norm.name, f"ln{suffix}"), {})[index] = entry
            else:
                factors.append(norm_factor(self._declared[norm.name], norm.up, norm.down, norm.interpolation))
        for position, factor in enumerate(factors):
            self._rate_lines.append(self._rate_param(place.replace("/", " "), factor, factors[:position]))

    def _line_suffix(self, name: str) -> str | None:
        """N if a line with entries can declare the parameter with a Gaussian, U if as uniform, and else None."""
        parameter = self._declared[name]
        if name == self._model.poi or (parameter.fixed and parameter.value != 0):
            return None
        is_uniform = parameter.constraint is None and parameter.limits == (-1, 1)
        return "N" if parameter.constraint == UNIT_GAUSSIAN else "U" if is_uniform else None

    def _rate_param(self, place: str, factor: Formula, earlier: Sequence[Formula]) -> str:
        if isinstance(factor, Parameter) and factor.name != self._model.poi and self._line_suffix(factor.name) is None:
            is_repeated = any(getattr(other, "name", None) == factor.name for other in earlier)
            if not is_repeated and not self._declared[factor.name].fixed:
                start = _number(self._declared[factor.name].value)
                return f"{self.parameter_names[factor.name]} rateParam {place} {start}"
        text, arguments = root_text(factor)
        listed = ",".join(self.parameter_names[name] for name in arguments)
        definition = f"{text} {listed}" if arguments else f"{text}*@0 {_ONE}"
        repeats = sum(
            root_text(other) == (text, arguments) for other in earlier if type(other) is type(factor) and len(text) < 30
        )
        name = self._names.of(f"factor_{arguments[0] if arguments else 'constant'}", (definition, repeats))
        return f"{name} rateParam {place} {definition}"

    def _declaration(self, parameter: Parameter, first_kind: str | None) -> Iterator[str]:
        name, constraint = self.parameter_names[parameter.name], parameter.constraint
        if name == SIGNAL_STRENGTH:
            return
        if first_kind is not None:
            reach = 4 if first_kind == "shape" else 7
            if (
                constraint is not None
                and all(map(math.isfinite, parameter.limits))
                and parameter.limits != (-reach, reach)
            ):
                yield f"{name} param 0 1 {_range(parameter)}"
        elif parameter.fixed:
            yield f"{name} extArg {_number(parameter.value)} [const]"
        elif isinstance(constraint, Gaussian):
            yield f"{name} param {_number(constraint.mean)} {_number(constraint.sigma)} {_range(parameter)}"
        elif isinstance(constraint, AsymmetricGaussian):
            widths = f"-{_number(constraint.down)}/+{_number(constraint.up)}"
            yield f"{name} param {_number(constraint.mean)} {widths} {_range(parameter)}"
        else:
            is_open = parameter.limits == (-math.inf, math.inf)
            yield f"{name} extArg {_number(parameter.value)} {'' if is_open else _range(parameter)}".rstrip()
            if isinstance(constraint, LogNormal):
                text = root_text(log(parameter / constraint.median))[0]
                own = self._names.of(f"{name}_constraint", (name,))
                yield f"{own} constr {text} {name} {math.log(constraint.kappa)!r}"


def _log_normal_entry(norm: NormSys) -> str | None:
    """None if a lnN entry interpolates otherwise."""
    if math.isclose(norm.up * norm.down, 1, rel_tol=1e-14):
        is_close = norm.interpolation == "polynomial" and max(norm.up, norm.down) <= _MAX_POLYNOMIAL_KAPPA
        return _number(norm.up) if is_close or norm.interpolation in ("exponential", "combine") else None
    return f"{_number(norm.down)}/{_number(norm.up)}" if norm.interpolation == "combine" else None


def _range(parameter: Parameter) -> str:
    """A card has no open ends, so they are written far away."""
    constraint, (lower, upper) = parameter.constraint, parameter.limits
    reach = (
        _OPEN_END_FACTOR * max(1, abs(parameter.value)) if constraint is None else _OPEN_END_WIDTHS * constraint.width
    )
    lower, upper = (
        parameter.value + sign * reach if math.isinf(end) else end for sign, end in ((-1, lower), (1, upper))
    )
    return f"[{_number(lower)},{_number(upper)}]"


def _number(value: float) -> str:
    return repr(float(value)).removesuffix(".0")
