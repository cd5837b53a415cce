"""The `rlmaps` command."""

import argparse
import functools
import gc
import io
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import rlmaps
from rlmaps.cli import options
from rlmaps.cli.commands import ARGUMENTS, COMMANDS, EVERY_OPTION, Command
from rlmaps.cli.compile_cache import keeping_compiled_code
from rlmaps.cli.destinations import Destinations
from rlmaps.errors import RlmapsError

NOT_CONVERGED, INTERRUPTED = 3, 130
_NAMING_FILES = ("parameters", "data", "simulate_in", "statistics", "model", "covariates")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="rlmaps", description=rlmaps.__doc__)
    parser.add_argument("--version", action="version", version=f"rlmaps {rlmaps.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        sub = commands.add_parser(
            name, help=command.help, description=command.help, allow_abbrev=False
        )
        for argument in command.arguments:
            count = "+" if argument.endswith("...") else None if command.options else "?"
            sub.add_argument(
                argument,
                nargs=count,
                metavar=argument.rstrip("."),
                help=ARGUMENTS[argument.rstrip(".")],
            )
        for option in command.options:
            kind: dict[str, Any] = {"action": "append", "metavar": option.form}
            kind = kind if option.form else {"action": "append_const", "const": "true"}
            sub.add_argument(f"--{option.flag}", dest=option.flag, help=option.help, **kind)
        if command.options:
            sub.add_argument(
                "--config", type=Path, metavar="FILE", help="a TOML file of these options"
            )
            sub.add_argument("--quiet", action="store_true", help="print no progress or summary")
    return parser


def _attach_values(argv: Sequence[str]) -> list[str]:
    """Join options to values that start with a dash, as in `--recode -1=left`, for argparse."""
    joined: list[str] = []
    flags = {f"--{option.flag}" for option in EVERY_OPTION if option.form}
    for word in argv:
        after_option = joined and joined[-1] in flags
        if after_option and word.startswith("-") and not word.startswith("--"):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def _keywords(command: Command, given: dict[str, Any]) -> dict[str, Any]:
    """The command line adds to the file's options, and wins where both set the same thing."""
    stored = options.read_config(given["config"], EVERY_OPTION) if given["config"] else {}
    keywords = {"quiet": given["quiet"] or stored.get("quiet") == ["True"]}
    for option in command.options:
        replaces = (option.flag == "reset-at" or option.gather == "grid") and given[option.flag]
        texts = [*([] if replaces else stored.get(option.flag, [])), *(given[option.flag] or [])]
        if texts:
            keywords[option.keyword] = option.value(texts)
    return keywords


def _parsed(argv: Sequence[str]) -> tuple[Command, list[Any], dict[str, Any]]:
    """The command, its arguments, and all that was given."""
    given = vars(_parser().parse_args(_attach_values(argv)))
    command = COMMANDS[given["command"]]
    return command, [given[name] for name in command.arguments], given


def call_for(argv: Sequence[str]) -> Callable[[], Any]:
    """The Python call that a command without output files stands for."""
    command, arguments, given = _parsed(argv)
    function = getattr(rlmaps, given["command"])
    return functools.partial(function, *arguments, **_keywords(command, given))


def _execute(command: Command, arguments: list[Any], given: dict[str, Any]) -> int:
    if not command.options:
        print(getattr(rlmaps, given["command"])(*arguments))
        return 0
    keywords = _keywords(command, given)
    destinations = Destinations.take_from(keywords, command, arguments)
    destinations.check([*arguments, given["config"], *(keywords.get(key) for key in _NAMING_FILES)])
    function = getattr(rlmaps, given["command"])
    with keeping_compiled_code(), destinations.resuming():
        if options.POSTERIOR not in command.options:
            destinations.write(function(*arguments, **keywords))
            return 0
        result = function(*arguments, **keywords, as_tree=True)
        destinations.write_summary(result)
    return 0 if result.posterior.attrs["converged"] else NOT_CONVERGED


def main(argv: Sequence[str]) -> int:
    """Run a command and return its exit status."""
    status = 0
    try:
        status = _execute(*_parsed(argv))
        sys.stdout.flush()
    except RlmapsError as error:
        print(f"rlmaps: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("rlmaps: interrupted", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Python would complain again on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return status


def run() -> NoReturn:
    # Importing and tracing create many objects and no garbage; looking for it slows short runs.
    gc.set_threshold(200_000)
    for stream in (sys.stdout, sys.stderr):
        # A Windows code page lacks signs such as ∝, and perhaps the user's own labels.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8")
    status = main(sys.argv[1:])
    if status == INTERRUPTED:
        # Python would wait for threads that are still compiling. Every file is whole or absent.
        os._exit(status)
    gc.freeze()
    sys.exit(status)
