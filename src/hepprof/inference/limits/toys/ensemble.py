"""The former home of what is in `hepprof.inference.toys.source`."""

from hepprof.inference.toys.source import ToySettings, toy_p_value

__all__ = ["ToySettings", "toy_p_value"]
