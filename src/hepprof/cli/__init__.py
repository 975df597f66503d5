"""The command line: arguments in, library calls, exit status out."""

from hepprof.cli.app import main

__all__ = ["main"]
