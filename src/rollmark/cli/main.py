"""The `rollmark` command. Command modules import their heavy parts inside each command."""

import errno
import logging
import os
import shlex
import sys
from contextlib import suppress
from typing import Annotated, NoReturn

import typer

from rollmark import __version__
from rollmark.cli.commands import (
    agent,
    audit,
    cluster,
    compare,
    env,
    export,
    gate,
    history,
    init,
    inspect,
    learn,
    prune,
    rollout,
    run,
    serve,
    suite,
)
from rollmark.cli.help import use_plain_help
from rollmark.cli.streams import survive_closed_pipes
from rollmark.errors import InfraError, RollmarkError
from rollmark.files.logs import printable
from rollmark.metrics import SMOKE_VARIABLE, report_infra_error
from rollmark.system.secrets import mask

log = logging.getLogger(__name__)

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog="Start with `rollmark init`, then `rollmark run`. `rollmark COMMAND --help` shows an example.",
)
for commands in (
    init,
    suite,
    run,
    gate,
    compare,
    learn,
    rollout,
    inspect,
    export,
    serve,
    env,
    audit,
    history,
    prune,
    cluster,
    agent,
):
    app.add_typer(commands.app)
use_plain_help(app)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"rollmark {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
    debug: Annotated[
        bool, typer.Option("--debug", help="Log what is done on stderr, and show each error's causes.")
    ] = False,
) -> None:
    """Rollouts and release tests for OpenEnv environments, on Ray."""
    if debug:
        from rollmark.system.debug import log_everything

        log_everything()
        log.debug("rollmark %s, on %s: %s", __version__, sys.executable, shlex.join(sys.argv[1:]))


def main() -> None:
    survive_closed_pipes()
    # A smoke run gives this flag to a suite's script, which may be any of our commands.
    if os.environ.get(SMOKE_VARIABLE) == "1" and "--smoke-test" in sys.argv:
        sys.argv.remove("--smoke-test")
    try:
        _run_command()
    except RollmarkError as error:
        _exit_with(error)
    except OSError as error:
        if error.filename is None and error.errno != errno.ENOSPC:
            raise
        _exit_with(InfraError(f"{error.filename or 'the disk'}: {error.strerror}"))


def _run_command() -> None:
    try:
        app(prog_name="rollmark")
    except Exception:
        log.debug("the command failed", exc_info=True)
        raise
    finally:
        print(end="", flush=True)  # at exit, a full disk could no longer be reported


def _exit_with(error: RollmarkError) -> NoReturn:
    for problem in error.args:
        print(f"error: {printable(mask(str(problem)))}", file=sys.stderr)
    if isinstance(error, InfraError):
        with suppress(OSError):
            report_infra_error(mask(str(error)))  # the command may itself be a suite's script
    sys.exit(error.exit_code)
