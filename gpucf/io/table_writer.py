"""Writes a table, piece by piece, as CSV or Parquet."""

import importlib
import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpucf.data.arrays import Text, one_chunk, to_arrow
from gpucf.data.columns import is_text
from gpucf.data.matrix import runs_within
from gpucf.data.ratings import thread_count
from gpucf.errors import DataError, OptionError, OutputError
from gpucf.io.locations import PathLike
from gpucf.io.outputs import replacing
from gpucf.options.declare import one_of
from gpucf.threads import run_slices

log = logging.getLogger("gpucf")

FORMULA = r"^(\s*[=+@-]|[\t\r])"
# A formula calls out through brackets, quotes, | or !. Programs need ids that have none of those
# as they are: numbers such as -7 and +1 555-0100, and codes such as @ann and +8Q/bc==.
PLAIN_NUMBER = r"^[+@-][\pN_. -]*$"
PLAIN_CODE = r"^[+@-][\pL\pN_.+/=@:~#$%*^ -]*$"
NEEDS_QUOTES = '",\r\n'
COMPRESSORS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}
BATCH_TEXT = 1 << 24  # bytes of text in a batch, since a row may be of any length
LIBRARY = one_of("pandas", "polars", "pyarrow")


def write_table(
    pieces: Iterable[Any],
    output: PathLike | None = None,
    *,
    verbatim: bool = False,
    threads: int | None = None,
) -> None:
    """Write Arrow batches, or dicts of columns, in the form that `output` names; None is stdout.

    There must be a piece, even if it has no rows. Unless `verbatim`, text that a spreadsheet would
    run as a formula gets a ' in CSV.
    """
    tables = map(_as_table, [pieces] if isinstance(pieces, dict) else pieces)
    with _opened(output) as file:
        if output is not None and Path(output).suffix.lower() in (".parquet", ".pq"):
            write_parquet(tables, file)
        elif marked := _write_csv(tables, file, verbatim, thread_count(threads)):
            log.warning(
                "Put a ' before %s cells that a spreadsheet would run as formulas. For a program "
                "that needs them exactly, pass --verbatim or write Parquet.",
                f"{marked:,}",
            )


def to_frame(batches: Iterable[Any], library: str = "pandas") -> Any:
    """All the Arrow batches of a stream of lists, as one pandas or Polars frame or Arrow table."""
    library = LIBRARY.check("library", library)
    try:
        module = importlib.import_module(library)
    except ImportError:
        raise OptionError(
            f'{library} is not installed. Run pip install {library}, or pass library="pyarrow".'
        ) from None
    if not (batches := list(batches)) or not isinstance(batches[0], pa.RecordBatch):
        raise DataError("to_frame takes a stream that is unread, as stream_recommendations gives.")
    table = pa.Table.from_batches(batches)
    if library == "pandas":
        return table.to_pandas(integer_object_nulls=True)  # as floats, long ids would lose digits
    return module.from_arrow(table) if library == "polars" else table


def text_lengths(column: Any) -> np.ndarray:
    """The bytes of text in each cell of an Arrow array."""
    if is_text(column.type):
        return np.diff(Text.of_arrow(column).offsets)
    return np.zeros(len(column), np.int8)


def text_runs(lengths: np.ndarray) -> list[slice]:
    """Batches of rows that have so many bytes of text. There is always one."""
    is_short = lengths.sum() < BATCH_TEXT
    return [slice(0, len(lengths))] if is_short else runs_within(lengths, BATCH_TEXT)


@contextmanager
def _opened(output: PathLike | None) -> Iterator[IO[bytes]]:
    if output is None:
        sys.stdout.flush()
        yield sys.stdout.buffer
    else:
        with replacing(output) as file:
            if module := COMPRESSORS.get(Path(output).suffix.lower()):
                with _compressing(module, file) as packed:
                    yield packed
            else:
                yield file


def _compressing(module: str, file: IO[bytes]) -> Any:
    library = importlib.import_module(module)
    if module == "gzip":  # which would record a name, and defaults to its slowest level
        return library.GzipFile("", "wb", 4, file, mtime=0)
    return library.open(file, "wb")


def _as_table(piece: Any) -> Any:
    if isinstance(piece, pa.RecordBatch):
        return piece
    columns = [_as_arrow(column) for column in piece.values()]
    return pa.RecordBatch.from_arrays(columns, list(piece))


def _as_arrow(column: Any) -> Any:
    if not isinstance(column, np.ndarray):
        return one_chunk(column)
    return (
        Text.of_strings(column.tolist()).to_arrow() if column.dtype == object else to_arrow(column)
    )


def write_parquet(tables: Iterator[Any], file: IO[bytes]) -> None:
    from pyarrow import parquet

    if (first := next(tables, None)) is None:
        raise OutputError("There is no piece to write. Give at least one, even if it has no rows.")
    with parquet.ParquetWriter(file, first.schema) as writer:
        writer.write_batch(first)
        for table in tables:
            writer.write_batch(table)


def _write_csv(tables: Iterator[Any], file: IO[bytes], verbatim: bool, threads: int) -> int:
    """Returns how many cells were marked as text."""
    # Arrow's own writer quotes every string or none, which makes ids awkward to cut and grep.
    comma, newline, nothing = Text.of_strings([",", "\n", ""]).to_arrow()

    def encode(table: Any) -> tuple[Any, int]:
        marked, parts = 0, []
        for name, column in zip(table.schema.names, table.columns, strict=True):
            cells = column.cast("large_string")
            if is_text(column.type):
                cells, count = (cells, 0) if verbatim else _mark_formulas(cells, name == "title")
                cells, marked = _quoted(cells), marked + count
            parts += [cells, comma]
        lines = pc.binary_join_element_wise(*parts[:-1], newline, nothing, null_handling="replace")
        return _bytes_of(lines), marked

    def encode_all(table: Any) -> list[tuple[Any, int]]:
        return run_slices(lambda rows: encode(table[rows]), len(table), threads)

    total = 0
    for number, table in enumerate(tables):
        if number == 0:
            file.write(",".join(table.schema.names).encode() + b"\n")
        for run in text_runs(sum(map(text_lengths, table.columns), np.zeros(len(table), int))):
            for text, marked in encode_all(table[run]):
                file.write(text)
                total += marked
    return total


def _bytes_of(column: Any) -> bytes:
    text = Text.of_arrow(column)
    return text.data[text.offsets[0] : text.offsets[-1]].tobytes()


def _quoted(column: Any) -> Any:
    data = _bytes_of(column)
    if not any(mark in data for mark in NEEDS_QUOTES.encode()):
        return column
    doubled = pc.replace_substring(column, '"', '""')
    return pc.replace_substring_regex(doubled, f"(?s)^.*[{NEEDS_QUOTES}].*$", r'"\0"')


def _mark_formulas(column: Any, is_prose: bool) -> tuple[Any, int]:
    risky = pc.match_substring_regex(column, FORMULA)
    if risky.true_count and not is_prose:
        is_number, is_code, has_letter = (
            pc.match_substring_regex(column, form) for form in (PLAIN_NUMBER, PLAIN_CODE, r"\pL")
        )
        risky = pc.and_not(risky, pc.or_(is_number, pc.and_(is_code, has_letter)))
    if not risky.true_count:
        return column, 0
    return pc.if_else(risky, pc.utf8_replace_slice(column, 0, 0, "'"), column), risky.true_count
