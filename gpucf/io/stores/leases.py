"""Lets the writers of one object take turns, although Arrow has no conditional write.

A writer puts down a lease, an empty object of its own, and then lists the leases of the target.
It goes on only if it finds no other. Listings show every finished write, so of two writers at
least one sees the other. The holder renews its lease; that of a killed writer runs out.
"""

import hashlib
import logging
import os
import random
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gpucf.errors import GpucfError, OutputError
from gpucf.io.leftovers import on_ending
from gpucf.io.stores.buckets import reaching
from gpucf.io.stores.objects import ObjectPath

log = logging.getLogger("gpucf")
FOLDER = ".gpucf-leases"
LEASE_SECONDS = 60
PATIENCE_SECONDS = 600


class Lease:
    def __init__(self, target: ObjectPath) -> None:
        self._target, self._folder = target, target.parent / FOLDER
        self._prefix = hashlib.sha256(target.name.encode()).hexdigest()[:12]
        self._name = f"{self._prefix}-{secrets.token_hex(8)}"
        self._renewed, self._has_lapsed = time.time(), False

    def put(self) -> None:
        began = time.time()  # unlike the monotonic clock, it runs on while the machine sleeps
        with reaching(self._target.bucket, self._target, "write", OutputError) as store:
            store.open_output_stream((self._folder / self._name).arrow_name).close()
        self._has_lapsed |= self._is_old()
        self._renewed = began

    def _is_old(self) -> bool:
        return time.time() - self._renewed > LEASE_SECONDS / 2

    def remove(self) -> None:
        (self._folder / self._name).unlink(missing_ok=True)

    def is_alone(self) -> bool:
        """Put it down, and look for others. Those that have run out are removed."""
        self._renewed, self._has_lapsed = time.time(), False
        self.put()
        leases = {n: one for n, one in self._folder.listing().items() if n.startswith(self._prefix)}
        if self._name not in leases:
            raise OutputError(
                f"Cannot write {self._target} safely: its store does not list new objects at "
                "once, so two writers could not see each other. Write to a disk, and copy the file."
            )
        now, rivals = leases.pop(self._name).stat().st_mtime_ns, 0
        for other in leases.values():
            if now - other.stat().st_mtime_ns <= LEASE_SECONDS * 1e9:
                rivals += 1
            else:
                with suppress(GpucfError):
                    other.unlink(missing_ok=True)
        return not rivals

    def require_held(self, cure: str) -> None:
        if self._has_lapsed or self._is_old():
            raise OutputError(
                f"The store was out of reach for a while, so another program may be writing "
                f"{self._target} too. {cure}"
            )


_held: dict[tuple[int, ObjectPath], Lease] = {}  # by thread and target
os.register_at_fork(after_in_child=_held.clear)


def check_leasable(target: ObjectPath) -> None:
    """It takes all the rights that writing does."""
    lease = Lease(target)
    with on_ending(lease.remove):
        lease.is_alone()
        lease.remove()


@contextmanager
def leasing(target: ObjectPath) -> Iterator[Lease]:
    """Wait for other writers of `target`. A thread may nest this."""
    key = threading.get_ident(), target
    if key in _held:
        yield _held[key]
        return
    lease, is_done = Lease(target), threading.Event()

    def renew() -> None:
        while not is_done.wait(LEASE_SECONDS / 12):
            with suppress(GpucfError):
                lease.put()

    renewer = threading.Thread(target=renew, daemon=True)
    try:
        with on_ending(lease.remove):
            _wait_for_turn(lease, target)
            _held[key] = lease
            renewer.start()
            yield lease
    finally:
        _held.pop(key, None)
        is_done.set()
        if renewer.ident:
            renewer.join()
        with suppress(GpucfError):  # it runs out anyway
            lease.remove()


def _wait_for_turn(lease: Lease, target: ObjectPath) -> None:
    began, pause, has_said = time.monotonic(), 0.1, False
    while not lease.is_alone():
        lease.remove()
        waited = time.monotonic() - began
        if waited > PATIENCE_SECONDS:
            raise OutputError(
                f"Another program has been writing {target} for {waited:.0f} seconds. Run this "
                "again once it has ended."
            )
        if waited > 3 and not has_said:
            log.info("Waiting for another writer of %s.", target)
            has_said = True
        time.sleep(random.SystemRandom().uniform(0, pause))  # or two would meet again and again
        pause = min(2 * pause, LEASE_SECONDS / 12)
