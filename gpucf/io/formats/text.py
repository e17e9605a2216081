"""Turns a text file of any layout into tasks."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from gpucf.data.arrays import Text
from gpucf.data.id_table import integers_if_plain
from gpucf.data.roles.by_name import Roles
from gpucf.data.roles.cells import SAMPLE, shown
from gpucf.data.triples import Batch
from gpucf.errors import DataError
from gpucf.io.formats.blocks import Block, TextFile
from gpucf.io.formats.delimited import DelimitedParser
from gpucf.io.formats.grouped import Ungrouper, grouped_layout
from gpucf.io.formats.json_lines import JsonLayout, JsonParser, first_object, json_layout
from gpucf.io.formats.tasks import Request, Span, Tally, Task
from gpucf.io.layout.guess import find_layout
from gpucf.io.layout.layouts import Layout, ListLayout, TextLayout, WideLayout
from gpucf.io.opening import Opened
from gpucf.io.records import split_lines
from gpucf.io.sources import Source

_BANNER = re.compile(
    r"\ufeff?%%MatrixMarket\s+matrix\s+coordinate\s+(real|double|integer|pattern)\s+"
    r"(general|symmetric)\s*",
    re.I,
)


def text_tasks(source: Source, file: Opened, span: Span, request: Request) -> Iterator[Task]:
    name, options = source.name, request.options
    text = TextFile(source, file, options.encoding, span)
    first, ungrouper, mirrored = text.first, None, False
    layout: Layout | None
    if layout := grouped_layout(name, first.data, request):
        ungrouper = Ungrouper(name, layout.separator, not options.skip_bad_lines)
    else:
        lines = _first_lines(name, first)
        if lines and lines[0].lstrip("\ufeff").lower().startswith("%%matrixmarket"):
            layout, entries, mirrored = _matrix_market(name, lines, request)
            if not options.skip_bad_lines:
                request.promised[name] = entries
        elif (start := first_object(lines)) is not None:
            layout, text.has_quoting = json_layout(name, lines, start, request), False
        else:
            layout = find_layout(name, lines, options, request.pairs_only, request.header)
        if layout is None:
            _require_no_more(name, text)
            return
        if request.is_first:
            request.header = layout.names
        # Blank lines take the place of those above the data, so that lines keep their numbers.
        above = len("".join(lines[: layout.first_line]).encode())
        rest = first.data[above:].removeprefix(b"\xef\xbb\xbf")
        first = replace(first, data=b"\n" * layout.first_line + rest)
    parser, form, hints = _parser(name, layout, request), layout.describe(), layout.hints
    if source.sheet:
        form = f"sheet {shown(source.sheet)}" + form.removeprefix("separated by commas")

    def run(block: Block, titles: int, tally: Tally) -> Iterator[Batch]:
        block.require_text(name, options.encoding)
        batch = parser.parse(block, tally)
        tally.form, tally.hints, tally.rows = form, hints, len(batch.users)
        tally.not_data += titles
        yield _with_mirror_image(name, batch) if mirrored else batch

    is_numbered = isinstance(layout, WideLayout) and layout.id_column is None
    if is_numbered and not request.is_first:
        raise DataError(
            f"{name} has no ids, so its users would be mixed up with those of the first file. "
            "Join the files into one."
        )
    blocks: Iterator[Block] = chain([first], text.blocks(not (ungrouper or is_numbered)))
    for at, block in enumerate(_counted(blocks) if is_numbered else blocks):
        block = ungrouper.expand(block) if ungrouper else block
        if block.is_mine and not block.data.isspace():
            yield Task(name, partial(run, block, 0 if at else layout.titles))
    if ungrouper and span.stop is None:
        ungrouper.check_group()


def _require_no_more(name: str, text: TextFile) -> None:
    """The layout is found in the first block. A file with no row there may not be empty."""
    if any(not block.data.isspace() for block in text.blocks(may_seek=False)):
        raise DataError(
            f"{name} has no row of data in its first {len(text.first.data):,} bytes, but goes on "
            "after them. Delete the blank lines or comments at its start."
        )


def _parser(name: str, layout: Layout, request: Request) -> Any:
    if isinstance(layout, JsonLayout):
        return JsonParser(name, layout, request)
    if isinstance(layout, TextLayout):
        return DelimitedParser(name, layout, request)
    from gpucf.io.formats.many_per_line import ListParser, WideParser  # they load Arrow's kernels

    if isinstance(layout, WideLayout):
        return WideParser(name, layout, request)
    assert isinstance(layout, ListLayout)
    return ListParser(name, layout, request)


def _counted(blocks: Iterator[Block]) -> Iterator[Block]:
    """Blocks that know their lines' numbers, without going back to count."""
    lines = 0
    for block in blocks:
        yield replace(block, lines_before=partial(int, lines))
        lines += block.data.count(b"\n")


def _first_lines(name: str, first: Block) -> list[str]:
    """Enough to find the layout in. Splitting the whole block would slow a folder of shards."""
    head = replace(first, data=first.data[: first.data.find(b"\n", 1 << 16) + 1 or None])
    lines = split_lines(head.text(name))
    is_enough = sum(line[0] not in "#%/\r\n" for line in lines[-SAMPLE:]) == SAMPLE
    return lines if is_enough else split_lines(first.text(name))


def _matrix_market(name: str, lines: list[str], request: Request) -> tuple[TextLayout, int, bool]:
    """The layout, the number of entries, and whether only one triangle is stored."""
    banner = _BANNER.fullmatch(lines[0])
    if not banner:
        raise DataError(
            f"{name} is a dense (wide), complex or skew Matrix Market file. gpucf reads the "
            "coordinate form, with real, integer or pattern entries."
        )
    filled = (at for at, line in enumerate(lines) if at and line.strip()[:1] not in ("", "%"))
    at = next(filled, 0)
    sizes = re.fullmatch(r"\s*\d+\s+\d+\s+(\d{1,18})\s*", lines[at])
    if not sizes:
        raise DataError(f"{name} lacks the line of rows, columns and entries. Copy it again.")
    rated = banner[1].lower() != "pattern"
    roles = Roles(0, 1, 2 if rated and not request.pairs_only else None)
    label = "Matrix Market; ids are the row and column numbers as written, from 1"
    layout = TextLayout(
        separator=" ",
        width=3 if rated else 2,
        roles=roles,
        first_line=at + 1,
        integers=frozenset({0, 1}),
        label=label,
    )
    return layout, int(sizes[1]), banner[2].lower() == "symmetric"


def _with_mirror_image(name: str, batch: Batch) -> Batch:
    users, items = integers_if_plain(batch.users), integers_if_plain(batch.items)
    if isinstance(users, Text) or isinstance(items, Text):
        raise DataError(f"{name} has a row or column number that is no plain integer. Fix it.")
    off = users != items
    values = None if batch.values is None else np.concatenate([batch.values, batch.values[off]])
    return Batch(np.concatenate([users, items[off]]), np.concatenate([items, users[off]]), values)
