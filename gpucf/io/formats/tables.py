"""Turns Parquet, Arrow and NumPy files into tasks."""

import zipfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from tokenize import TokenError
from typing import Any

import numpy as np
import pyarrow as pa

from gpucf.data.arrays import Text, flags_from_arrow, from_arrow, to_arrow
from gpucf.data.columns import (
    as_ids,
    as_times,
    as_values,
    id_text,
    is_text,
    number_or_nan,
    times_if_dated,
)
from gpucf.data.events import weigh
from gpucf.data.ids import LONGEST_ID, PIECE
from gpucf.data.roles.by_name import as_events, table_roles
from gpucf.data.roles.cells import A_DATE, SAMPLE, Cells, Rows
from gpucf.data.triples import Batch
from gpucf.errors import DataError
from gpucf.io.formats.tasks import Request, Span, Tally, Task
from gpucf.io.locations import Location
from gpucf.io.opening import MORE_MEMORY, Opened, whole_content
from gpucf.io.sources import Source, failures_named
from gpucf.io.stores.objects import ObjectPath
from gpucf.resources import require_memory

_UNREADABLE = ["?"]  # the cells of a column that is not empty, but has no text


class _Table:
    def __init__(
        self,
        name: str,
        kind: str,
        names: Sequence[str],
        head: Callable[[str], Any],
        request: Request,
    ) -> None:
        """`head` gives the start of the column of a name, and is called only where needed."""

        def cells(at: int) -> list[Any]:
            is_single = list(names).count(names[at]) == 1
            return _first_cells(head(names[at])[:SAMPLE]) if is_single else _UNREADABLE

        request.require_long_layout(name)
        self.name, self._request = name, request
        columns, is_weighed = request.options.columns, bool(request.options.events)
        roles = table_roles(name, names, Cells(cells), columns, request.pairs_only, is_weighed)
        self.roles = as_events(roles) if is_weighed else roles
        self.names = [names[at] for at in self.roles.to_read()]
        self._form = f"{kind}; {self.roles.describe(names)}"
        if any(list(names).count(chosen) > 1 for chosen in self.names):
            raise DataError(f"{name} has two columns of one name. Rename or drop one.")

    def batches(self, parts: Any, first_row: int, tally: Tally) -> Iterator[Batch]:
        """Each of `parts` maps the chosen names to columns."""
        tally.form, tally.hints, tally.first_row = self._form, self.roles.hints, first_row
        with failures_named(self.name):
            for part in parts:
                columns = [part[name] for name in self.names]
                size = len(columns[0])
                if self._request.options.skip_bad_lines:
                    columns = self._without_bad_rows(columns, tally)
                yield self._batch(columns, tally)
                tally.first_row += size

    def _batch(self, columns: list[Any], tally: Tally) -> Batch:
        roles, values = self.roles, None
        users, items = as_ids(columns[0], "user id"), as_ids(columns[1], "item id")
        if roles.hints.has_events:
            values = weigh(columns[2], self._request.options.events, tally.events)
        elif roles.value is not None:
            values = as_values(columns[2])
        times = columns[2 if roles.value is None else 3 :]
        parse = as_times if roles.late_time is None else times_if_dated
        return Batch(users, items, values, parse(*times) if times else None)

    def _without_bad_rows(self, columns: list[Any], tally: Tally) -> list[Any]:
        bad = _is_missing(columns[0]) | _is_missing(columns[1])
        if self.roles.value is not None:
            bad |= _is_missing(columns[2], is_rating=not self.roles.hints.has_events)
        if not bad.any():
            return columns
        place = f"{self.name}, row {tally.first_row + int(bad.argmax()) + 1}"
        tally.bad += int(bad.sum())
        tally.first_bad = tally.first_bad or (lambda: f"{place}: a value is missing or not finite")
        return [c[~bad] if isinstance(c, np.ndarray) else c.filter(to_arrow(~bad)) for c in columns]


def _first_cells(column: Any) -> list[Any]:
    if not isinstance(column, pa.Array):
        return list(column)
    if pa.types.is_timestamp(column.type):
        return [A_DATE]
    try:
        return list(column.cast(pa.string()).to_pylist())
    except pa.ArrowException:  # lists, or bytes that are no text
        return _UNREADABLE


def _is_missing(column: Any, is_rating: bool = False) -> np.ndarray:
    if isinstance(column, np.ndarray):
        return ~np.isfinite(column) if column.dtype.kind == "f" else np.zeros(len(column), bool)
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    missing = flags_from_arrow(column.is_null())
    if pa.types.is_floating(column.type):
        return missing | ~np.isfinite(from_arrow(column.cast(pa.float64()), np.float64))
    if is_text(column.type) and is_rating:
        return ~np.isfinite([number_or_nan(text) for text in column.to_pylist()])
    if is_text(column.type):
        lengths = np.diff(Text.of_arrow(column).offsets)
        return missing | (lengths == 0) | (lengths > LONGEST_ID)
    return missing


def _native(path: Location | None) -> Any:
    """Arrow is never given a local path, which it could take for a URL."""
    return path.open_for_arrow() if isinstance(path, ObjectPath) else pa.OSFile(str(path))


def _opener(source: Source, file: Opened) -> Any:
    """These formats need to seek."""
    if file.is_plain:
        return partial(_native, source.path)
    return partial(pa.BufferReader, pa.py_buffer(whole_content(source, file)))


