"""Finds the files that a source names, and opens them."""

import bz2
import glob
import gzip
import io
import lzma
import os
import re
import stat
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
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
_NOT_DATA = re.compile(
    r"[._~]|(readme|licen[sc]e|copyright)\b|.*(\.(md|crc|bak|md5|sha\d*)|~)$", re.I
)
# In the folder of a published data set: its ratings, and the files that come with them.
# Those with everyday names, such as movies.csv, are judged by their content, in side_files.py.
_DATA_SETS = {
    r"ratings\.(csv|dat)": r"checksums\.txt|allbut\.pl|split_ratings\.sh|r[1-5ab]\.(train|test)",
    r"u\.data": r"u\.(item|user|genre|info|occupation)|u[1-5ab]\.(base|test)|allbut\.pl|mku\.sh",
    r"mv_\d+\.txt|combined_data_\d\.txt": r"movie_titles\.(csv|txt)|(probe|qualifying)\.txt|"
    r"training_set\.tar",
    r"trainIdx\d\.txt": r"((track|album|artist|genre)Data|(test|validation)Idx|stats)\d\.txt",
    r"user_artists\.dat": r"(artists|tags|user_friends|user_taggedartists(-timestamps)?)\.dat",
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
    version: tuple[int, ...] = ()  # differs once the file has been written to or replaced

    @property
    def is_file(self) -> bool:
        return self.path is not None and self.path.is_file()

    @property
    def series(self) -> str:
        """Its name without the numbers, which the shards of one export share."""
        return re.sub(r"[0-9a-f-]{16,}|\d+", "0", PurePath(self.name).name)

    @property
    def is_unwritten(self) -> bool:
        """Whether it has no bytes, and no mark beside it of a finished Spark or Hadoop job."""
        if self.path is None or self.member is not None or self.size:
            return False
        return not any((folder / "_SUCCESS").exists() for folder in self.path.parents)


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


@contextmanager
def unchanged_sources(source: Any) -> Iterator[list[Source]]:
    """`find_sources`, and on leaving a check that no file has changed, come or gone since.

    A change also replaces any error within, since a half-written file causes all sorts.
    """
    sources = find_sources(source)
    try:
        yield sources
    except Exception:
        _require_unchanged(source, sources)
        raise
    _require_unchanged(source, sources)


def _require_unchanged(source: Any, before: list[Source]) -> None:
    now = []
    for one in source if isinstance(source, list | tuple) else [source]:
        with suppress(DataError):  # it is gone, or no longer opens
            now += _expand(one)
    old, new = ({(one.name, one.version) for one in found} for found in (before, now))
    if old != new:
        name, _ = min(old ^ new)
        raise DataError(
            f"{name} changed while it was read, so rows may be missing. Run this again once it is "
            "complete. If it is always being written to, read a copy."
        )


def _version(status: os.stat_result) -> tuple[int, ...]:
    if not stat.S_ISREG(status.st_mode):
        return ()
    # A writer can put the time of modification back, but not that of the last change.
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _stream(name: str, stream: Any) -> Source:
    try:
        version = _version(os.fstat(stream.fileno()))
    except (AttributeError, OSError, ValueError):  # no file lies beneath it
        version = ()
    return Source(name, stream=stream, version=version)


def _expand(source: Any) -> list[Source]:
    if isinstance(source, Source):
        return [source]
    if hasattr(source, "read"):
        return [_stream(str(getattr(source, "name", "the open file")), source)]
    if not isinstance(source, str | os.PathLike):
        raise DataError(
            f"A source is a path, a pattern or a folder, not a {type(source).__name__}. For data "
            "in memory, use Ratings.from_frame, from_arrays or from_sparse."
        )
    name = os.fsdecode(source)
    if name == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise DataError('"-" reads standard input, but nothing is piped to it.')
        return [_stream("standard input", getattr(sys.stdin, "buffer", sys.stdin))]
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
    status = path.stat()
    size, version = status.st_size if path.is_file() else 0, _version(status)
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
                    Source(
                        f"{path}/{name}",
                        path,
                        member=name,
                        size=sizes[name],
                        is_shard=len(members) > 1,
                        version=version,
                    )
                    for name in members
                ]
    return [Source(str(path), path, size=size, is_shard=is_shard, version=version)]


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
    """The files of a folder or an archive, but for those that are known to hold no ratings."""
    for ratings, others in _DATA_SETS.items():
        if any(re.fullmatch(ratings, PurePath(name).name) for name in names):
            names = [name for name in names if not re.fullmatch(others, PurePath(name).name)]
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
    """Blames the file `name`. Enclose only calls that read or decode it, and never a kernel."""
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
    """Read the content within `failures_named`."""
    with ExitStack() as stack:
        with failures_named(source.name):
            file = _open(source, stack)
        yield file


def _open(source: Source, stack: ExitStack) -> Opened:
    """Compression is known by its first bytes, whatever the file is called."""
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
    return Opened(content, start, disk)
