"""Files in which a heading gives one id to all the lines below it.

The Netflix Prize has "item:" above "user,rating,date". Yahoo! Music has "user|count" above
item, score, day and time, with tabs. Writing the id before each line makes either one delimited.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from gpucf.data.roles.by_name import Roles
from gpucf.errors import DataError
from gpucf.io.formats.blocks import Block
from gpucf.io.formats.tasks import Request
from gpucf.io.layout.layouts import TextLayout

_NETFLIX = re.compile(rb"(?:\d+: *\r?\n\s*)+(\d+(?:,[^\r\n]*)?) *\r?\n")
_YAHOO = re.compile(rb"(?:\d+\|0\s+)*\d+\|\d+\s+(\d+(?:\t[^\r\n|]*)?)\r?\n")
_HEADINGS = {
    ",": (b":", re.compile(rb"(?:\xef\xbb\xbf)?(\d+):() *\r?")),
    "\t": (b"|", re.compile(rb"(?:\xef\xbb\xbf)?(\d+)\|(\d+) *\r?")),
}


def grouped_layout(name: str, data: bytes, request: Request) -> TextLayout | None:
    start = data[:4096].removeprefix(b"\xef\xbb\xbf").lstrip()
    if match := _NETFLIX.match(start):
        separator, user, item, label = ",", 1, 0, "Netflix Prize"
        cells = match[1].split(b",")
        rated = len(cells) > 2 or (len(cells) == 2 and b"-" not in cells[1])
    elif match := _YAHOO.match(start):
        separator, user, item, label = "\t", 0, 1, "Yahoo! Music"
        cells = match[1].split(b"\t")
        rated = len(cells) in (2, 4)
    else:
        return None
    if request.pairs_only:
        roles = Roles(user, item)
    elif rated:
        roles = Roles(user, item, 2, 3 if len(cells) > 2 else None)
    else:
        raise DataError(f"{name} is a {label} list of pairs, with no ratings. Give it to predict.")
    numbers = frozenset({0, 1})
    return TextLayout(
        separator=separator,
        width=len(cells) + 1,
        roles=roles,
        integers=numbers,
        label=f"{label} layout",
    )


@dataclass
class Ungrouper:
    """Takes a file's blocks in order. A heading becomes a blank line, to keep line numbers."""

    name: str
    separator: str
    check_counts: bool
    _prefix: bytes = b""
    _heading: bytes = b""
    _missing: int = 0  # lines that the last heading promised, less those seen

    def expand(self, block: Block) -> Block:
        pieces = []
        for heading, lines in self._sections(block.data):
            if heading:
                self.check_group()
                self._prefix, self._heading = heading[1] + self.separator.encode(), heading[0]
                self._missing = int(heading[2][:18] or 0)
                pieces.append(b"\n")
            if self.separator == "\t" and self.check_counts:
                self._missing -= sum(map(bool, map(bytes.strip, lines.splitlines())))
            if lines and block.is_mine:
                prefix = self._prefix
                text = prefix + lines[:-1].replace(b"\n", b"\n" + prefix) + b"\n"
                if lines[0] in b"\r\n" or b"\n\n" in lines or b"\n\r" in lines:
                    text = re.sub(rb"(?m)^" + prefix + rb"\r?$", b"", text)
                pieces.append(text)
        return replace(block, data=b"".join(pieces))

    def _sections(self, data: bytes) -> Iterator[tuple[re.Match[bytes] | None, bytes]]:
        mark, pattern = _HEADINGS[self.separator]
        heading, start, at = None, 0, data.find(mark)
        while at >= 0:
            first, last = data.rfind(b"\n", 0, at) + 1, data.index(b"\n", at)
            if found := pattern.fullmatch(data, first, last):
                yield heading, data[start:first]
                heading, start = found, last + 1
            elif data[first:last].count(self.separator.encode()) == 0:
                raise DataError(
                    f"{self.name}: the heading {data[first:last][:40].decode(errors='replace')!r} "
                    "is malformed, so the lines below it belong to no one. Fix it."
                )
            at = data.find(mark, last)
        yield heading, data[start:]

    def check_group(self) -> None:
        if self._missing and self.check_counts:
            raise DataError(
                f'{self.name}: the group "{self._heading.decode().strip()}" has '
                f"{abs(self._missing):,} lines too {'few' if self._missing > 0 else 'many'}. "
                "Copy the file again, or pass --skip-bad-lines to read it as it is."
            )
