"""Opens a source, and unpacks it if it is compressed."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import IO, Any

import pyarrow as pa

from gpucf.errors import DataError
from gpucf.io.sources import Source, failures_named
from gpucf.resources import require_memory

MORE_MEMORY = "Use a machine with more memory."
_DECOMPRESSORS: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
    rb"\x28\xb5\x2f\xfd": lambda raw: pa.CompressedInputStream(raw, "zstd"),
    rb"\x04\x22\x4d\x18": lambda raw: pa.CompressedInputStream(raw, "lz4"),
}
_SNIFF = 512


@dataclass(frozen=True)
class Opened:
    content: IO[bytes]  # decompressed
    start: bytes  # the first bytes of `content`, which are still to be read from it
    disk: IO[bytes] | None  # the file beneath, whose position tells the progress

    @property
    def is_plain(self) -> bool:
        return self.content is self.disk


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
            start = disk.read(_SNIFF)
            disk.seek(0)
        else:
            content, start = _peeked(content)
    for magic, decompress in _DECOMPRESSORS.items():
        if re.match(magic, start):
            content, start = _peeked(stack.enter_context(decompress(content)))
            break
    return Opened(content, start, disk)


def whole_content(source: Source, file: Opened) -> bytearray:
    content = bytearray()
    while more := file.content.read(1 << 26):
        require_memory(len(content) + 2 * len(more), f"Unpacking {source.name}", MORE_MEMORY)
        content += more
    return content
