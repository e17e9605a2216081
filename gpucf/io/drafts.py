"""The hidden file that an output is written to before it is renamed into place.

A draft's name follows from its target's, and its writer holds a lock on it. So writers of one
target take turns, in a process and between processes, and a draft with no lock is abandoned.
"""

import errno
import fcntl
import hashlib
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from gpucf.io.access import Access
from gpucf.io.leftovers import on_ending

# Some cluster file systems hide a lock from other hosts, so another target's draft must be old too.
ABANDONED_SECONDS = 3600


@dataclass(frozen=True)
class Draft:
    path: Path
    descriptor: int

    @property
    def is_in_place(self) -> bool:
        """Whether `path` still names the open file."""
        try:
            return os.path.samestat(os.fstat(self.descriptor), self.path.lstat())
        except FileNotFoundError:
            return False

    def remove(self) -> None:
        if self.is_in_place:
            self.path.unlink()


_held: dict[tuple[int, Path], Draft] = {}  # by thread and target


def _forget_drafts() -> None:
    for draft in _held.values():
        os.close(draft.descriptor)  # the lock would outlive a parent that is killed
    _held.clear()


os.register_at_fork(after_in_child=_forget_drafts)


@contextmanager
def drafting(target: Path, source: Access | None) -> Iterator[Draft]:
    """Wait for other writers of `target`, and yield its empty draft. A thread may nest this.

    The draft has the target's owner and mode or, if there is no target yet, those of `source`.
    """
    key = threading.get_ident(), target
    if key in _held:
        yield _held[key]
        return
    _remove_old_drafts(target.parent)
    with on_ending(lambda: _held[key].remove() if key in _held else None):
        draft = _held[key] = _claim(target, source)
        try:
            if access := Access.of(target):
                access.give_to(draft.descriptor)
            elif source:
                source.give_to_copy(draft.descriptor)
            yield draft
        finally:
            del _held[key]
            with suppress(OSError):
                draft.remove()
            os.close(draft.descriptor)


def _claim(target: Path, source: Access | None) -> Draft:
    digest = hashlib.sha256(os.fsencode(target.name)).hexdigest()[:12]
    path = target.with_name(f".gpucf-{digest}.tmp")
    while True:
        mode = 0o600 if source or target.exists() else 0o666  # private until it has its own mode
        try:
            draft = Draft(path, os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode))
        except FileExistsError:
            _remove_once_free(path, fcntl.LOCK_EX)
            continue
        _lock(draft.descriptor, fcntl.LOCK_EX)
        if draft.is_in_place:  # another writer may have taken it for abandoned before the lock
            return draft
        os.close(draft.descriptor)


def _lock(descriptor: int, how: int) -> None:
    try:
        fcntl.flock(descriptor, how)
    except OSError as error:
        # Where there are no locks, the later of two writers takes the draft and the earlier fails.
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise


def _remove_once_free(path: Path, how: int) -> None:
    flags = os.O_RDWR if os.access(path, os.W_OK) else os.O_RDONLY  # NFS locks only for writers
    try:
        draft = Draft(path, os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK))
    except FileNotFoundError:
        return
    try:
        _lock(draft.descriptor, how)
        draft.remove()
    finally:
        os.close(draft.descriptor)


def _remove_old_drafts(folder: Path) -> None:
    for path in folder.glob(".gpucf-*.tmp"):
        with suppress(OSError):
            if time.time() - path.lstat().st_mtime > ABANDONED_SECONDS:
                _remove_once_free(path, fcntl.LOCK_EX | fcntl.LOCK_NB)
