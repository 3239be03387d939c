"""The command line. Each command parses, calls and prints, and imports its work when it runs."""

import atexit
import gc
import signal
import sys
import warnings
from typing import Annotated, Any

import typer

from streamhs.cli import demo, diagnostics, models, serving, stores
from streamhs.cli.options import OneValueCommand, command
from streamhs.support.errors import StreamhsError, StreamhsWarning
from streamhs.support.terminal import tell
from streamhs.support.version import __version__

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

COMMANDS = (
    *(demo.demo, stores.generate, stores.ingest, stores.info, models.fit, models.predict),
    *(diagnostics.evaluate, diagnostics.audit, diagnostics.certify),
    *(diagnostics.report, diagnostics.plan, stores.bench, serving.export, serving.drift),
)
for function in COMMANDS:
    app.command(cls=OneValueCommand)(command(function))


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"streamhs {__version__}")
        raise typer.Exit


@app.callback()
def _streamhs(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Train a linear classifier that stays right when labels are wrong, on data of any size."""


def main() -> None:
    # Python's last search for cycles, through every imported module, would delay a short command.
    atexit.register(gc.freeze)
    # Leaving by an exception removes half-written output, as Ctrl-C does.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with warnings.catch_warnings():
        warnings.simplefilter("default", StreamhsWarning)
        warnings.showwarning = _show_warning
        try:
            app(prog_name="streamhs")
        except StreamhsError as error:
            tell(f"Error: {error}")
            sys.exit(1)


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    tell(f"Warning: {message}")
