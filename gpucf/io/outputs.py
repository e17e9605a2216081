"""Replaces a file whole, or adds to a stream."""

import errno
import io
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from gpucf.errors import GpucfError, OutputError
from gpucf.io.access import Access
from gpucf.io.drafts import drafting
from gpucf.io.locations import PathLike, located
from gpucf.io.stores.leases import check_leasable, leasing
from gpucf.io.stores.objects import ObjectPath
from gpucf.io.stores.upload import uploading

MOUNTS = Path("/proc/self/mountinfo")
MOST_LINKS = 40
_DESCRIPTOR = re.compile(r"(?:/proc/(\d+)(?:/task/\d+)?|/dev)/fd/(\d+)")


def check_writable(path: PathLike) -> None:
    """Fail now, rather than after the work, if `path` cannot be written."""
    target = located(path).resolve()
    if isinstance(target, ObjectPath):
        check_leasable(target)
    if target.is_dir() or (isinstance(target, ObjectPath) and os.fspath(path).endswith("/")):
        raise OutputError(f"{path} is a folder. Give the name of a file.")
    if isinstance(target, ObjectPath):
        return
    if _is_stream(path):
        return
    if not target.parent.is_dir():
        raise OutputError(f"Cannot write {path}: its folder does not exist. Create it first.")
    if _is_mount_point(target):
        raise OutputError(
            f"Cannot replace {path} safely: the file itself is a mount point. Mount its folder."
        )
    with ExitStack() as stack:
        try:
            probe = stack.enter_context(tempfile.TemporaryFile(dir=target.parent))
        except OSError as error:
            raise OutputError(
                f"Cannot write {path}: its folder takes no new file ({error.strerror}). "
                "Choose another."
            ) from error
        if access := Access.of(target):
            try:
                access.give_to(probe.fileno())
            except OSError as error:
                raise OutputError(
                    f"Cannot replace {path} and keep its owner and group ({access.owner}:"
                    f"{access.group}). Run as that owner or as root, or delete the file first."
                ) from error


@contextmanager
def taking_turn(path: PathLike, source: Access | None = None) -> Iterator[None]:
    """Keep other writers of `path` waiting, for a block that reads it and ends by replacing it."""
    check_writable(path)
    with ExitStack() as stack:
        if isinstance(target := located(path), ObjectPath):
            stack.enter_context(leasing(target))
        elif not _is_stream(path):
            with _as_output_error(path):
                stack.enter_context(drafting(Path(path).resolve(), source))
        yield


@contextmanager
def replacing(path: PathLike, source: Access | None = None) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` once the block has succeeded.

    It keeps the old file's owner and mode. A new file takes those of `source`, if given.
    """
    check_writable(path)
    target = located(path).resolve()
    if isinstance(target, ObjectPath):
        with leasing(target) as lease:
            with uploading(target) as file:
                yield file
                file.flush()
                lease.require_held("It is unchanged. Run this again.")
            lease.require_held("It was written, but check that no other change is lost.")
        return
    if _is_stream(path):
        with _open_stream(path) as stream:
            yield stream
        return
    with _as_output_error(path), drafting(target, source) as draft:
        with os.fdopen(draft.descriptor, "wb", closefd=False) as file:
            yield file
        os.fsync(draft.descriptor)
        if not draft.is_in_place:
            raise OutputError(f"Cannot write {path}: another program removed its draft. Try again.")
        draft.path.replace(target)


@contextmanager
def _as_output_error(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        names_another_file = isinstance(error.filename, str) and ".gpucf-" not in error.filename
        if isinstance(error, GpucfError) or names_another_file:
            raise
        raise OutputError(
            f"Cannot write {path}: {error.strerror or error}. Any earlier file there is unchanged."
        ) from error


def _is_mount_point(target: Path) -> bool:
    if not (target.exists() and MOUNTS.exists()):
        return False
    escaped = re.sub(rb"[ \t\n\\]", lambda found: b"\\%03o" % found[0][0], os.fsencode(target))
    return any(line.split()[4] == escaped for line in MOUNTS.read_bytes().splitlines())


def _descriptor_named(path: PathLike) -> tuple[int, int] | None:
    """The process and the descriptor that a name such as /dev/stdout stands for."""
    name = Path(path)
    for _ in range(MOST_LINKS):
        name = name.parent.resolve() / name.name
        if found := _DESCRIPTOR.fullmatch(str(name)):
            return int(found[1] or os.getpid()), int(found[2])
        if not name.is_symlink():
            break
        name = name.parent / name.readlink()
    return None


def _is_stream(path: PathLike) -> bool:
    """A pipe, a device, or a file that a shell has opened: renaming over one would destroy it."""
    return Path(path).exists() and (not Path(path).is_file() or bool(_descriptor_named(path)))


class _Stream(io.FileIO):
    """Denies that it can seek, since a write to a file opened with >> always goes to its end."""

    def seekable(self) -> bool:
        return False

    def tell(self) -> int:
        raise OSError(errno.ESPIPE, os.strerror(errno.ESPIPE))


def _open_stream(path: PathLike) -> BinaryIO:
    process, descriptor = _descriptor_named(path) or (None, -1)
    if process == os.getpid():  # opening it anew would not share the shell's place in the file
        return io.BufferedWriter(_Stream(descriptor, "wb", closefd=False))
    return io.BufferedWriter(_Stream(path, "ab"))
