"""The `rlmaps` command."""

import argparse
import dataclasses
import gc
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import rlmaps
from rlmaps.cli import options
from rlmaps.cli.options import Option
from rlmaps.errors import RlmapsError

_ARGUMENTS = {
    "MODEL": "a name, a name with parts (delta+lapse), or my_file.py:MyModel",
    "DATA": "a table, or a BIDS folder",
    "TASK": "a name, a schedule table, or my_file.py:MyTask",
}


@dataclasses.dataclass(frozen=True)
class Command:
    """A command calls the Python function of the same name."""

    help: str
    arguments: tuple[str, ...]
    options: tuple[Option, ...] = ()


_SHARED = (*options.CONSTRAINTS, *options.RUNNING)
_FOR_SCHEDULES = tuple(
    o for o in options.READING if o.flag not in ("task", "unscored", "no-feedback")
)
COMMANDS = {
    "fit": Command(
        "find each subject's best parameters",
        ("MODEL", "DATA"),
        (*options.FITTING, *options.READING, *_SHARED),
    ),
    "simulate": Command(
        "simulate subjects in a task",
        ("MODEL", "TASK"),
        (*options.SIMULATING, *options.PARAMETERS, *_FOR_SCHEDULES, *_SHARED),
    ),
    "latents": Command(
        "put values, prediction errors and loglik beside each trial",
        ("MODEL", "DATA"),
        (*options.PARAMETERS, *options.FITTING, *options.READING, *_SHARED),
    ),
    "models": Command("list the models, or describe one", ("MODEL",)),
    "tasks": Command("list the tasks, or describe one", ("TASK",)),
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="rlmaps", description=rlmaps.__doc__)
    parser.add_argument("--version", action="version", version=f"rlmaps {rlmaps.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        sub = commands.add_parser(
            name, help=command.help, description=command.help, allow_abbrev=False
        )
        for argument in command.arguments:
            sub.add_argument(
                argument, nargs=None if command.options else "?", help=_ARGUMENTS[argument]
            )
        for option in command.options:
            sub.add_argument(
                f"--{option.flag}",
                dest=option.flag,
                action="append",
                metavar=option.form,
                help=option.help,
            )
        if command.options:
            sub.add_argument(
                "--config", type=Path, metavar="FILE", help="a TOML file of these options"
            )
            sub.add_argument("--quiet", action="store_true", help="print no progress or summary")
    return parser


def _attach_values(argv: Sequence[str]) -> list[str]:
    """Join options to values that start with a dash, as in `--recode -1=left`, for argparse."""
    joined: list[str] = []
    for word in argv:
        after_option = joined and joined[-1].startswith("--") and joined[-1][2:] in options.EVERY
        if after_option and word.startswith("-") and not word.startswith("--"):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def _keywords(command: Command, given: dict[str, Any]) -> dict[str, Any]:
    """The command line adds to the file's options, and wins where both set the same thing."""
    stored = options.read_config(given["config"]) if given["config"] else {}
    keywords = {"quiet": given["quiet"] or stored.get("quiet") == ["True"]}
    for option in command.options:
        replaces = option.flag == "reset-at" and given[option.flag]
        texts = [*([] if replaces else stored.get(option.flag, [])), *(given[option.flag] or [])]
        if texts:
            keywords[option.keyword] = option.value(texts)
    return keywords


def _keep_compiled_code() -> None:
    """Later runs reuse compiled code. JAX's own variables move or turn off the cache."""
    import jax

    if jax.config.values["jax_compilation_cache_dir"] is None:
        home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
        try:
            (home / "rlmaps").mkdir(parents=True, exist_ok=True)
        except OSError:
            return
        jax.config.update("jax_compilation_cache_dir", str(home / "rlmaps"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def _execute(given: dict[str, Any]) -> None:
    command = COMMANDS[given["command"]]
    arguments = [given[name] for name in command.arguments]
    if not command.options:
        return print(getattr(rlmaps, given["command"])(*arguments))
    keywords = _keywords(command, given)
    out = keywords.pop("out", None)

    from rlmaps import catalogue, output

    if out is not None:
        sources = [*arguments, keywords.get("parameters"), given["config"]]
        output.check_destination(Path(out), [catalogue.file_of(str(x)) for x in sources if x])
    _keep_compiled_code()
    result = getattr(rlmaps, given["command"])(*arguments, **keywords)
    is_fit = isinstance(result, rlmaps.Fit)
    if out is None:
        output.write_csv(result.table if is_fit else result, sys.stdout.buffer)
    elif is_fit:
        result.save(out)
    else:
        output.write_table(result, out, result.attrs["rlmaps"])


def main(argv: Sequence[str]) -> int:
    """Run a command and return its exit status."""
    given = vars(_parser().parse_args(_attach_values(argv)))
    try:
        _execute(given)
        sys.stdout.flush()
    except RlmapsError as error:
        print(f"rlmaps: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("rlmaps: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Python would complain again on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0


def run() -> NoReturn:
    # Importing and tracing create many objects and no garbage; looking for it slows short runs.
    gc.set_threshold(200_000)
    status = main(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
