"""The edits of the systematics of template samples."""

from collections.abc import Callable
from typing import Self

from hepprof.errors import ModelError
from hepprof.formula.nodes import substitute
from hepprof.model.checks import copy_with, finite, whole_number
from hepprof.model.editing import channels as templates
from hepprof.model.editing import variations
from hepprof.model.editing.base import Editable, listed
from hepprof.model.names import Names, selected
from hepprof.model.parameters import parameters_in
from hepprof.model.parts import Part
from hepprof.model.templates.modifiers import Modifier, NormSys, Variation
from hepprof.model.templates.samples import Sample


class SystematicEdits(Editable):
    """Methods of `Model`."""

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
