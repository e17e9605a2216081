"""What every format hands to the reader."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from gpucf.data.roles.hints import NO_HINTS, Hints
from gpucf.data.triples import Batch
from gpucf.errors import DataError
from gpucf.options.reading import ReadOptions


@dataclass
class Tally:
    """What one task met. `first_bad` is lazy, since finding a line's number can mean a scan."""

    form: str = ""  # the format and the columns chosen
    hints: Hints = NO_HINTS
    rows: int = 0
    events: Counter[str] = field(default_factory=Counter)
    bad: int = 0
    first_bad: Callable[[], str] | None = None
    not_data: int = 0  # titles, comments and repeated headers
    longer: int = 0  # lines with more columns than the rest
    first_row: int = 0  # of a table, to place an error in a batch


@dataclass(frozen=True)
class Task:
    """A piece of a file. Tasks are made in input order, and run on any thread."""

    name: str
    run: Callable[[Tally], Iterator[Batch]]


@dataclass
class Request:
    """What to read: ratings, or only pairs of ids."""

    options: ReadOptions
    pairs_only: bool = False
    # Of the first file, for later shards that were cut from it and so have none.
    header: tuple[str, ...] | None = None
    is_first: bool = True
    # The number of entries that a file says it holds, by its name.
    promised: dict[str, int] = field(default_factory=dict)

    def require_long_layout(self, name: str) -> None:
        if self.options.layout not in (None, "long"):
            raise DataError(
                f"{name} is neither delimited text nor a workbook, and only those can have layout "
                f"(--layout) {self.options.layout}. Reshape it to a rating a row, or use CSV."
            )

    def reject(self, tally: Tally, describe: Callable[[], str]) -> None:
        if not self.options.skip_bad_lines:
            raise DataError(f"{describe()}. Fix the line, or pass --skip-bad-lines.")
        tally.bad += 1
        tally.first_bad = tally.first_bad or describe


@dataclass(frozen=True)
class Span:
    """The part of a file that one reader owns, as offsets into the bytes on disk."""

    start: int = 0
    stop: int | None = None

    def holds(self, offset: int) -> bool:
        return self.start <= offset and (self.stop is None or offset < self.stop)
