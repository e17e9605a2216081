"""Turns a text file of any layout into tasks."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from gpucf.data.arrays import Text
from gpucf.data.id_table import integers_if_plain
from gpucf.data.roles.by_name import Roles
from gpucf.data.roles.cells import SAMPLE
from gpucf.data.triples import Batch
from gpucf.errors import DataError
from gpucf.io.formats.blocks import Block, TextFile
from gpucf.io.formats.delimited import BlockParser
from gpucf.io.formats.grouped import Ungrouper, grouped_layout
from gpucf.io.formats.tasks import Request, Span, Tally, Task
from gpucf.io.layout.guess import TextLayout, find_layout
from gpucf.io.records import split_lines
from gpucf.io.sources import Opened, Source

_BANNER = re.compile(
    r"\ufeff?%%MatrixMarket\s+matrix\s+coordinate\s+(real|double|integer|pattern)\s+"
    r"(general|symmetric)\s*",
    re.I,
)


def text_tasks(source: Source, file: Opened, span: Span, request: Request) -> Iterator[Task]:
    name = source.name
    text = TextFile(source, file, request.options.encoding, span)
    first, ungrouper, mirrored = text.first, None, False
    if layout := grouped_layout(name, first.data, request):
        ungrouper = Ungrouper(name, layout.separator, not request.options.skip_bad_lines)
    else:
        lines = _first_lines(name, first)
        if lines and lines[0].lstrip("\ufeff").lower().startswith("%%matrixmarket"):
            layout, entries, mirrored = _matrix_market(name, lines, request)
            if not request.options.skip_bad_lines:
                request.promised[name] = entries
        else:
            layout = find_layout(name, lines, request.options, request.pairs_only, request.header)
        if layout is None:
            return
        if request.is_first:
            request.header = layout.names
        # Blank lines take the place of those above the data, so that lines keep their numbers.
        above = len("".join(lines[: layout.first_line]).encode())
        rest = first.data[above:].removeprefix(b"\xef\xbb\xbf")
        first = replace(first, data=b"\n" * layout.first_line + rest)
    parser, form = BlockParser(name, layout, request), layout.describe()

    def run(block: Block, titles: int, tally: Tally) -> Iterator[Batch]:
        batch = parser.parse(block, tally)
        tally.form, tally.hints, tally.rows = form, layout.roles.hints, len(batch.users)
        tally.not_data += titles
        yield _with_mirror_image(name, batch) if mirrored else batch

    for at, block in enumerate(chain([first], text.blocks(may_seek=ungrouper is None))):
        block = ungrouper.expand(block) if ungrouper else block
        if block.is_mine:
            yield Task(name, partial(run, block, 0 if at else layout.titles))
    if ungrouper and span.stop is None:
        ungrouper.check_group()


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
    layout = TextLayout(" ", 2 + rated, roles, at + 1, integers=frozenset({0, 1}), label=label)
    return layout, int(sizes[1]), banner[2].lower() == "symmetric"


def _with_mirror_image(name: str, batch: Batch) -> Batch:
    users, items = integers_if_plain(batch.users), integers_if_plain(batch.items)
    if isinstance(users, Text) or isinstance(items, Text):
        raise DataError(f"{name} has a row or column number that is no plain integer. Fix it.")
    off = users != items
    values = None if batch.values is None else np.concatenate([batch.values, batch.values[off]])
    return Batch(np.concatenate([users, items[off]]), np.concatenate([items, users[off]]), values)
