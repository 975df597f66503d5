"""`hepprof demo`: example inputs, their config, and a whole search run on them."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from hepprof.cli.commands import run
from hepprof.cli.output import note
from hepprof.errors import InputError
from hepprof.files import replacing

_CONFIG, _INPUTS, _RESULTS = "demo.yaml", "inputs", "results"
_RECORD = ".hepprof-demo.json"  # the hashes of what the last demo wrote, which alone may be replaced


def demo(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write the example.", file_okay=False)],
) -> None:
    """Write example inputs and run a search on them."""
    from hepprof.cli.demo_inputs import write_inputs

    recorded = _recorded(folder)
    for name, digest in _digests(folder).items():
        if (name, digest) not in recorded:
            raise InputError(f"{folder / name} is not as a demo left it, and will not be overwritten; use a new folder")
    try:
        with replacing(folder / _CONFIG) as partial:
            partial.write_bytes(_shipped_config().read_bytes())
        write_inputs(folder / _INPUTS)
        run(folder / _CONFIG)
    finally:
        with replacing(folder / _RECORD) as partial:
            partial.write_text(json.dumps(_digests(folder), indent=1))
    note(f"The plots are in {folder / _RESULTS}. Edit {folder / _CONFIG} and give it to 'hepprof run'.")


def _shipped_config() -> Path:
    """A wheel carries it beside this module, and a checkout in configs/."""
    in_wheel = Path(__file__).with_name(_CONFIG)
    return in_wheel if in_wheel.exists() else Path(__file__).parents[3] / "configs" / _CONFIG


def _recorded(folder: Path) -> set[tuple[str, str]]:
    with suppress(OSError, ValueError, AttributeError, TypeError):
        return set(json.loads((folder / _RECORD).read_bytes()).items())
    return set()


def _digests(folder: Path) -> dict[str, str]:
    """Of every file in the places where the demo writes."""
    files = [folder / _CONFIG, *folder.glob(f"{_INPUTS}/*"), *folder.glob(f"{_RESULTS}/*")]
    digests = {}
    for file in filter(Path.is_file, files):
        try:
            with file.open("rb") as opened:
                digests[file.relative_to(folder).as_posix()] = hashlib.file_digest(opened, "sha256").hexdigest()
        except OSError as error:
            raise InputError(f"{file}: cannot read: {error.strerror}") from None
    return digests
