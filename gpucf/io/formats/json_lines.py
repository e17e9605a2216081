"""Reads JSON Lines: an object on each line, whose keys are the columns."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pyarrow as pa

from gpucf.data.arrays import one_chunk
from gpucf.data.roles.by_name import as_events, table_roles
from gpucf.data.roles.cells import SAMPLE, Cells, Rows, column_of, shown
from gpucf.data.roles.names import best_named
from gpucf.errors import DataError
from gpucf.io.formats.parser import BlockParser, Line, NotClean
from gpucf.io.formats.tasks import Request, Tally
from gpucf.io.layout.layouts import TextLayout
from gpucf.io.layout.sample import are_codes, are_integers

_OBJECT = re.compile(r'\ufeff?\s*\{\s*".*\}\s*', re.S)
_MOST_TITLES = 5  # lines


@dataclass(frozen=True, kw_only=True)
class JsonLayout(TextLayout):
    numbers: frozenset[int]  # the keys whose values are not in quotes


def first_object(lines: list[str]) -> int | None:
    """The line on which the objects start, if these are JSON Lines."""
    filled = (at for at, line in enumerate(lines) if line.strip())
    for at in islice(filled, _MOST_TITLES + 1):
        if _OBJECT.fullmatch(lines[at]):
            return at
        if re.search(r'[\[{"]', lines[at]):  # a document, or a cell of a table
            return None
    return None


def _objects(lines: list[str]) -> Iterator[tuple[int, dict[str, Any] | str]]:
    """Each line's number, and its object or what is wrong with it."""
    for at, line in enumerate(lines):
        if line := line.removeprefix("\ufeff").strip():
            try:
                found = json.loads(line)
            except json.JSONDecodeError as error:
                yield at, f"it is not JSON, from character {error.colno:,} on"
            except (ValueError, RecursionError):
                yield at, "it has a number that is too long, or is nested too deeply"
            else:
                yield at, found if isinstance(found, dict) else "it is not a JSON object"


def _cell(value: Any) -> str:
    if isinstance(value, str):
        # Half of a surrogate pair, as in a text that was cut short, has no UTF-8.
        return value.encode(errors="backslashreplace").decode().strip()
    return "" if value is None else json.dumps(value)


def _table(objects: list[dict[str, Any]]) -> tuple[list[str], Rows]:
    names = list(dict.fromkeys(key for one in objects for key in one))
    return names, [[_cell(one.get(name)) for name in names] for one in objects]


def json_rows(name: str, lines: list[str], first: int) -> Rows:
    """The keys, and then the values of each object as text."""
    objects = []
    for at, found in _objects(lines[first:]):
        if isinstance(found, str):
            raise DataError(f"{name}, line {first + at + 1:,}: {found}. Fix the line.")
        objects.append({key: value for key, value in found.items() if not isinstance(value, dict)})
    names, rows = _table(objects)
    return [names, *rows]


def json_layout(name: str, lines: list[str], first: int, request: Request) -> JsonLayout:
    found = list(islice(_objects(lines[first:]), SAMPLE))
    objects = [one for _, one in found if isinstance(one, dict)]
    if not objects:
        raise DataError(f"{name}, line {first + 1}: {found[0][1]}. Write an object on each line.")
    names, rows = _table(objects)
    options, is_weighed = request.options, bool(request.options.events)
    request.require_long_layout(name)
    cells = Cells.of_rows(rows)
    roles = table_roles(name, names, cells, options.columns, request.pairs_only, is_weighed)
    roles = as_events(roles) if is_weighed else roles
    for key in (names[at] for at in roles.positions()):
        if all(isinstance(one.get(key), list | dict) for one in objects):
            raise DataError(
                f"{name}: each {shown(key)} is a list or an object. Write a line for each rating, "
                "with a plain number or string there, as pandas' json_normalize and explode do."
            )
    ids = {at: column_of(rows, at) for at in (roles.user, roles.item)}
    return JsonLayout(
        separator="",
        width=len(names),
        roles=roles,
        first_line=first,
        titles=sum(bool(line.strip()) for line in lines[:first]),
        names=tuple(names),
        decimal=options.decimal,
        integers=frozenset(at for at, column in ids.items() if are_integers(column)),
        codes=frozenset(at for at, column in ids.items() if are_codes(column)),
        numbers=frozenset(
            at
            for at in roles.to_read()
            if any(isinstance(one.get(names[at]), int | float) for one in objects)
        ),
        label=f"JSON Lines; {roles.describe(names)}",
    )


class JsonParser(BlockParser):
    def __init__(self, name: str, layout: JsonLayout, request: Request) -> None:
        super().__init__(name, layout, request)
        roles, names = layout.roles, layout.names or ()
        self._keys = {at: names[at] for at in roles.to_read()}
        self._needed = [at for at in (roles.user, roles.item, roles.value) if at is not None]
        number = dict.fromkeys(self._keys, pa.float64()) | dict.fromkeys(self._ids, pa.int64())
        if roles.value is not None:
            number[roles.value] = pa.int64() if self._has_events else pa.float32()
        self._schema = pa.schema(
            (key, number[at] if at in layout.numbers else pa.string())
            for at, key in self._keys.items()
        )
        # The first lines had no rating, but a later one must not lose its own.
        self._watches = roles.value is None and not (request.pairs_only or request.options.columns)

    def _columns(self, data: bytes) -> tuple[dict[int, Any], bool]:
        from pyarrow import json as arrow_json

        table = arrow_json.read_json(
            pa.BufferReader(data),
            arrow_json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            arrow_json.ParseOptions(
                explicit_schema=self._schema,
                unexpected_field_behavior="infer" if self._watches else "ignore",
            ),
        )
        columns = {at: one_chunk(table[key]) for at, key in self._keys.items()}
        if any(columns[at].null_count for at in self._needed) or self._late(table.column_names):
            raise NotClean
        return columns, False

    def _late(self, keys: list[str]) -> list[str]:
        """Keys of ratings in a file of clicks."""
        new = (
            [key for key in keys if key not in (self._layout.names or ())] if self._watches else []
        )
        return [new[at] for at in best_named("rating", new)] if new else []

    def _lines(self, lines: list[str], tally: Tally) -> Iterator[Line]:
        for line, found in _objects(lines):
            yield line, found if isinstance(found, str) else self._cells(found)

    def _cells(self, found: dict[str, Any]) -> list[str] | str:
        for key in (self._keys[at] for at in self._needed):
            if found.get(key) is None:
                return f"it has no {shown(key)}"
            if isinstance(found[key], list | dict):
                return f"its {shown(key)} is not a number or a string"
        if late := self._late(list(found)):  # to skip it would leave only the lines with no rating
            raise DataError(
                f"{self._name} has a {shown(late[0])} on some lines, but on none of its first. "
                "Remove the lines that lack one, or read all as clicks with --columns USER,ITEM."
            )
        cells = [""] * self._layout.width
        for at, key in self._keys.items():
            cells[at] = _cell(found.get(key))
        return cells
