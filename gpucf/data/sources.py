"""Finds the files that a source names, and opens them."""

import bz2
import glob
import gzip
import io
import lzma
import os
import re
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import IO, Any

import pyarrow as pa

from gpucf.errors import DataError, GpucfError

_DECOMPRESSORS: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
    rb"\x28\xb5\x2f\xfd": lambda raw: pa.CompressedInputStream(raw, "zstd"),
    rb"\x04\x22\x4d\x18": lambda raw: pa.CompressedInputStream(raw, "lz4"),
}
_DAMAGE = (
    OSError,
    EOFError,
    UnicodeDecodeError,
    NotImplementedError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    pa.ArrowException,
)
_NOT_DATA = re.compile(r"[._~]|(readme|licen[sc]e|copyright)\b|.*(\.md|\.crc|\.bak|~)$", re.I)
# In the folder of a published data set: a file that shows which set it is, and its ratings.
_DATA_SETS = {
    r"movies\.(csv|dat)": r"ratings\.(csv|dat)",
    r"u\.item": r"u\.data",
    r"movie_titles\.(csv|txt)|probe\.txt": r"mv_\d+\.txt|combined_data_\d\.txt",
    r"(track|album)Data\d\.txt": r"trainIdx\d\.txt",
    r"artists\.dat|readme\.txt": r"user_artists\.dat",
}
_HELD_OUT = re.compile(r"(?<![a-z])(test|valid|validation|val|probe|holdout|te)(?![a-z])", re.I)
_SNIFF = 512


@dataclass(frozen=True)
class Source:
    """One file, a member of a zip archive, or a stream that can be read once."""

    name: str
    path: Path | None = None
    member: str | None = None
    stream: Any = None
    size: int = 0  # on disk; 0 for a stream
    is_shard: bool = False  # found in a folder or by a pattern, so that it may be empty

    @property
    def is_file(self) -> bool:
        return self.path is not None and self.path.is_file()


@dataclass(frozen=True)
class Opened:
    content: IO[bytes]  # decompressed
    start: bytes  # the first bytes of `content`, which are still to be read from it
    disk: IO[bytes] | None  # the file beneath, whose position tells the progress

    @property
    def is_plain(self) -> bool:
        return self.content is self.disk


def find_sources(source: Any) -> list[Source]:
    """Paths, patterns, folders, "-" and open files, as single files in reading order."""
    given = list(source) if isinstance(source, list | tuple) else [source]
    if not given:
        raise DataError("No file was given.")
    return [found for one in given for found in _expand(one)]


def _expand(source: Any) -> list[Source]:
    if hasattr(source, "read"):
        return [Source(str(getattr(source, "name", "the open file")), stream=source)]
    if not isinstance(source, str | os.PathLike):
        raise DataError(
            f"A source is a path, a pattern or a folder, not a {type(source).__name__}. For data "
            "in memory, use Ratings.from_frame, from_arrays or from_sparse."
        )
    name = os.fsdecode(source)
    if name == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise DataError('"-" reads standard input, but nothing is piped to it.')
        return [Source("standard input", stream=getattr(sys.stdin, "buffer", sys.stdin))]
    with failures_named(name):
        path = Path(os.path.expanduser(name))  # noqa: PTH111 (pathlib raises for an unknown ~user)
        if name and path.exists():
            return _folder(path) if path.is_dir() else _file(path, is_shard=False)
        matches = _in_order(glob.glob(str(path), recursive=True)) if name else []  # noqa: PTH207
        kept = [Path(match) for match in matches if not _NOT_DATA.match(Path(match).name)]
        if kept := kept or [Path(match) for match in matches]:
            found = [_folder(p) if p.is_dir() else _file(p, len(kept) > 1) for p in kept]
            return list({(s.path, s.member): s for group in found for s in group}.values())
    if re.match(r"\w+://", name):
        raise DataError(f"{name} is a URL, and gpucf reads only local files. Download it first.")
    if re.search(r"[*?]", name):
        raise DataError(f"No file matches {name}. Check the pattern.")
    raise DataError(f"{name or 'A file with no name'} does not exist. Check the path.")


def _in_order(names: list[str]) -> list[str]:
    """part-2 comes before part-10, since the order decides which duplicate is the latest."""
    return sorted(names, key=lambda name: (re.sub(r"\d+", lambda m: m[0].zfill(24), name), name))


