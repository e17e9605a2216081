"""Finds the command, runs it, and turns a user's mistake into one message.

A command is a module here with `add_arguments(parser)` and `run(arguments)`. It imports the heavy
parts of gpucf inside `run`, so that `--help` is quick.
"""

import argparse
import logging
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import NoReturn

from gpucf.errors import GpucfError, OptionError

COMMANDS = {
    "train": "train a model from ratings",
    "predict": "predict ratings for pairs of a user and an item",
    "recommend": "list the best unseen items for users",
    "similar": "list the items or users most like given ones",
    "evaluate": "score a model on held-out ratings",
    "update": "fold new users, items and ratings into a model",
    "tune": "search for better training options",
    "report": "write an HTML page about a model",
    "convert": "turn ratings into Parquet, or a model into LIBMF's form",
    "doctor": "say what is usable here, and how to get the rest",
}
log = logging.getLogger("gpucf")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise OptionError(f"{message}. See `{self.prog} --help`.")


class _ToStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # sys.stderr is looked up each time, since the progress bar stands in for it.
        prefix = "warning: " if record.levelno == logging.WARNING else ""
        print(prefix + record.getMessage(), file=sys.stderr, flush=True)


@contextmanager
def _notes_to_stderr() -> Iterator[None]:
    handler, level = _ToStderr(), log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


def _parse(words: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(prog="gpucf", description="Train and use recommender models.")
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name in words[:1]:
            module = import_module(f"gpucf.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
            return command.parse_intermixed_args(words[1:])
    if parser.parse_args(words).version:
        from importlib.metadata import version

        print("gpucf", version("gpucf"))
        parser.exit()
    parser.print_help(sys.stderr)
    raise SystemExit(2)


def main(words: Sequence[str] | None = None) -> int:
    try:
        with _notes_to_stderr():
            arguments = _parse(sys.argv[1:] if words is None else words)
            arguments.run(arguments)
            sys.stdout.flush()
    except GpucfError as error:
        return _fail(str(error), 2 if isinstance(error, OptionError) else 1)
    except MemoryError as error:
        return _fail(f"Out of memory ({error}). Use fewer factors, more ranks or more memory.", 1)
    except KeyboardInterrupt:
        return _fail("Interrupted.", 128 + signal.SIGINT)
    except BrokenPipeError:  # a reader such as `head` has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except OSError as error:
        return _fail(f"{error}.", 1)
    return 0


def _fail(message: str, status: int) -> int:
    print(f"gpucf: error: {message}", file=sys.stderr)
    return status
