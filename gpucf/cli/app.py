"""Finds the command, runs it, and turns a user's mistake into one message.

A command is a module here with `add_arguments(parser)` and `run(arguments)`. It imports the heavy
parts of gpucf inside `run`, so that `--help` is quick.
"""

import argparse
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import NoReturn

from gpucf import __version__
from gpucf.cli.notes import discard, fill_closed_streams, notes_to_stderr, same_on_every_rank
from gpucf.errors import GpucfError, OptionError
from gpucf.io.leftovers import remove_leftovers
from gpucf.io.locations import without_secrets
from gpucf.pools import bound_new_pools

COMMANDS = {
    "train": "train a model from ratings",
    "predict": "predict ratings for pairs of a user and an item",
    "recommend": "list the best unseen items for users",
    "similar": "list the items or users most like given ones",
    "audience": "list the best users for items",
    "clusters": "list a co-clustering's labels, block means or telling items",
    "evaluate": "score a model on held-out ratings",
    "update": "fold new users, items and ratings into a model",
    "remove-users": "drop users from a model",
    "export": "write ids and vectors as Parquet, for a vector database",
    "tune": "search for better training options",
    "report": "write an HTML page about a model",
    "convert": "turn ratings into Parquet, or a model into LIBMF's form",
    "doctor": "say what is usable here, and how to get the rest",
}
INTERRUPT_SECONDS = 1.5
log = logging.getLogger("gpucf")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise OptionError(f"{message}. See `{self.prog} --help`.")


@contextmanager
def _prompt_interrupts() -> Iterator[None]:
    """Ctrl-C unwinds as usual, but a compiler or a library that is busy cannot hold it up."""
    if threading.current_thread() is not threading.main_thread() or (
        signal.getsignal(signal.SIGINT) is not signal.default_int_handler
    ):
        yield
        return
    deadline = threading.Timer(INTERRUPT_SECONDS, _exit_at_once)
    deadline.daemon = True

    def interrupt(*_: object) -> None:
        if deadline.ident is None:
            deadline.start()
            raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        deadline.cancel()
        signal.signal(signal.SIGINT, signal.default_int_handler)


def _parse(words: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(prog="gpucf", description="Train and use recommender models.")
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name in words[:1]:
            module = import_module(f"gpucf.cli.{name.replace('-', '_')}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
            return command.parse_intermixed_args(words[1:])
    if parser.parse_args(words).version:
        print("gpucf", __version__)
        parser.exit()
    parser.print_help(sys.stderr)
    raise SystemExit(2)


def main(words: Sequence[str] | None = None) -> int:
    fill_closed_streams()
    with notes_to_stderr():
        try:
            with _prompt_interrupts():
                with same_on_every_rank():
                    arguments = _parse(sys.argv[1:] if words is None else words)
                threads = getattr(arguments, "threads", "")  # still text, and not yet checked
                if threads.isdecimal() and int(threads) > 0:
                    bound_new_pools(int(threads))
                arguments.run(arguments)
                sys.stdout.flush()
        except OptionError as error:
            return _fail(str(error), 2)
        except GpucfError as error:
            return _fail(str(error), getattr(error, "exit_status", 1))
        except MemoryError as error:
            cure = "Use fewer factors, more ranks or more memory."
            return _fail(f"Out of memory ({error}). {cure}", 1)
        except KeyboardInterrupt:
            return _interrupted()
        except BrokenPipeError:  # a reader such as `head` has had enough
            discard(sys.stdout.fileno())
            return 128 + signal.SIGPIPE
        except OSError as error:
            return _fail(f"{error}.", 1)
    return 0


def _exit_at_once() -> None:
    remove_leftovers()
    os._exit(_interrupted())


def _interrupted() -> int:
    return _fail("Interrupted.", 128 + signal.SIGINT)


def _fail(message: str, status: int) -> int:
    log.error("%s", without_secrets(message))
    return status
