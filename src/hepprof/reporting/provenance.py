"""What a report was made from."""

import platform
from importlib.metadata import version

from hepprof.batch.keys import digest_of
from hepprof.errors import ModelError
from hepprof.model.model import Model
from hepprof.version import __version__

_LIBRARIES = ("iminuit", "numpy", "scipy", "numba", "matplotlib")


def versions() -> dict[str, str]:
    return {"hepprof": __version__, "Python": platform.python_version(), **{name: version(name) for name in _LIBRARIES}}


def fingerprints(model: Model) -> dict[str, str]:
    """A hash of the contents of each part, and one of the parameters' settings."""
    contents = {f"part {part.name}": part for part in model.parts}
    settings = [model.poi, sorted(model.masked), list(model.parameters.values())]
    return {name: _fingerprint(content) for name, content in {**contents, "parameters": settings}.items()}


def _fingerprint(content: object) -> str:
    try:
        return digest_of(content)
    except ModelError:  # a user's function that holds an open file, say
        return "unknown"
