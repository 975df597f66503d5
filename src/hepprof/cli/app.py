"""The `hepprof` program: every step of a config as a command, and a few commands of its own."""

import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from hepprof.batch.errors import Unfinished
from hepprof.cli.commands import convert, merge, run, step_command
from hepprof.cli.demo import demo
from hepprof.cli.output import progress_on_terminal, readers_warnings_as_notes
from hepprof.cli.publishing import hepdata, plot
from hepprof.errors import HepprofError
from hepprof.tables import printable
from hepprof.version import __version__
from hepprof.workflow.steps import STEPS

COMMANDS = (run, merge, demo, convert, plot, hepdata)
_UsageError: Any = typer.BadParameter.__base__  # click's, which newer versions of typer carry inside them


def execute(arguments: Sequence[str] | None) -> None:
    """Exit with 0 on success, 1 for a mistake in the input or a failed fit, 2 for one in the command, and 3 if a
    merge needs more shards to run."""
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")  # tables hold σ, and not every terminal does
    try:
        app = _app(sys.argv[1:] if arguments is None else arguments)
        with progress_on_terminal(), readers_warnings_as_notes():
            sys.exit(app(arguments, prog_name="hepprof", standalone_mode=False) or 0)
    except _UsageError as error:
        command = getattr(getattr(error, "ctx", None), "command_path", "hepprof")
        print(f"hepprof: error: {printable(error.format_message())}\nSee '{command} --help'.", file=sys.stderr)
        sys.exit(2)
    except Unfinished as error:
        print(f"hepprof: unfinished: {printable(str(error))}", file=sys.stderr)
        sys.exit(3)
    except HepprofError as error:
        print(f"hepprof: error: {printable(str(error))}", file=sys.stderr)
        sys.exit(1)


def _app(arguments: Sequence[str]) -> typer.Typer:
    """Only the step that the arguments name gets its options, since that imports its function."""
    app = typer.Typer(
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    app.callback(invoke_without_command=True)(_program)
    first = [word for word in arguments if word != "--"][:1]
    named = {name: kind for name, kind in STEPS.items() if name.replace("_", "-") in first}
    for command in () if named else COMMANDS:
        app.command()(command)
    for name, kind in (named or STEPS).items():
        step = step_command(name, kind.with_options()) if named else _only_listed
        app.command(name.replace("_", "-"), help=kind.__doc__)(step)
    return app


def _only_listed() -> None:
    """Stands in the list of commands for a step that is not the one being run."""


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"hepprof {__version__}")
        raise typer.Exit


def _program(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Likelihood fits with systematics for particle physics."""
    if context.invoked_subcommand is None:
        print(context.get_help(), file=sys.stderr)
        raise typer.Exit(2)
