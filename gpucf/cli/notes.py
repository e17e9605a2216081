"""Sends notes and errors to stderr, from one rank only."""

import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpucf.comm.launch import launch
from gpucf.errors import OptionError

log = logging.getLogger("gpucf")
GRACE = 1.0  # seconds that a rank waits before it exits, for rank 0 to print the error


class _ToStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = ""
        if record.levelno >= logging.ERROR:
            prefix = "gpucf: error: "
        elif record.levelno == logging.WARNING:
            prefix = "warning: "
        # sys.stderr is looked up each time, since the progress bar replaces it. A line takes one
        # write, since a launcher mixes the output of ranks.
        try:
            sys.stderr.write(f"{prefix}{record.getMessage()}\n")
            sys.stderr.flush()
        except OSError:  # nobody reads the notes, which is no reason to lose the work
            discard(sys.stderr.fileno())


def discard(descriptor: int) -> None:
    """Send whatever is still written to `descriptor` nowhere."""
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, descriptor)
    os.close(nowhere)


def fill_closed_streams() -> None:
    """Open /dev/null in place of any standard stream that is closed.

    Otherwise the next file to be opened would take its number, and get what libraries print there.
    """
    for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
        if getattr(sys, name) is None:  # each takes the lowest free number, so its own
            setattr(sys, name, Path(os.devnull).open(mode))  # noqa: SIM115


@contextmanager
def notes_to_stderr() -> Iterator[None]:
    handler, level = _ToStderr(), log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


def leave_it_to_rank_zero() -> None:
    """From now on this rank speaks only if it has to abort the job."""
    log.setLevel(logging.CRITICAL)


@contextmanager
def same_on_every_rank() -> Iterator[None]:
    """For checks of the command line, which come before the ranks can talk to each other."""
    try:
        yield
    except OptionError:
        if (found := launch()) and found.rank:
            leave_it_to_rank_zero()
            time.sleep(GRACE)  # a launcher may end the job when the first rank exits
        raise
