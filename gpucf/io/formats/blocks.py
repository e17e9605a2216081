"""Cuts text into blocks of whole lines, as UTF-8, that threads can parse on their own."""

import codecs
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import IO

import numpy as np

from gpucf.errors import DataError
from gpucf.io.formats.tasks import Span
from gpucf.io.locations import Location
from gpucf.io.opening import Opened
from gpucf.io.records import LONGEST_LINE
from gpucf.io.sources import Source, failures_named

BLOCK = 1 << 21
_NEWLINE, _QUOTE = b'\n"'
_CLOSING_QUOTE = re.compile(rb'.*[\w\x80-\xff]"(?=[^"])', re.S)


@dataclass(frozen=True)
class Block:
    data: bytes  # ends with a line end
    lines_before: Callable[[], int]
    is_mine: bool = True

    def place(self, name: str, line: int) -> str:
        """Names line `line` of the block, counted from 0."""
        return f"{name}, line {self.lines_before() + line + 1}"

    def describer(self, name: str, line: int, problem: str) -> Callable[[], str]:
        place = Block(b"", self.lines_before).place  # lets go of the block's text
        return lambda: f"{place(name, line)}: {problem}"

    def require_text(self, name: str, encoding: str) -> None:
        if not self.data.isascii():
            self.text(name)
        if b"\0" in self.data:
            line = self.data.count(b"\n", 0, self.data.index(b"\0"))
            raise not_text(self.place(name, line), encoding)

    def text(self, name: str) -> str:
        try:
            return self.data.decode()
        except UnicodeDecodeError as error:
            line = self.data.count(b"\n", 0, error.start)
            raise not_text(self.place(name, line), "utf-8") from None


def not_text(place: str, encoding: str) -> DataError:
    return DataError(
        f"{place} is not {encoding.upper()} text. Name its encoding with --encoding, such as "
        "cp1252 for a CSV from Excel, or utf-16 for its Unicode text."
    )


def _count(path: Location, byte: int, stop: int) -> int:
    total = 0
    with failures_named(str(path)), path.open("rb") as file:
        while data := file.read(min(BLOCK, stop - file.tell())):
            total += int(np.count_nonzero(np.frombuffer(data, np.uint8) == byte))
    return total


def _ends_outside_quotes(data: bytes, quotes_before: int = 0) -> np.ndarray:
    codes = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(codes == _NEWLINE)
    quotes = np.searchsorted(np.flatnonzero(codes == _QUOTE), ends) + quotes_before
    return ends[quotes % 2 == 0] + 1


def _cut(data: bytes, has_quoting: bool) -> int:
    """The end of the last whole record. A line end between quotes belongs to its field."""
    end = data.rfind(b"\n") + 1
    if not has_quoting or b'"' not in data:
        return end
    if np.count_nonzero(np.frombuffer(data, np.uint8, end) == _QUOTE) % 2:
        ends = _ends_outside_quotes(data)
        last = int(ends[-1]) if len(ends) else 0
        if len(data) - last <= LONGEST_LINE:  # or else the quote is a stray one
            return last
    return end


def _record_start(path: Location, offset: int, has_quoting: bool) -> int:
    """The first record that starts after `offset`. Both neighbours of a cut find the same."""
    with failures_named(str(path)), path.open("rb") as file:
        file.seek(max(offset - LONGEST_LINE, 0))
        before, after = file.read(offset - file.tell()), file.read(LONGEST_LINE + 1)
    if has_quoting and b'"' in before and b'"' in after:
        # Counting from a quote that surely closes a field saves reading all that comes before it.
        closing = _CLOSING_QUOTE.match(before)
        quotes = before.count(b'"', closing.end()) if closing else _count(path, _QUOTE, offset)
        ends = _ends_outside_quotes(after, quotes)
        if len(ends):
            return offset + int(ends[0])
    return offset + (after.find(b"\n") + 1 or len(after))


