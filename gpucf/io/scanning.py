"""Reads files, or one rank's share of them, into unmerged triples."""

import itertools
import resource
import threading
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import pyarrow as pa

from gpucf.data.columns import BadValueError
from gpucf.data.ratings import merge_rule
from gpucf.data.roles.hints import NO_HINTS, Hints
from gpucf.data.triples import Packed, TripleCollector, Triples
from gpucf.errors import DataError
from gpucf.io.copies import Checksum, checksums, possible_copies, refuse_copies
from gpucf.io.formats.files import file_tasks
from gpucf.io.formats.tasks import Request, Span, Tally, Task
from gpucf.io.side_files import without_side_files
from gpucf.io.sources import Source, unchanged_sources
from gpucf.options.reading import ReadOptions
from gpucf.resources import require_memory
from gpucf.threads import run_tasks

_CHECK_MEMORY_EVERY = 1 << 20  # rows
Promise = tuple[str, int, int]  # a file, the entries that it claims, and those in one share


@dataclass(frozen=True)
class ReadReport:
    """What reading met. It holds only text and numbers, so that ranks can exchange it."""

    source: str
    forms: tuple[str, ...]  # each format and choice of columns that occurred
    rows: int
    bad: int
    first_bad: str | None
    not_data: int
    longer: int
    empty_files: tuple[str, ...]
    promises: tuple[Promise, ...]
    unrated: int  # rows with the code for "not rated", which `rows` leaves out
    hints: Hints
    left_out: tuple[str, ...]  # files of no ratings, the same on every rank
    events: dict[str, int]  # the rows of each
    checksums: tuple[Checksum, ...] = ()

    def __add__(self, later: "ReadReport") -> "ReadReport":
        return ReadReport(
            self.source,
            tuple(dict.fromkeys(self.forms + later.forms)),
            self.rows + later.rows,
            self.bad + later.bad,
            self.first_bad or later.first_bad,
            self.not_data + later.not_data,
            self.longer + later.longer,
            self.empty_files + later.empty_files,
            self.promises + later.promises,
            self.unrated + later.unrated,
            self.hints.joined(later.hints),
            self.left_out,
            dict(Counter(self.events) + Counter(later.events)),
            self.checksums + later.checksums,
        )

    def require_rows(self) -> None:
        found: Counter[tuple[str, int]] = Counter()
        for name, promised, rows in self.promises:
            found[name, promised] += rows
        for (name, promised), rows in found.items():
            if rows != promised:
                raise DataError(
                    f"{name} promises {promised:,} entries, but has {rows:,}. Copy it again, or "
                    "pass --skip-bad-lines to read it as it is."
                )
        refuse_copies(self.checksums)
        if self.unrated and not self.rows:
            raise DataError(
                f'{self.source} has no ratings: every value is the code for "not rated".'
            )
        if self.first_bad and not self.rows:
            raise DataError(f"Every line of {self.source} is bad. The first: {self.first_bad}.")
        if not self.rows:
            raise DataError(f"{self.source} is empty: it has no rows of data.")


def read_share(
    source: Any,
    options: ReadOptions,
    threads: int,
    rank: int = 0,
    ranks: int = 1,
    pairs_only: bool = False,
) -> tuple[Triples, ReadReport]:
    """Read share `rank` of `ranks`, in input order and with repeated pairs kept.

    The files are laid end to end and cut into equal runs of bytes, so that the shares, in the
    order of their ranks, are the whole input in its order. A cut moves to the next line of a text
    file, or row group of a Parquet file. Compressed and grouped text is scanned from its start,
    but parsed only within the share. A member of a zip archive goes whole to one rank, and so does
    a pipe: to rank 0, if it comes first. Errors name the true file and line.

    A share has id maps of its own, and may be empty (`has_values` is then False). Join the maps
    with `IdMap.union`, send each triple to its owner, and give what arrives, in the order of the
    senders' ranks, to `Ratings.from_triples`: the latest duplicate then still wins. Add the reports
    up, and call `require_rows` on the sum.
    """
    if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
        # Arrow's own allocator reserves a gigabyte of addresses, which `ulimit -v` counts.
        pa.set_memory_pool(pa.system_memory_pool())
    with unchanged_sources(source) as sources:
        return _read(sources, Request(options, pairs_only), threads, rank, ranks)


