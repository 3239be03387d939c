"""The command line. Each command parses, calls and prints, and imports its work when it runs."""

import atexit
import gc
import signal
import sys
import warnings
from typing import Annotated, Any

import typer

from streamhs.cli import demo, diagnostics, evaluation, models, serving, stores, theory
from streamhs.cli.parsing import Command, with_option_groups
from streamhs.support.errors import StreamhsError, StreamhsWarning
from streamhs.support.terminal import tell
from streamhs.support.version import __version__

COMMANDS = (
    *(demo.demo, stores.generate, stores.ingest, stores.info, models.fit, models.predict),
    *(evaluation.evaluate, diagnostics.audit, theory.certify),
    *(diagnostics.report, theory.plan, stores.bench, serving.export, serving.drift),
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"streamhs {__version__}")
        raise typer.Exit


def _streamhs(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Train a linear classifier that stays right when labels are wrong, on data of any size."""


def app_for(arguments: list[str]) -> typer.Typer:
    """With only the command that is named, if one is, since each takes a while to build."""
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        # Typer would import pydantic to convert a `help` that had no default.
        context_settings={"help_option_names": ["-h", "--help"], "default_map": {"help": False}},
    )
    app.callback()(_streamhs)
    for function in [f for f in COMMANDS if f.__name__ in arguments[:1]] or COMMANDS:
        app.command(cls=Command)(with_option_groups(function))
    return app


def main() -> None:
    # Python's last search for cycles, through every imported module, would delay a short command.
    atexit.register(gc.freeze)
    # Leaving by an exception removes half-written output, as Ctrl-C does.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with warnings.catch_warnings():
        warnings.simplefilter("default", StreamhsWarning)
        warnings.showwarning = _show_warning
        try:
            app_for(sys.argv[1:])(prog_name="streamhs")
        except StreamhsError as error:
            tell(f"Error: {error}")
            sys.exit(1)


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    tell(f"Warning: {message}")
