"""What all edits of a model share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Self

from hepprof.errors import ModelError
from hepprof.model.editing import channels as templates
from hepprof.model.hidden import ShiftedParameter
from hepprof.model.names import Names, selected
from hepprof.model.parameters import Choice, Parameter
from hepprof.model.parts import Channel, Part
from hepprof.model.templates.channel import TemplateChannel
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

    @staticmethod
    def _with_samples(channel: TemplateChannel, samples: Sequence[Sample], new_bins: bool = False) -> TemplateChannel:
        # The default MC statistics pool the samples that have one scale.
        is_rescaled = any(old.scale is not new.scale for old, new in zip(channel.samples, samples, strict=True))
        return templates.with_samples(channel, samples, new_bins=new_bins or (is_rescaled and channel.mc_stat is True))


def listed(items: Sequence[str]) -> str:
    """The items for a report, cut short if there are many."""
    rest = len(items) - _MOST_LISTED
    return ", ".join(items[:_MOST_LISTED]) + (f" and {rest} more" if rest > 0 else "")
