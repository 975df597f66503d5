"""What a section needs from the rest of the config in order to build its part of the model."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from hepprof.io.config.document import Node
from hepprof.io.config.parameters import Names
from hepprof.io.config.schema import Section, option
from hepprof.io.config.sources import Histograms, PerChannel, Placeholders, Source
from hepprof.model.parts import Channel
from hepprof.model.templates.histograms import Histogram

if TYPE_CHECKING:
    from hepprof.io.config.sections import Config
    from hepprof.io.config.templates import Layout


@dataclass
class OwnData:
    """A channel's data for its own shapes. If one asks for them, the channel is first drafted with stand-ins."""

    is_draft: bool = True
    is_wanted: bool = False
    visible: Channel | None = None


@dataclass(frozen=True)
class Context:
    """The config at one mass. `root` has its lines, and `layout` says what each template channel holds."""

    config: "Config"
    root: Node
    names: Names
    histograms: Histograms
    placeholders: Placeholders
    layout: "Layout"
    own_data: OwnData = field(default_factory=OwnData)


class ChannelSection(Section):
    """Keys that every kind of channel takes. Its `type` is `template` unless stated."""

    masked: bool = option("Leave it out of fits. It can still be predicted.", False)

    def prepare(self, name: str, context: Context) -> None:
        """Announce, before any formula is read, the parameters that this channel brings."""

    @abstractmethod
    def build(self, name: str, at: Node, context: Context) -> Channel: ...


@dataclass(frozen=True)
class Site:
    """One sample in one channel. `file` is the pattern for the file of its nominal histogram."""

    context: Context
    channel: str
    sample: str
    file: str | None
    placeholders: Placeholders

    def pick(self, values: PerChannel[Any], at: Node) -> tuple[Any, Node]:
        return values.pick(self.channel, self.context.config.channels, at)

    def read(self, source: Source, at: Node) -> Histogram:
        return self.context.histograms.get(source, self.file, self.placeholders, at)
