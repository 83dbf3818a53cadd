"""The command line: one module for each command, named as it is typed.

Each takes the arguments, calls `stackbuild.api`, prints the result and sets the exit code. It names
what it calls as `api.NAME` inside the function, so that `--help` loads no command's code.
"""

import errno
import gc
import os
import signal
import sys
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import typer

from stackbuild import api
from stackbuild.terminal.output import print_error

# Each command's module in this package, and its function there.
COMMANDS = {
    "list": ("list", "list_stacks"),
    "check": ("check", "check"),
    "new": ("new", "new"),
    "add": ("add", "add"),
    "remove": ("remove", "remove"),
    "lock": ("lock", "lock"),
    "why": ("why", "why"),
    "render": ("render", "render"),
    "build": ("build", "build"),
    "probe": ("probe", "probe"),
    "audit": ("audit", "audit"),
    "run": ("run", "run"),
    "jupyter": ("jupyter", "jupyter"),
    "base": ("base", "base"),
    "bench": ("bench", "bench"),
    "push": ("push", "push"),
    "pull": ("pull", "pull"),
    "withdraw": ("withdraw", "withdraw"),
    "export": ("export", "export"),
    "import": ("import_", "import_archive"),
    "matrix": ("matrix", "matrix"),
    "report": ("report", "report"),
    "explain": ("explain", "explain"),
    "doctor": ("doctor", "doctor"),
    "prune": ("prune", "prune"),
    "schema": ("schema", "schema"),
}


def make_app(names: Iterable[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        help="Reproducible, probed GPU container images from a short YAML stack.",
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_options)
    for name in names:
        module, function = COMMANDS[name]
        app.command(name)(getattr(import_module(f"{__name__}.{module}"), function))
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"stackbuild {version('stackbuild')}")
        raise typer.Exit


def _options(
    version: bool = typer.Option(
        False, "--version", callback=_print_version, is_eager=True, help="Print the version."
    ),
) -> None:
    pass


def main() -> None:
    _prepare_process()
    try:
        make_app(COMMANDS.keys() & sys.argv[1:2] or COMMANDS)(prog_name="stackbuild")
    except api.StackbuildError as error:
        print_error(error)
        sys.exit(error.exit_code)
    except OSError as error:
        print_error(api.HostError.of(error))
        sys.exit((api.InputError if error.errno == errno.ENAMETOOLONG else api.HostError).exit_code)
    finally:
        gc.freeze()  # or Python would search all that was imported for garbage as it exits


def _prepare_process() -> None:
    """Settings of the whole process, which suit a program and would not suit a library."""
    # Most of a short command's time is imports. They make no garbage, and need no plug-ins.
    # Nor do the index pages that locking reads.
    gc.set_threshold(1_000_000)
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    if not _docker_may_use_ssh():  # Docker's SDK does without it, and then loads in half the time
        sys.modules.setdefault("paramiko", None)  # type: ignore[arg-type]
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]  # httpx's own command
    # As an exception, so that containers are removed on the way out.
    for ending in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(ending) is not signal.SIG_IGN:  # as under nohup
            signal.signal(ending, lambda number, _: sys.exit(128 + number))
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")


def _docker_may_use_ssh() -> bool:
    config = Path(os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker"))
    with suppress(OSError):
        contexts = [path.read_bytes() for path in config.glob("contexts/meta/*/meta.json")]
        return "ssh:" in os.environ.get("DOCKER_HOST", "") or b"ssh:" in b"".join(contexts)
    return True
