"""The `pgjax` command. Each subcommand imports what it needs, so that `--help` imports no JAX."""

import contextlib
import os
import signal
import sys
import traceback
from collections.abc import Iterator

import cyclopts

from pgjax.cli.evaluate import evaluate_policies
from pgjax.cli.report import print_best_config, write_report
from pgjax.cli.train import train_sweep
from pgjax.errors import InputError
from pgjax.version import __version__

_TRACEBACK_FLAG = "--traceback"

app = cyclopts.App(
    name="pgjax",
    help="Fast, seed-parallel policy gradients in JAX.",
    help_epilogue=f"With any command, {_TRACEBACK_FLAG} shows an error in full.",
    version=__version__,
    default_parameter=cyclopts.Parameter(negative=()),
)
app.command(train_sweep, name="train")
app.command(write_report, name="report")
app.command(print_best_config, name="best")
app.command(evaluate_policies, name="eval")


@app.command(name="list")
def print_listing(*arguments: str) -> None:
    """List the algorithms, environments and settings.

    Args:
        arguments: `algorithms`, `environments` or `settings` for that list alone; or `name=value`
            settings, such as `algo=ppo env=Pendulum-v1`, for the values that they resolve to.
    """
    from pgjax.cli.list import format_listing

    print(format_listing(arguments))


@app.command(name="trust")
def trust_module(module: str, /) -> None:
    """Let run directories name a module of yours. Training with it does the same.

    Args:
        module: Its name, such as `my_module`. It is imported.
    """
    from pgjax.importing import get_trust_file, import_module, trust_modules

    trust_modules([import_module(module).__name__])
    print(f"Listed {module} in {get_trust_file()}")


def main() -> None:
    """Exit status: 0 on success, 1 if a run failed, 2 for invalid input, 128 + n on signal n."""
    arguments = [argument for argument in sys.argv[1:] if argument != _TRACEBACK_FLAG]
    try:
        with _terminate_on_sigint():
            status = app(
                arguments, exit_on_error=False, print_error=False, result_action="return_value"
            )
            sys.stdout.flush()
    except (InputError, OSError, cyclopts.CycloptsError) as error:
        _print_error(error, shows_traceback=_TRACEBACK_FLAG in sys.argv)
        status = 2
    except KeyboardInterrupt:
        status = 130
    sys.exit(status)


def _print_error(error: Exception, shows_traceback: bool) -> None:
    message = " ".join(str(error).splitlines())
    if shows_traceback:
        traceback.print_exception(error)
    elif error.__cause__ and not isinstance(error.__cause__, OSError):
        message += f" ({_TRACEBACK_FLAG} shows the details)"
    print(f"pgjax: {message}", file=sys.stderr)
    try:
        sys.stdout.flush()
    except OSError:  # a full disk or a closed pipe, which Python would report again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextlib.contextmanager
def _terminate_on_sigint() -> Iterator[None]:
    """Python raises `KeyboardInterrupt` only after a compilation or a compiled call has ended."""
    previous_handler = signal.getsignal(signal.SIGINT)
    if previous_handler is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)
