"""Writes files so that a crash or a full disk never harms what was there."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpucf.errors import OutputError

PathLike = str | os.PathLike[str]


def check_writable(path: PathLike) -> None:
    """Fail now, rather than after the work, if `path` cannot be written."""
    target = Path(path).resolve()
    if target.is_dir():
        raise OutputError(f"{path} is a folder. Give the name of a file.")
    if not target.parent.is_dir():
        raise OutputError(f"Cannot write {path}: its folder does not exist. Create it first.")
    if not _is_stream(path) and not os.access(target.parent, os.W_OK):
        raise OutputError(f"Cannot write {path}: its folder is read-only. Choose another.")


def _is_stream(path: PathLike) -> bool:
    """A pipe or a device, such as /dev/stdout: renaming over one would destroy it."""
    return Path(path).exists() and not Path(path).is_file()


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` once the block has succeeded."""
    check_writable(path)
    if _is_stream(path):
        yield Path(path)
        return
    target = Path(path).resolve()
    temporary = target.with_name(f".gpucf-{secrets.token_hex(6)}.tmp")
    try:
        temporary.touch(exist_ok=False)
        if target.exists():
            shutil.copymode(target, temporary)  # before any data: a private file stays private
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        temporary.replace(target)
    except OSError as error:
        raise OutputError(
            f"Cannot write {path}: {error.strerror or error}. Any earlier file there is unchanged."
        ) from error
    finally:
        temporary.unlink(missing_ok=True)
