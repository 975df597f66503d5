"""The editing methods of a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Self

from hepprof.errors import ModelError, check_choice
from hepprof.formula.nodes import Formula, Operand, as_formula, substitute
from hepprof.model.checks import checked_name, copy_with, finite, whole_number
from hepprof.model.editing import channels as templates
from hepprof.model.editing import variations
from hepprof.model.editing.exchange import exchanged, renamed
from hepprof.model.hidden import ShiftedParameter
from hepprof.model.names import Names, grouped, selected
from hepprof.model.parameters import Choice, Parameter, only_parameters, parameters_in
from hepprof.model.parts import Channel, MultivariateGaussian, Part
from hepprof.model.templates.channel import TemplateChannel
from hepprof.model.templates.modifiers import Modifier, NormSys, Variation
from hepprof.model.templates.samples import Sample

_MOST_LISTED = 12


class Editable(ABC):
    """Each edit returns a changed copy of the model, whose `edits` says what all edits so far have changed."""

    parts: tuple[Part, ...]
    edits: tuple[str, ...] = ()

    @property
    @abstractmethod
    def parameters(self) -> Mapping[str, Parameter]:
        """Every parameter by name."""

    @abstractmethod
    def _edited(self, parts: Sequence[Part], report: str, copies: Sequence[tuple[str, str]] = ()) -> Self:
        """The model of these parts. `copies` pairs an old parameter's name with a new one that takes its settings."""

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
        return self._edited(parts, f"split {listed(chosen)} into {listed([new for _, new in copies])}", list(copies))

    def drop(self, names: Names, *, channels: Names = "*", samples: Names = "*") -> Self:
        """Remove the effect of parameters on samples: their variations go, and scales take their central value.

        Args:
            names: The parameters' names or patterns. To hold any other use of one, fix it with `with_parameter`.
            channels: The template channels to remove them from.
            samples: The samples to remove them from.

        Returns:
            A changed copy.
        """
        settings = [self.parameters[name] for name in self._editable(names)]
        central = {p.name: p.value if p.constraint is None else p.constraint.centre for p in settings}

        def change(sample: Sample) -> Sample:
            kept = tuple(m for m in sample.systematics if not (isinstance(m, Variation) and m.name in central))
            is_scaled = any(parameter.name in central for parameter in parameters_in([sample.scale]))
            if len(kept) == len(sample.systematics) and not is_scaled:
                return sample
            return copy_with(sample, systematics=kept, scale=substitute(sample.scale, central))

        parts, changed = self._each_sample(channels, samples, change)
        if not changed:
            raise ModelError(f"{listed(list(central))} is in no variation or scale of those samples; fix it instead")
        return self._edited(parts, f"dropped {listed(list(central))} from {listed(changed)}")

    def add_systematic(self, systematic: Modifier, *, channels: Names = "*", samples: Names = "*") -> Self:
        """Add a systematic to samples. If the model has a parameter of its name, the systematic follows that.

        Args:
            systematic: A `NormSys`, `HistoSys`, `ShapeSys` or `ShapeFactor`.
            channels: The template channels that get it.
            samples: The samples that get it.

        Returns:
            A changed copy.
        """
        if not isinstance(systematic, Modifier):
            raise ModelError(f"add_systematic takes a NormSys or the like, not a {type(systematic).__name__}")
        if isinstance(systematic, Variation) and systematic.parameter is None:
            systematic = copy_with(systematic, parameter=self.parameters.get(systematic.name))

        def change(sample: Sample) -> Sample:
            new = templates.with_systematics(sample, [*sample.systematics, systematic])
            if any(histogram.values.shape != new.histogram.values.shape for _, histogram in new.histograms()):
                raise ModelError(f"{systematic.name!r} has other bins than sample {sample.name!r}")
            if sample.morphing.keep_total and isinstance(systematic, Variation) and not isinstance(systematic, NormSys):
                return templates.with_split_variation(sample, systematic)
            return new

        parts, changed = self._each_sample(channels, samples, change, new_bins=not isinstance(systematic, Variation))
        return self._edited(parts, f"added {systematic.name} to {listed(changed)}")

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

    def prune(self, threshold: float, names: Names = "*", *, channels: Names = "*", samples: Names = "*") -> Self:
        """Drop each variation of a sample that moves none of its bins by more than a fraction.

        Args:
            threshold: The fraction, such as 0.005 for 0.5%.
            names: The systematics' names or patterns.
            channels: The template channels.
            samples: The samples.

        Returns:
            A changed copy. A parameter without any effect is gone from it.
        """
        limit = finite(threshold, "the threshold")
        return self._each_variation(
            "pruned", names, channels, samples, lambda s, item: variations.pruned(s, item, limit)
        )

    def smooth(self, names: Names = "*", *, passes: int = 1, channels: Names = "*", samples: Names = "*") -> Self:
        """Smooth the ratio of varied histograms of one dimension to the nominal, and keep their sums.

        Args:
            names: The systematics' names or patterns.
            passes: How often each bin is averaged with its neighbours, with the weights 1, 2 and 1.
            channels: The template channels.
            samples: The samples.

        Returns:
            A changed copy.
        """
        count = whole_number(passes, "the number of passes", 1)
        return self._each_variation(
            "smoothed", names, channels, samples, lambda s, item: variations.smoothed(s, item, count)
        )

    def symmetrise(self, names: Names = "*", *, channels: Names = "*", samples: Names = "*") -> Self:
        """Give both sides of variations half of the difference between them.

        Args:
            names: The systematics' names or patterns.
            channels: The template channels.
            samples: The samples.

        Returns:
            A changed copy.
        """
        return self._each_variation("symmetrised", names, channels, samples, variations.symmetrised)

    def rebin(self, bins: int | Sequence[float], *, channels: Names = "*") -> Self:
        """Join neighbouring bins of template channels. The errors of single bins add in quadrature.

        Args:
            bins: How many bins become one, or the edges to keep. A channel without an axis has the edges 0, 1, 2, ...
            channels: The channels.

        Returns:
            A changed copy.
        """
        chosen = self._templates(channels)
        new = {name: templates.rebinned(channel, bins, self.parameters) for name, channel in chosen.items()}
        others = set[str]().union(*(part.parameter_names() for part in self.parts if part.name not in chosen))
        for channel in chosen.values():
            if shared := others & channel.parameter_names() - channel.sample_parameter_names():
                raise ModelError(
                    f"{min(shared)!r} is on a bin of {channel.name!r}, and a part that is not rebinned uses it"
                )
        changed = [f"{name} from {old.counts.size} to {new[name].counts.size} bins" for name, old in chosen.items()]
        return self._edited([new.get(part.name, part) for part in self.parts], f"rebinned {listed(changed)}")

    def merge_samples(self, groups: Mapping[str, Names], *, channels: Names = "*") -> Self:
        """Replace samples of one scale by their sum. A systematic that differs among them stays exact at 0 and ±1.

        Args:
            groups: For each new sample, the names or patterns of those that it replaces.
            channels: The template channels.

        Returns:
            A changed copy.
        """
        chosen = self._templates(channels)
        members = grouped(groups, dict.fromkeys(s.name for c in chosen.values() for s in c.samples), "sample")
        new, changed = dict[str, Part](), list[str]()
        for channel in chosen.values():
            if not any(sample.name in names for sample in channel.samples for names in members.values()):
                continue
            pooled = templates.all_pooled(channel)
            samples = list(pooled.samples)
            for name, names in members.items():
                if joined := [sample for sample in pooled.samples if sample.name in names]:
                    samples[samples.index(joined[0])] = templates.merged(name, joined)
                    samples = [sample for sample in samples if sample not in joined]
                    changed.append(f"{channel.name}/{'+'.join(sample.name for sample in joined)} into {name}")
            if len({sample.name for sample in samples}) < len(samples):
                raise ModelError(f"channel {channel.name!r} would have two samples of one name")
            new[channel.name] = templates.with_samples(pooled, samples, new_bins=True)
        return self._edited([new.get(part.name, part) for part in self.parts], f"merged {listed(changed)}")

    def _editable(self, names: Names) -> list[str]:
        chosen = selected(names, self.parameters, "parameter")
        for name in chosen:
            if isinstance(self.parameters[name], Choice | ShiftedParameter):
                raise ModelError(f"{name!r} is an envelope's choice or is blind, so it cannot be edited")
        return chosen

    def _channel_names(self, channels: Names) -> list[str]:
        return selected(channels, [part.name for part in self.parts if isinstance(part, Channel)], "channel")

    def _templates(self, channels: Names) -> dict[str, TemplateChannel]:
        known = {part.name: part for part in self.parts if isinstance(part, TemplateChannel)}
        return {name: known[name] for name in selected(channels, known, "template channel")}

    def _renamed(self, part: Part, names: Mapping[str, str]) -> Part:
        if not names.keys() & part.parameter_names():
            return part
        new = renamed(part, names, self.parameters)
        if isinstance(new, MultivariateGaussian) and len(new.parameter_names()) < len(new.parameters):
            raise ModelError(f"the constraint {part.name!r} would measure one parameter twice")
        for sample in new.samples if isinstance(new, TemplateChannel) else ():
            templates.with_systematics(sample, sample.systematics)  # refuses two variations that have become one
        return new

    @staticmethod
    def _with_samples(channel: TemplateChannel, samples: Sequence[Sample], new_bins: bool = False) -> TemplateChannel:
        # The default MC statistics pool the samples that have one scale.
        is_rescaled = any(old.scale is not new.scale for old, new in zip(channel.samples, samples, strict=True))
        return templates.with_samples(channel, samples, new_bins=new_bins or (is_rescaled and channel.mc_stat is True))

    def _each_sample(
        self, channels: Names, samples: Names, change: Callable[[Sample], Sample], *, new_bins: bool = False
    ) -> tuple[list[Part], list[str]]:
        chosen, new, changed = self._templates(channels), dict[str, Part](), list[str]()
        names = selected(samples, dict.fromkeys(s.name for c in chosen.values() for s in c.samples), "sample")
        for channel in chosen.values():
            edited = [change(sample) if sample.name in names else sample for sample in channel.samples]
            if own := [
                f"{channel.name}/{s.name}" for s, old in zip(edited, channel.samples, strict=True) if s is not old
            ]:
                new[channel.name] = self._with_samples(channel, edited, new_bins)
                changed += own
        return [new.get(part.name, part) for part in self.parts], changed

    def _each_variation(
        self,
        verb: str,
        names: Names,
        channels: Names,
        samples: Names,
        edit: Callable[[Sample, Variation], Variation | None],
    ) -> Self:
        chosen, touched = set(selected(names, self.parameters, "parameter")), list[str]()

        def change(sample: Sample) -> Sample:
            old = sample.systematics
            new = [edit(sample, item) if isinstance(item, Variation) and item.name in chosen else item for item in old]
            touched.extend(own := [before.name for before, after in zip(old, new, strict=True) if after is not before])
            return copy_with(sample, systematics=tuple(item for item in new if item is not None)) if own else sample

        parts, changed = self._each_sample(channels, samples, change)
        where = f" of {listed(list(dict.fromkeys(touched)))} in {listed(changed)}" if touched else ""
        return self._edited(parts, f"{verb} {len(touched)} variation{'s' * (len(touched) != 1)}{where}")


def listed(items: Sequence[str]) -> str:
    """The items for a report, cut short if there are many."""
    rest = len(items) - _MOST_LISTED
    return ", ".join(items[:_MOST_LISTED]) + (f" and {rest} more" if rest > 0 else "")


def _members(channel: Part) -> Sequence[Any]:
    return channel.samples if isinstance(channel, TemplateChannel) else getattr(channel, "components", ())


def _scaled(member: Any, factor: Formula) -> Any:
    if isinstance(member, Sample):
        return copy_with(member, scale=member.scale * factor)
    return type(member)(member.name, member.shape, member.events * factor)
