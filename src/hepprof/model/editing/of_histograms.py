"""The edits that join bins or samples of template channels."""

from collections.abc import Mapping, Sequence
from typing import Self

from hepprof.errors import ModelError
from hepprof.model.editing import channels as templates
from hepprof.model.editing.base import Editable, listed
from hepprof.model.names import Names, grouped
from hepprof.model.parts import Part


class HistogramEdits(Editable):
    """Methods of `Model`."""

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
