"""What a config or a command hides."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import WrapValidator, model_validator

from hepprof.config.schema import Bound, Many, Section, mistake, option
from hepprof.errors import HepprofError, InputError, ModelError
from hepprof.model.names import matches, selected

if TYPE_CHECKING:
    from hepprof.model.model import Model
    from hepprof.model.parts import Channel

PASSPHRASE = "HEPPROF_PASSPHRASE"
_LONGEST_PASSPHRASE = 10_000
_NUMBER = re.compile(r"(?<![\w.:/])[-+]?\d[\d,]*(\.\d*)?(e[-+]?\d+)?(?![\w/])")  # not in a name, path or line number


def _or_by_observable(value: Any, interval: Any) -> Any:
    return {name: interval(ends) for name, ends in value.items()} if isinstance(value, dict) else interval(value)


Windows = dict[str, Annotated[tuple[Bound, Bound], WrapValidator(_or_by_observable)]]


class BlindSection(Section):
    """What `hp.blind` hides, after every other change to the model."""

    channels: Many[str] | None = option("Channels whose data are hidden: names or patterns.")
    windows: Windows | None = option("`[low, high]` to hide, by channel; by observable within it if there are several.")
    offsets: dict[str, float] | None = option("The scale of a secret offset, by parameter.")
    passphrase_file: str | None = option(f"The file with the offsets' passphrase, if it is not in `{PASSPHRASE}`.")

    @model_validator(mode="after")
    def _hides_something(self) -> Self:
        if not (self.channels or self.windows or self.offsets):
            raise mistake("there is nothing to hide; give channels, windows or offsets")
        if self.passphrase_file is not None and not self.offsets:
            raise mistake("a passphrase hides nothing without offsets")
        return self

    def hides_all_of(self, channel: str) -> bool:
        return any(matches(channel, pattern) for pattern in self.channels or ())

    def windows_of(self, channel: str) -> list[Any]:
        return [window for pattern, window in (self.windows or {}).items() if matches(channel, pattern)]

    def hides_data_of(self, channel: str) -> bool:
        return self.hides_all_of(channel) or bool(self.windows_of(channel))

    def passphrase(self) -> str:
        from hepprof.io.text import read_text

        file = self.passphrase_file
        text = os.environ.get(PASSPHRASE, "") if file is None else read_text(file, _LONGEST_PASSPHRASE)
        if not text.strip():
            raise InputError(f"offsets need a passphrase, in the environment variable {PASSPHRASE} or in a file")
        return text


def _blind(model: "Model", *channels: Any, **options: Any) -> "Model":
    from hepprof.inference.fits.blinding import blind

    return blind(model, *channels, **options)


def without_hidden_data(model: "Model", hidden: Sequence[BlindSection]) -> "Model":
    for section in hidden:
        if section.channels or section.windows:
            model = _blind(model, section.channels or (), windows=section.windows)
    return model


def blinded(model: "Model", hidden: Sequence[BlindSection]) -> "Model":
    """The data go first, since an offset starts from a fit."""
    model = without_hidden_data(model, hidden)
    for section in hidden:
        if section.offsets:
            model = _blind(model, offsets=section.offsets, passphrase=section.passphrase())
    return model


def for_expectations(model: "Model", hidden: Sequence[BlindSection]) -> "Model":
    """The whole model for methods that look at no data. Channels that hide some hold their expectation instead."""
    from hepprof.inference.fits.asimov import asimov, visible_values
    from hepprof.model.blinding import check_predictable, without_data, without_overflow

    for section in hidden:  # a misspelt name must not pass
        selected([*(section.channels or ()), *(section.windows or ())], model.channels, "channel")
    names = [name for name in model.channels if any(section.hides_data_of(name) for section in hidden)]
    if not names:
        return model
    for name in names:
        if name in model.blind_channels:
            raise ModelError(f"channel {name!r} is blind already; keep only the outermost 'blind'")
        check_predictable(without_data(model.channels[name]))
    if any(
        not any(one.hides_all_of(part.name) for one in hidden) for part in model.parts if part.name not in model.masked
    ):
        fitted = visible_values(without_hidden_data(model, hidden))  # free factors are not what they start at
        model = model.with_parameters({name: {"value": value} for name, value in fitted.items()})
    expected = asimov(model).channels
    parts = [expected[part.name] if part.name in names else part for part in model.parts]
    return without_overflow(model.with_parts(parts))


def visible_part(channel: "Channel", hidden: Sequence[BlindSection]) -> "Channel | None":
    from hepprof.model.blinding import without_window

    if any(section.hides_all_of(channel.name) for section in hidden):
        return None
    for window in (window for section in hidden for window in section.windows_of(channel.name)):
        channel = without_window(channel, window)
    return channel


@contextmanager
def numbers_withheld(hidden: Sequence[BlindSection]) -> Iterator[None]:
    """For reading a model that will be blinded: a complaint about its data may quote them."""
    try:
        yield
    except HepprofError as error:
        message, count = _NUMBER.subn("#", str(error))
        if not (hidden and count):
            raise
        error.args = (f"{message} (numbers are withheld while blind)",)
        raise error from None
