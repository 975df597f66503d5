"""The edits that share, split and add parameters, in channels of any kind."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

from hepprof.errors import ModelError, check_choice
from hepprof.formula.nodes import Formula, Operand, as_formula
from hepprof.model.checks import checked_name, copy_with
from hepprof.model.editing import channels as templates
from hepprof.model.editing.base import Editable, listed
from hepprof.model.editing.exchange import exchanged, renamed
from hepprof.model.names import Names, grouped, selected
from hepprof.model.parameters import Parameter, only_parameters, parameters_in
from hepprof.model.parts import Channel, MultivariateGaussian, Part
from hepprof.model.templates.channel import TemplateChannel
from hepprof.model.templates.samples import Sample


class ParameterEdits(Editable):
    """Methods of `Model`."""

    def rename(self, names: Mapping[str, str]) -> Self:
        """Rename parameters. Those that get one name become one, which correlates them.

        Args:
            names: The new name for each old name or pattern. `x` also stands for all `x[i]`, which keep their index.

        Returns:
            A changed copy. Parameters that become one must agree in their constraint, which then counts once.
        """
        if not isinstance(names, Mapping):
            raise ModelError("rename takes a dict from old names to new ones, as in {'lumi_a': 'lumi'}")
        new: dict[str, str] = {}
        for pattern, name in names.items():
            for old in self._editable(pattern):
                index = old.removeprefix(pattern) if old.startswith(f"{pattern}[") else ""
                if new.setdefault(old, checked_name(name, "parameter") + index) != name + index:
                    raise ModelError(f"{old!r} would be renamed both {new[old]!r} and {name + index!r}")
        parts = [self._renamed(part, new) for part in self.parts]
        return self._edited(
            parts, f"renamed {listed([f'{old} to {name}' for old, name in new.items()])}", [*new.items()]
        )

    def decorrelate(self, names: Names, by: Literal["channel", "sample"] | Mapping[str, Names] = "channel") -> Self:
        """Split parameters into independent copies, named `NAME_CHANNEL`, `NAME_SAMPLE` or `NAME_GROUP`.

        Args:
            names: The parameters' names or patterns.
            by: "channel", "sample", or groups of channels such as `{"2016": "*_16", "2017": "*_17"}`. Channels in no
                group keep the old parameter.

        Returns:
            A changed copy, in which each copy has the constraint of its original.
        """
        chosen, copies, channels = self._editable(names), dict[tuple[str, str], None](), self._channel_names("*")
        if isinstance(by, str):
            check_choice("way to decorrelate", by, ("channel", "sample"))
        groups = {name: [name] for name in channels} if isinstance(by, str) else grouped(by, channels, "channel")
        label_of = {channel: label for label, members in groups.items() for channel in members}

        def split(used: set[str], label: str) -> dict[str, str]:
            new = {name: f"{name}_{label}" for name in chosen if name in used}
            if taken := set(new.values()) & self.parameters.keys():
                raise ModelError(f"a parameter {min(taken)!r} exists already; rename it first")
            copies.update(dict.fromkeys(new.items()))
            return new

        def split_sample(sample: Sample) -> Sample:
            used = {item.name for item in sample.systematics} | {p.name for p in parameters_in([sample.scale])}
            return renamed(sample, split(used, sample.name), self.parameters)

        parts = []
        for part in self.parts:
            used = part.parameter_names().intersection(chosen)
            if used and not isinstance(part, TemplateChannel if by == "sample" else Channel):
                raise ModelError(f"{min(used)!r} cannot be split like that, because {part.name!r} uses it")
            if used and by == "sample" and isinstance(part, TemplateChannel):
                part = self._with_samples(part, list(map(split_sample, part.samples)))
            elif used and part.name in label_of:
                part = self._renamed(part, split(used, label_of[part.name]))
            parts.append(part)
        report = f"split {listed(chosen)} into {listed([new for _, new in copies])}"
        if others := [part.name for part in parts if part.parameter_names().intersection(chosen)]:
            report += f"; left as before in {listed(others)}"
        return self._edited(parts, report, list(copies))

    def add_factor(self, factor: "str | Operand", *, channels: Names = "*", samples: Names = "*") -> Self:
        """Multiply samples, or the yields of components, by a factor.

        Args:
            factor: A number, parameter or formula; or a name, which unless the model has it is a new free parameter
                that starts at 1 and cannot be negative.
            channels: The channels, of any kind.
            samples: The names of the samples or components.

        Returns:
            A changed copy.
        """
        if isinstance(factor, str):
            factor = self.parameters[factor] if factor in self.parameters else Parameter(factor, 1.0, bounds=(0, None))
        formula = only_parameters(as_formula(factor), "the factor")
        members = {name: _members(part) for part in self.parts if (name := part.name) in self._channel_names(channels)}
        chosen = selected(samples, dict.fromkeys(item.name for own in members.values() for item in own), "sample")
        parts, changed = [], list[str]()
        for part in self.parts:
            new = {id(item): _scaled(item, formula) for item in members.get(part.name, ()) if item.name in chosen}
            changed += [f"{part.name}/{item.name}" for item in new.values()]
            if new and isinstance(part, TemplateChannel):
                part = self._with_samples(part, [new.get(id(sample), sample) for sample in part.samples])
            elif new:
                part = exchanged(part, lambda item, new=new: new.get(id(item)))  # type: ignore[misc]
            parts.append(part)
        return self._edited(parts, f"multiplied {listed(changed)} by {getattr(formula, 'name', formula)}")

    def _renamed(self, part: Part, names: Mapping[str, str]) -> Part:
        if not names.keys() & part.parameter_names():
            return part
        new = renamed(part, names, self.parameters)
        if isinstance(new, MultivariateGaussian) and len(new.parameter_names()) < len(new.parameters):
            raise ModelError(f"the constraint {part.name!r} would measure one parameter twice")
        for sample in new.samples if isinstance(new, TemplateChannel) else ():
            templates.with_systematics(sample, sample.systematics)  # refuses two variations that have become one
        return new


def _members(channel: Part) -> Sequence[Any]:
    return channel.samples if isinstance(channel, TemplateChannel) else getattr(channel, "components", ())


def _scaled(member: Any, factor: Formula) -> Any:
    if isinstance(member, Sample):
        return copy_with(member, scale=member.scale * factor)
    return type(member)(member.name, member.shape, member.events * factor)