def _read(
    sources: list[Source], request: Request, threads: int, rank: int, ranks: int
) -> tuple[Triples, ReadReport]:
    empty: list[str] = []
    sources, left_out = without_side_files(sources)
    with closing(_tasks(sources, request, rank, ranks, empty)) as tasks:
        scan = _Scan(tasks, TripleCollector(request.options.missing))
        run_tasks(scan.work, range(threads), threads, scan.stop.set)
    if scan.failures:
        raise scan.failures[min(scan.failures)]
    names, tallies, packed = scan.in_order()
    promises = _check_whole(names, tallies, packed, request)
    first_bad = next((tally.first_bad for tally in tallies if tally.first_bad), None)
    more = f" and {len(sources) - 1:,} more files" if len(sources) > 2 else ""
    report = ReadReport(
        " and ".join(one.name for one in sources[: 1 if more else 2]) + more,
        tuple(dict.fromkeys(tally.form for tally in tallies if tally.form)),
        sum(len(part) for parts in packed for part in parts),
        sum(tally.bad for tally in tallies),
        first_bad() if first_bad else None,
        sum(tally.not_data for tally in tallies),
        sum(tally.longer for tally in tallies),
        tuple(empty),
        promises,
        sum(part.unrated for parts in packed for part in parts),
        reduce(Hints.joined, (tally.hints for tally in tallies), NO_HINTS),
        left_out,
        dict(sum((tally.events for tally in tallies), Counter())),
    )
    pieces = [part for parts in packed for part in parts]
    files = [name for name, parts in zip(names, packed, strict=True) for _ in parts]
    del packed
    triples = scan.collector.finish(pieces, threads)
    if merge_rule(request.options.duplicates, report.hints) == "sum" and not request.pairs_only:
        report = replace(report, checksums=checksums(triples, files, possible_copies(sources)))
    return triples, report


def _check_whole(
    names: list[str], tallies: list[Tally], packed: list[list[Packed]], request: Request
) -> tuple[Promise, ...]:
    rows: Counter[str] = Counter()
    rated = {}
    for name, tally, parts in zip(names, tallies, packed, strict=True):
        rows[name] += tally.rows
        rated.update({part.values is not None: name for part in parts})
    if len(rated) == 2:
        raise DataError(
            f"{rated[True]} has ratings, but {rated[False]} has none. Read them apart, or read "
            "both as clicks with --columns USER,ITEM."
        )
    return tuple((name, promised, rows[name]) for name, promised in request.promised.items())


def _tasks(
    sources: list[Source], request: Request, rank: int, ranks: int, empty: list[str]
) -> Generator[Task, None, None]:
    sizes = [max(source.size, 1) for source in sources]
    low, high = (-(-sum(sizes) * share // ranks) for share in (rank, rank + 1))
    starts = itertools.accumulate(sizes, initial=0)
    for source, size, start in zip(sources, sizes, starts, strict=False):
        if low < high and low < start + size and start < high:
            span = Span(max(low - start, 0), high - start if high < start + size else None)
        elif start == 0 and source.is_file and len(sources) > 1:
            span = Span(0, 0)  # only for its header
        else:
            continue
        found, request.is_first = False, start == 0
        for task in file_tasks(source, span, request):
            found = True
            yield task
        if not found and span.holds(0):
            if not source.is_shard:
                raise DataError(f"{source.name} is empty: it has no rows of data.")
            if source.is_unwritten and not request.options.skip_bad_lines:
                raise DataError(
                    f"{source.name} has 0 bytes, as if its export had failed or were not done. "
                    "Write it again, delete it, or pass --skip-bad-lines."
                )
            empty.append(source.name)


class _Scan:
    """Threads take tasks one at a time, so that only a block for each is ever in memory."""

    def __init__(self, tasks: Iterator[Task], collector: TripleCollector) -> None:
        self.collector = collector
        self.stop = threading.Event()
        self.failures: dict[int, Exception] = {}
        self._tasks, self._taken = tasks, 0
        self._lock = threading.Lock()
        self._done: dict[int, tuple[str, Tally, list[Packed]]] = {}
        self._rows = self._rows_checked = 0

    def work(self, _: int) -> None:
        while not self.stop.is_set():
            try:
                with self._lock:
                    number, self._taken = self._taken, self._taken + 1
                    task = next(self._tasks, None)
                if task is None:
                    return
                self._done[number] = (task.name, *self._run(task))
            except Exception as error:
                # Earlier tasks still finish, so the first fault in the input is the one reported.
                self.failures[number] = error
                self.stop.set()

    def _run(self, task: Task) -> tuple[Tally, list[Packed]]:
        tally, packed = Tally(), []
        try:
            for batch in task.run(tally):
                packed.append(self.collector.pack(batch))
                self._check_memory(len(packed[-1]))
        except BadValueError as error:
            raise DataError(
                f"{task.name}, row {tally.first_row + error.position + 1}: {error.problem}. "
                "Fix the row, or pass --skip-bad-lines."
            ) from None
        return tally, packed

    def _check_memory(self, rows: int) -> None:
        self._rows += rows  # a lost update only delays the check
        if self._rows - self._rows_checked >= _CHECK_MEMORY_EVERY:
            self._rows_checked = self._rows
            require_memory(
                10 * self._rows + (64 << 20),
                f"Reading on past {self._rows:,} ratings",
                "Use a machine with more memory, or several ranks on several machines.",
            )

    def in_order(self) -> tuple[list[str], list[Tally], list[list[Packed]]]:
        done = [self._done.pop(number) for number in sorted(self._done)]
        return [one[0] for one in done], [one[1] for one in done], [one[2] for one in done]