class TextFile:
    """`first` is the file's first block, and `blocks` those that follow it."""

    def __init__(self, source: Source, file: Opened, encoding: str, span: Span) -> None:
        self._source, self._file, self._span = source, file, span
        self._encoding = "utf-8" if encoding == "utf-8-sig" else encoding
        if file.start.startswith(codecs.BOM_UTF8) and self._encoding != "utf-8":
            raise DataError(f"{source.name} is marked as UTF-8. Leave out --encoding {encoding}.")
        self._is_utf8 = self._encoding == "utf-8"
        if self._is_utf8 and b"\0" in file.start:
            raise not_text(source.name, encoding)
        self.has_quoting = True  # whether a record may run over several lines, between quotes
        self._stream = self._streamed()
        self.first = next(self._stream, Block(b"", int))

    def _reader(self, content: IO[bytes]) -> Callable[[], bytes]:
        decoder = codecs.getincrementaldecoder(self._encoding)()
        lines = io.IncrementalNewlineDecoder(decoder, translate=True)

        def read() -> bytes:
            with failures_named(self._source.name):
                data = content.read(BLOCK)
            # Arrow takes any line end, but blocks are cut at "\n".
            self._is_utf8 &= b"\n" in data or b"\r" not in data or len(data) < 3
            if self._is_utf8:
                return data
            try:
                return lines.decode(data, final=len(data) < BLOCK).encode()
            except UnicodeError:
                raise not_text(self._source.name, self._encoding) from None

        return read

    def _whole_lines(self, read: Callable[[], bytes]) -> Iterator[bytes]:
        rest, chunk = b"", read()
        while chunk:
            data, chunk = rest + chunk, read()
            if len(data) > LONGEST_LINE and data.find(b"\n", 0, LONGEST_LINE + 1) < 0:
                raise DataError(
                    f"{self._source.name} has a line of more than {LONGEST_LINE:,} bytes, the "
                    "limit. Write one rating on each line: in JSON, one object."
                )
            end = _cut(data, self.has_quoting) if chunk else len(data)
            rest = data[end:]
            if end:
                yield data[:end] if chunk or data.endswith(b"\n") else data + b"\n"

    def _streamed(self) -> Iterator[Block]:
        disk, path = self._file.disk, self._source.path
        offset = lines = position = 0
        for data in self._whole_lines(self._reader(self._file.content)):
            if self._is_direct() and path:
                yield Block(data, partial(_count, path, _NEWLINE, offset), self._span.holds(offset))
            else:
                yield Block(data, partial(int, lines), self._span.holds(position))
                lines += int(np.count_nonzero(np.frombuffer(data, np.uint8) == _NEWLINE))
                position = min(disk.tell(), self._source.size - 1) if disk else 0
            offset += len(data)

    def _is_direct(self) -> bool:
        """Whether offsets in the text are offsets on the disk."""
        return self._file.is_plain and self._is_utf8

    def blocks(self, may_seek: bool = True) -> Iterator[Block]:
        """Without seeking, the blocks of earlier readers come too, marked as not mine."""
        span, path = self._span, self._source.path
        if span.stop == 0:
            return
        if may_seek and self._is_direct() and path and span != Span():
            yield from self._between(path, span)
            return
        was_mine = self.first.is_mine
        for block in self._stream:
            if was_mine and not block.is_mine:
                return
            was_mine = block.is_mine
            yield block

    def _between(self, path: Location, span: Span) -> Iterator[Block]:
        head = len(self.first.data)
        offset, stop = (
            head if edge < head else _record_start(path, edge, self.has_quoting)
            for edge in (span.start, self._source.size if span.stop is None else span.stop)
        )
        file = self._file.content
        file.seek(offset)

        def read() -> bytes:
            with failures_named(self._source.name):
                return file.read(max(min(BLOCK, stop - file.tell()), 0))

        for data in self._whole_lines(read):
            yield Block(data, partial(_count, path, _NEWLINE, offset))
            offset += len(data)
