"""`hepprof demo`: example inputs, their config, and its steps run on them."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from hepprof.cli.commands import run
from hepprof.cli.examples import EXAMPLES
from hepprof.cli.output import note
from hepprof.errors import InputError, unknown_name
from hepprof.files import file_hash, replacing

_INPUTS, _RESULTS = "inputs", "results"
_RECORD = ".hepprof-demo.json"  # the hashes of what the last demo wrote, which alone may be replaced
_CHOICES = " ".join(f"'{name}': {example.summary}." for name, example in EXAMPLES.items())


def demo(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write the example.", file_okay=False)],
    example: Annotated[str, typer.Option(metavar="NAME", help=_CHOICES)] = next(iter(EXAMPLES)),
) -> None:
    """Write an example with its inputs, and run it."""
    if example not in EXAMPLES:
        raise typer.BadParameter(unknown_name("example", example, EXAMPLES), param_hint="--example")
    chosen, recorded = EXAMPLES[example], _recorded(folder)
    config = folder / chosen.config
    for name, digest in _digests(folder).items():
        if (name, digest) not in recorded:
            raise InputError(f"{folder / name} is not as a demo left it, and will not be overwritten; use a new folder")
    try:
        with replacing(config) as partial:
            partial.write_bytes(_shipped(chosen.config).read_bytes())
        chosen.write_inputs(folder / _INPUTS)
        run(config)
    finally:
        with replacing(folder / _RECORD) as partial:
            partial.write_text(json.dumps(_digests(folder), indent=1))
    note(f"The plots are in {folder / _RESULTS}. Edit {config} and give it to 'hepprof run'.")


def _shipped(config: str) -> Path:
    """A wheel carries it beside this module, and a checkout in configs/."""
    in_wheel = Path(__file__).with_name("configs") / config
    return in_wheel if in_wheel.exists() else Path(__file__).parents[3] / "configs" / config


def _recorded(folder: Path) -> set[tuple[str, str]]:
    with suppress(OSError, ValueError, AttributeError, TypeError):
        return set(json.loads((folder / _RECORD).read_bytes()).items())
    return set()


def _digests(folder: Path) -> dict[str, str]:
    """Of every file in the places where the demo writes."""
    files = [
        *(folder / example.config for example in EXAMPLES.values()),
        *folder.glob(f"{_INPUTS}/*"),
        *folder.glob(f"{_RESULTS}/*"),
    ]
    return {file.relative_to(folder).as_posix(): file_hash(file) for file in files if file.is_file()}