def _file(path: Path, is_shard: bool) -> list[Source]:
    size = path.stat().st_size if path.is_file() else 0
    if size:
        with path.open("rb") as file:
            is_zip = file.read(4) == b"PK\x03\x04"
        if is_zip:
            with zipfile.ZipFile(path) as archive:
                sizes = {m.filename: m.compress_size for m in archive.infolist() if not m.is_dir()}
            is_sheet = "[Content_Types].xml" in sizes or "mimetype" in sizes
            if not is_sheet and not all(name.endswith(".npy") for name in sizes):
                members = _choose(str(path), list(sizes))
                return [
                    Source(f"{path}/{name}", path, name, None, sizes[name], len(members) > 1)
                    for name in members
                ]
    return [Source(str(path), path, size=size, is_shard=is_shard)]


def _folder(folder: Path) -> list[Source]:
    def fail(error: OSError) -> None:
        raise error

    names = []
    for parent, folders, files in os.walk(folder, onerror=fail, followlinks=True):
        folders[:] = [name for name in folders if not _NOT_DATA.match(name)]
        names += [str(Path(parent, name).relative_to(folder)) for name in files]
    chosen = _choose(str(folder), names)
    return [found for name in chosen for found in _file(folder / name, len(chosen) > 1)]


def _choose(place: str, names: list[str]) -> list[str]:
    """The files of a folder or an archive that hold its ratings."""
    for sign, ratings in _DATA_SETS.items():
        if any(re.fullmatch(sign, PurePath(name).name) for name in names):
            found = [name for name in names if re.fullmatch(ratings, PurePath(name).name)]
            if found:
                names = found
                break
    names = _in_order([n for n in names if not any(map(_NOT_DATA.match, PurePath(n).parts))])
    if not names:
        raise DataError(f"{place} holds no data files.")
    held_out = [name for name in names if _HELD_OUT.search(name)]
    if held_out and len(held_out) < len(names):
        other = next(name for name in names if name not in held_out)
        raise DataError(
            f"{place} holds both {other} and {held_out[0]}, which looks like held-out data. "
            "Name the files to read, or give a pattern."
        )
    return names


@contextmanager
def failures_named(name: str) -> Iterator[None]:
    try:
        yield
    except (GpucfError, MemoryError):
        raise
    except _DAMAGE as error:
        if reason := getattr(error, "strerror", None):
            raise DataError(f"Cannot read {name}: {reason}.") from error
        reason = str(error).strip().splitlines()[0].rstrip(".") if str(error) else "it ends early"
        raise DataError(f"{name} is damaged or cut short ({reason}). Copy it again.") from error


class _Rewound(io.RawIOBase):
    """A stream whose first bytes were looked at. One that gives text is read as UTF-8."""

    def __init__(self, stream: Any) -> None:
        self._stream, self.start = stream, b""
        while len(self.start) < _SNIFF and (more := self._more(_SNIFF)):
            self.start += more
        self._waiting = self.start

    def _more(self, size: int) -> bytes:
        data = self._stream.read(size)
        return data.encode() if isinstance(data, str) else bytes(data)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._waiting or self._more(len(buffer))
        size = min(len(data), len(buffer))
        buffer[:size], self._waiting = data[:size], data[size:]
        return size


def _peeked(stream: Any) -> tuple[IO[bytes], bytes]:
    rewound = _Rewound(stream)
    return io.BufferedReader(rewound), rewound.start


@contextmanager
def opened(source: Source) -> Iterator[Opened]:
    """Compression is known by its first bytes, whatever the file is called."""
    with failures_named(source.name), ExitStack() as stack:
        disk: IO[bytes] | None = None
        if source.path is None:
            content, start = _peeked(source.stream)
        else:
            content = stack.enter_context(source.path.open("rb"))
            disk = content if source.is_file and source.member is None else None
            if source.member is not None:
                archive = stack.enter_context(zipfile.ZipFile(content))
                try:
                    content = stack.enter_context(archive.open(source.member))
                except RuntimeError as error:  # encrypted, or compressed in an unknown way
                    raise DataError(f"Cannot open {source.name}. Unpack it first.") from error
            if disk:
                start = os.pread(disk.fileno(), _SNIFF, 0)
            else:
                content, start = _peeked(content)
        for magic, decompress in _DECOMPRESSORS.items():
            if re.match(magic, start):
                content, start = _peeked(stack.enter_context(decompress(content)))
                break
        yield Opened(content, start, disk)
