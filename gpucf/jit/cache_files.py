"""The compile cache on disk. It only saves time, so no fault of it is ever an error."""

import hashlib
import os
import secrets
from contextlib import suppress
from pathlib import Path

MOST_BYTES = 128 << 20  # in one folder: many hundreds of kernels
CHECKSUM_BYTES = 32
TEMPORARY_FOLDERS = "/tmp", "/var/tmp"


def private_cache_folder(name: str, preferred: str = "") -> Path | None:
    """A writable folder for compiled code. It must be this user's own: caches are executed."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    # Never the working folder, as tempfile's last resort is: that is often a folder of ratings.
    usual = filter(os.path.isabs, [home, os.environ.get("TMPDIR", ""), *TEMPORARY_FOLDERS])
    for parent in filter(None, [preferred, *usual]):
        try:
            folder = Path(parent, f"gpucf-{os.getuid()}")
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            status = folder.lstat()
            is_private = status.st_uid == os.getuid() and not status.st_mode & 0o022
            if is_private and os.access(folder, os.W_OK):
                (folder / name).mkdir(exist_ok=True)
                if os.access(folder / name, os.W_OK):
                    return folder / name
        except OSError:
            continue
    return None


def read_entry(path: Path) -> bytes | None:
    """What `write_entry` stored there; None if it is missing, unreadable or altered."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    checksum, content = stored[:CHECKSUM_BYTES], stored[CHECKSUM_BYTES:]
    if checksum != _checksum(path, content):
        return None
    with suppress(OSError):
        os.utime(path)  # so that `prune` keeps what is in use
    return content


def write_entry(path: Path, content: bytes) -> None:
    """Store `content` whole, or not at all."""
    temporary = path.with_name(f"{secrets.token_hex(8)}.tmp")
    with suppress(OSError):
        try:
            temporary.write_bytes(_checksum(path, content) + content)
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    prune(path.parent)


def prune(folder: Path) -> None:
    """Delete the oldest files of `folder`, until the rest fit in `MOST_BYTES`."""
    with suppress(OSError):  # such as another process that prunes at the same time
        files = {path: path.stat() for path in folder.iterdir() if path.is_file()}
        total = 0
        for path in sorted(files, key=lambda path: files[path].st_mtime, reverse=True):
            total += files[path].st_size
            if total > MOST_BYTES:
                path.unlink()


def _checksum(path: Path, content: bytes) -> bytes:
    """It covers the name, so that one entry cannot pass for another."""
    return hashlib.sha256(path.name.encode() + content).digest()