def _owned(span: Span, source: Source, first_row: int, rows: int) -> bool:
    return span.holds(first_row * source.size // max(rows, 1))


def table_rows(source: Source, file: Opened) -> Rows:
    """The names and then the cells of a small Parquet or Arrow file, as text."""
    from pyarrow.parquet import ParquetFile

    with _opener(source, file)() as content:
        is_parquet = file.start.startswith(b"PAR1")
        table = ParquetFile(content).read() if is_parquet else pa.ipc.open_file(content).read_all()
    flat = [field.name for field in table.schema if not pa.types.is_nested(field.type)]
    flat = [name for name in flat if not name.startswith("__index_level_")] or flat  # from pandas
    columns = [table[name].to_pylist() for name in flat]
    cells = ([id_text(v) if v is not None and v == v else "" for v in c] for c in columns)
    return [flat, *map(list, zip(*cells, strict=True))]


def parquet_outline(source: Source) -> tuple[list[str], int]:
    """The names of a plain file's columns, and its number of rows."""
    from pyarrow.parquet import ParquetFile

    with _native(source.path) as content:
        whole = ParquetFile(content)
        return list(whole.schema_arrow.names), whole.metadata.num_rows


def parquet_tasks(source: Source, file: Opened, span: Span, request: Request) -> Iterator[Task]:
    from pyarrow.parquet import ParquetFile

    reopen = _opener(source, file)
    with reopen() as content:
        whole = ParquetFile(content, buffer_size=1 << 16, pre_buffer=False)
        metadata, names = whole.metadata, whole.schema_arrow.names

        def head(name: str) -> Any:
            parts = whole.iter_batches(SAMPLE, columns=[name], use_threads=False)
            return next((part[name] for part in parts), [])

        table = _Table(source.name, "Parquet", names, head, request)

    def run(group: int, first_row: int, tally: Tally) -> Iterator[Batch]:
        with failures_named(source.name), reopen() as content:
            reader = ParquetFile(content, metadata=metadata, page_checksum_verification=True)
            parts = reader.iter_batches(PIECE, [group], table.names, use_threads=False)
            yield from table.batches(parts, first_row, tally)

    first_row = 0
    for group in range(metadata.num_row_groups):
        rows = metadata.row_group(group).num_rows
        if rows and _owned(span, source, first_row, metadata.num_rows):
            yield Task(source.name, partial(run, group, first_row))
        first_row += rows


def arrow_tasks(source: Source, file: Opened, span: Span, request: Request) -> Iterator[Task]:
    with _opener(source, file)() as content:
        reader = pa.ipc.open_file(content)

        def head(name: str) -> Any:
            parts = map(reader.get_batch, range(reader.num_record_batches))
            column = next((part[name] for part in parts if len(part)), pa.nulls(0))
            column.validate(full=True)
            return column

        table = _Table(source.name, "Arrow", reader.schema.names, head, request)
        first_row = 0
        for at in range(reader.num_record_batches):
            part = reader.get_batch(at)
            part.validate(full=True)
            if _owned(span, source, at, reader.num_record_batches):
                slices = [part.slice(start, PIECE) for start in range(0, len(part), PIECE)]
                yield Task(source.name, partial(table.batches, slices, first_row))
            first_row += len(part)


def npz_tasks(source: Source, file: Opened, span: Span, request: Request) -> Iterator[Task]:
    """A matrix from `scipy.sparse.save_npz`, or named columns from `numpy.savez`."""
    name = source.name
    with _opener(source, file)() as content, zipfile.ZipFile(content) as archive:
        if not all(member.endswith(".npy") for member in archive.namelist()):
            raise DataError(
                f"{name} is an archive within a stream, an archive or a store's folder. Give its "
                "own path."
            )
        size = sum(member.file_size for member in archive.infolist())
        require_memory(2 * size, f"Reading {name}", MORE_MEMORY)
        try:
            arrays = {
                member.removesuffix(".npy"): np.lib.format.read_array(
                    archive.open(member), allow_pickle=False
                )
                for member in archive.namelist()
            }
            is_sparse = "format" in arrays and "data" in arrays
            arrays = _entries(arrays) if is_sparse else arrays
        except (ValueError, LookupError, TypeError, RuntimeError, SyntaxError, TokenError):
            raise DataError(
                f"{name} is damaged, holds pickles, or is a sparse matrix other than CSR, CSC or "
                "COO. Save it again as one of those."
            ) from None
    shapes = {array.shape for array in arrays.values()}
    if len(shapes) != 1 or len(shape := shapes.pop()) != 1:
        raise DataError(
            f"{name} holds neither a SciPy sparse matrix nor columns of equal length. "
            "Is it a model, or a dense (wide) matrix?"
        )
    kind = "sparse matrix" if is_sparse else "NumPy arrays"
    table = _Table(name, kind, list(arrays), arrays.__getitem__, request)
    for start in range(0, shape[0], PIECE):
        if _owned(span, source, start, shape[0]):
            part = {key: array[start : start + PIECE] for key, array in arrays.items()}
            yield Task(name, partial(table.batches, [part], start))


def _entries(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    form = arrays["format"].astype(str).item()
    if form == "coo":
        rows, columns = arrays["coords"] if "coords" in arrays else (arrays["row"], arrays["col"])
    elif form in ("csr", "csc") and arrays["indptr"][-1] == len(arrays["indices"]):
        counts = np.diff(arrays["indptr"])
        major = np.repeat(np.arange(len(counts), dtype=arrays["indices"].dtype), counts)
        rows, columns = (major, arrays["indices"])[:: 1 if form == "csr" else -1]
    else:
        raise ValueError(form)
    return {"row": rows, "column": columns, "value": arrays["data"]}
