"""Parameters of functions that are known to have several minima."""

from dataclasses import dataclass

from hepprof.model.parameters import Parameter


@dataclass(frozen=True, kw_only=True)
class Restarted(Parameter):
    """Fits also start from each of `restarts`, together with the other parameters of its `function`."""

    function: str
    restarts: tuple[float, ...]
