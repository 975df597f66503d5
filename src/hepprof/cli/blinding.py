"""The options that hide data and values. They add to a config's `blind`, and cannot lift it."""

import typer
from pydantic import ValidationError

from hepprof.config.blinding import PASSPHRASE, BlindSection, Windows
from hepprof.config.schema import Many, Section, first_mistake, option


class BlindOptions(Section):
    blind_channels: Many[str] | None = option("A channel whose data to hide: a name or a pattern.")
    blind_windows: Windows | None = option("A window of a channel to hide.")
    blind_offsets: dict[str, float] | None = option("A parameter to hide by a secret offset of this scale.")
    passphrase_file: str | None = option(f"The file with the passphrase of --blind-offsets, if not `{PASSPHRASE}`.")

    def hidden(self) -> list[BlindSection]:
        entries = {name.removeprefix("blind_"): value for name, value in self.given().items()}
        try:
            return [BlindSection.model_validate(entries)] if entries else []
        except ValidationError as error:
            raise typer.BadParameter(first_mistake(error)[1], param_hint="--passphrase-file") from None
