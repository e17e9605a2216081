"""Finds the files that a source names."""

import lzma
import os
import re
import sys
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import Any

import pyarrow as pa

from gpucf.errors import DataError, GpucfError
from gpucf.io.locations import (
    Location,
    files_below,
    located,
    matching,
    version_of,
    version_of_status,
)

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
    r"[._~]|gpucf-\d+$|(readme|licen[sc]e|copyright)\b|.*(\.(md|crc|bak|md5|sha\d*)|~|_\$folder\$)$",
    re.I,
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
ZIP, OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


@dataclass(frozen=True)
class Source:
    """One file, a member of an archive, a sheet, or a stream that can be read once."""

    name: str
    path: Location | None = None
    member: str | None = None
    sheet: str | None = None
    stream: Any = None
    size: int = 0  # on disk; 0 for a stream
    is_shard: bool = False  # found in a folder or by a pattern, so that it may be empty
    version: tuple[object, ...] = ()  # differs once the file has been written to or replaced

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


def _stream(name: str, stream: Any) -> Source:
    try:
        version = version_of_status(os.fstat(stream.fileno()))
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
        path = located(os.path.expanduser(name))  # noqa: PTH111 (pathlib raises for an unknown ~user)
        if name and path.exists():
            return _folder(path) if path.is_dir() else _file(path, is_shard=False)
        matches = sorted(matching(path), key=_natural_order) if name else []
        if kept := [match for match in matches if _is_data(match, path)] or matches:
            found = [_folder(p) if p.is_dir() else _file(p, len(kept) > 1) for p in kept]
            return list({(s.path, s.member): s for group in found for s in group}.values())
        if name and path.parent.is_file():
            return _sheet(path)
    if re.search(r"[*?]", name):
        raise DataError(f"No file matches {name}. Check the pattern.")
    raise DataError(f"{name or 'A file with no name'} does not exist. Check the path.")


def _is_data(match: Location, pattern: Location) -> bool:
    """Judges the parts of its name that the pattern did not spell out, such as _temporary."""
    spelled = PurePath(pattern).parts
    return not any(_NOT_DATA.match(part) for part in PurePath(match).parts if part not in spelled)


def _natural_order(name: object) -> tuple[str, str]:
    """part-2 comes before part-10, since the order decides which duplicate is the latest."""
    return re.sub(r"\d+", lambda number: number[0].zfill(24), str(name)), str(name)


def is_workbook(members: Collection[str]) -> bool:
    """Judges a zip archive by the names in it."""
    return "[Content_Types].xml" in members or "mimetype" in members


def _start_and_members(path: Location) -> tuple[bytes, dict[str, int]]:
    """A file's first bytes and, if it is a zip archive, the size of each member."""
    with path.open("rb") as file:
        if (start := file.read(4)) != ZIP:
            return start, {}
        with zipfile.ZipFile(file) as archive:
            members = archive.infolist()
    return start, {one.filename: one.compress_size for one in members if not one.is_dir()}


def _file(path: Location, is_shard: bool) -> list[Source]:
    size, version = path.stat().st_size if path.is_file() else 0, version_of(path)
    whole = Source(str(path), path, size=size, is_shard=is_shard, version=version)
    # A request for each of many objects would take every rank longer than its share does.
    is_worth_a_look = isinstance(path, Path) or not is_shard or path.suffix.lower() == ".zip"
    sizes = _start_and_members(path)[1] if size and is_worth_a_look else {}
    if is_workbook(sizes) or all(name.endswith(".npy") for name in sizes):
        return [whole]
    members = _choose(str(path), list(sizes))
    return [
        replace(
            whole, name=f"{path}/{name}", member=name, size=sizes[name], is_shard=len(members) > 1
        )
        for name in members
    ]


def _sheet(path: Location) -> list[Source]:
    """As book.xlsx/Ratings names one."""
    start, members = _start_and_members(path.parent)
    if start != OLD_EXCEL and not is_workbook(members):
        raise DataError(f"{path} does not exist: {path.parent} is neither a folder nor a workbook.")
    return [replace(_file(path.parent, is_shard=False)[0], name=str(path), sheet=path.name)]


def _folder(folder: Location) -> list[Source]:
    files = files_below(folder, leave_out=_NOT_DATA)
    chosen = _choose(str(folder), list(files))
    return [found for name in chosen for found in _file(files[name], len(chosen) > 1)]


def _choose(place: str, names: list[str]) -> list[str]:
    """The files of a folder or an archive, but for those that are known to hold no ratings."""
    for ratings, others in _DATA_SETS.items():
        if any(re.fullmatch(ratings, PurePath(name).name) for name in names):
            names = [name for name in names if not re.fullmatch(others, PurePath(name).name)]
    names = [name for name in names if not any(map(_NOT_DATA.match, PurePath(name).parts))]
    names.sort(key=_natural_order)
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
