"""Removes what a writer would leave behind if a signal ended its process."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

ENDING_SIGNALS = signal.SIGTERM, signal.SIGHUP
_removers: set[Callable[[], None]] = set()
os.register_at_fork(after_in_child=_removers.clear)


def remove_leftovers() -> None:
    """For a process that is about to end without unwinding."""
    for remove in list(_removers):
        with suppress(OSError):
            remove()


def _end(number: int, _: object) -> None:
    remove_leftovers()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # a container's first process ignores its own signals


@contextmanager
def on_ending(remove: Callable[[], None]) -> Iterator[None]:
    """A signal that would end the process still does. One that the program handles is its own."""
    with ExitStack() as undo:
        _removers.add(remove)
        undo.callback(_removers.discard, remove)
        if threading.current_thread() is threading.main_thread():
            for number in ENDING_SIGNALS:
                if signal.getsignal(number) is signal.SIG_DFL:
                    signal.signal(number, _end)
                    undo.callback(signal.signal, number, signal.SIG_DFL)
        yield
