"""An object in a store, with the few methods of `pathlib.Path` that gpucf uses."""

import fnmatch
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePosixPath
from typing import IO, Any, Literal, NamedTuple

from gpucf.errors import OptionError, OutputError, StoreError
from gpucf.io.stores.buckets import Bucket, reaching
from gpucf.io.stores.download import Download

SCHEMES = {"s3": "s3", "s3a": "s3", "gs": "gs", "gcs": "gs"}
WILDCARD = re.compile(r"[*?[]")


class Status(NamedTuple):
    kind: str  # File, Directory or NotFound
    st_size: int
    st_mtime_ns: int  # by the store's clock

    @classmethod
    def of(cls, info: Any) -> "Status":
        return cls(info.type.name, info.size or 0, info.mtime_ns or 0)


_FOLDER = Status("Directory", 0, 0)


@dataclass(frozen=True)
class ObjectPath:
    bucket: Bucket
    key: str
    listed: Status | None = field(default=None, compare=False)  # if a listing found it

    @classmethod
    def named(cls, scheme: str, rest: str) -> "ObjectPath":
        """`rest` follows the "//"."""
        host, *parts = rest.split("/")
        name = host.removeprefix("anonymous@") if SCHEMES[scheme] == "gs" else host
        if not re.fullmatch(r"[\w.-]+", name):
            raise OptionError(f"{scheme}:// needs a bucket's name, as in {scheme}://shop/ratings/.")
        return cls(Bucket(SCHEMES[scheme], name, name != host), "/".join(filter(None, parts)))

    def __fspath__(self) -> str:
        return f"{self.bucket}/{self.key}"

    __str__ = __fspath__

    def __truediv__(self, name: str) -> "ObjectPath":
        return ObjectPath(self.bucket, f"{self.key}/{name}".removeprefix("/"))

    @property
    def arrow_name(self) -> str:
        return f"{self.bucket.name}/{self.key}".removesuffix("/")

    @property
    def name(self) -> str:
        return PurePosixPath(self.key).name

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.key).suffix

    @property
    def parent(self) -> "ObjectPath":
        return ObjectPath(self.bucket, self.key.rpartition("/")[0])

    @property
    def parents(self) -> list["ObjectPath"]:
        return [self.parent, *self.parent.parents] if self.key else []

    def resolve(self) -> "ObjectPath":
        return self

    absolute = resolve

    @cached_property
    def _status(self) -> Status:
        if not self.key:  # a policy may allow the objects, and not the bucket itself
            return _FOLDER
        with reaching(self.bucket, self) as store:
            return self.listed or Status.of(store.get_file_info(self.arrow_name))

    def stat(self) -> Status:
        return self._status

    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    def is_file(self) -> bool:
        return self._status.kind == "File"

    def is_dir(self) -> bool:
        return self._status.kind == "Directory"

    def version(self) -> tuple[object, ...]:
        if self.listed:
            return self.listed
        with self.open_for_arrow() as file:
            return _version(file)

    def listing(self, recursive: bool = True) -> dict[str, "ObjectPath"]:
        """What lies in this folder, by its name within it."""
        from pyarrow.fs import FileSelector

        with reaching(self.bucket, self, "list") as store:
            below = FileSelector(
                self.arrow_name, allow_not_found=bool(self.key), recursive=recursive
            )
            infos = store.get_file_info(below)
        names = (info.path.removeprefix(self.arrow_name).strip("/") for info in infos)
        return {
            name: ObjectPath(self.bucket, (self / name).key, Status.of(info))
            for name, info in zip(names, infos, strict=True)
            if name
        }

    def matches(self) -> list["ObjectPath"]:
        """What this path names as a pattern, with *, ?, [] and **."""
        return ObjectPath(self.bucket, "")._matching(self.key.split("/"))

    def _matching(self, pattern: list[str]) -> list["ObjectPath"]:
        """Only the folders that the pattern reaches are listed, since a bucket may be vast."""
        if not pattern:
            return [self] if self.exists() else []
        part, *rest = pattern
        if not WILDCARD.search(part):
            return (self / part)._matching(rest)
        # In Google's store, Arrow lists only the subfolders that were made on purpose.
        if part == "**" or self.bucket.scheme == "gs":
            files = {name: one for name, one in self.listing().items() if one.is_file()}
            return [one for name, one in files.items() if _fits(name.split("/"), pattern)]
        found = [one for name, one in self.listing(False).items() if _fits([name], [part])]
        entered = [one for one in found if one.is_dir() or not rest]
        return [match for one in entered for match in one._matching(rest)]

    def open_for_arrow(self) -> Any:
        with reaching(self.bucket, self) as store:
            return store.open_input_file(self.arrow_name)

    @contextmanager
    def open(self, mode: Literal["rb"]) -> Iterator[IO[bytes]]:
        if not self.is_file():
            raise FileNotFoundError(2, "There is no such object")
        with self.open_for_arrow() as file, io.BufferedReader(Download(file, self)) as reader:
            version = _version(file)
            try:
                yield reader
            except Exception as error:
                # Each request gets the object as it is then, so this may be the true cause.
                if ObjectPath(self.bucket, self.key).version() == version:
                    raise
                raise StoreError(f"{self} changed while it was read. Run this again.") from error

    def replace(self, target: Any) -> None:
        """Move it to `target`, in the same bucket."""
        with reaching(self.bucket, self, "move") as store:
            store.move(self.arrow_name, target.arrow_name)

    def unlink(self, missing_ok: bool = False) -> None:
        with reaching(self.bucket, self, "delete", OutputError) as store:
            try:
                store.delete_file(self.arrow_name)
            except FileNotFoundError:
                if not missing_ok:
                    raise


def _version(file: Any) -> tuple[object, ...]:
    """The time alone would miss a change within the same second."""
    metadata = file.metadata()
    return file.size(), metadata.get("ETag"), metadata.get("generation")


def _fits(parts: list[str], pattern: list[str]) -> bool:
    """A folder that fits stands for all that it holds. As in a shell, * skips hidden names."""
    if not pattern or not parts:
        return not pattern
    is_hidden = parts[0].startswith(".") and not pattern[0].startswith(".")
    if pattern[0] == "**":
        return _fits(parts, pattern[1:]) or (not is_hidden and _fits(parts[1:], pattern))
    is_match = fnmatch.fnmatchcase(parts[0], pattern[0]) and not is_hidden
    return is_match and _fits(parts[1:], pattern[1:])
