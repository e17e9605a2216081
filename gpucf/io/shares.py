"""Reads files on several ranks: each reads a share, and then sends it to its users' owners."""

import dataclasses
import zlib
from functools import partial
from pathlib import PurePath
from typing import Any, NamedTuple

from gpucf.comm.protocol import Communicator
from gpucf.comm.team import gather_values
from gpucf.data.events import check_events
from gpucf.data.ratings import Ratings, describe_merged, merge_rule
from gpucf.data.roles.hints import Hints
from gpucf.data.shards.routing import Ownership, Shard, route
from gpucf.data.triples import Triples
from gpucf.errors import DataError
from gpucf.io.reading import count_unknown_times, log_summary
from gpucf.io.scanning import ReadReport, read_share
from gpucf.io.sources import Source, unchanged_sources
from gpucf.options.reading import Missing, ReadOptions


class Share(NamedTuple):
    """What one rank has read, whoever's users they are."""

    triples: Triples
    report: ReadReport  # of all ranks
    missing: Missing
    events: dict[str, float] | None


def read_own_share(source: Any, options: ReadOptions, comm: Communicator, threads: int) -> Share:
    """Collective."""
    # Every rank notes the files' state before any reads, so no change can fall between two ranks.
    with unchanged_sources(source) as sources:
        _require_same_files(sources, comm)
        _require_standard_input_first(sources)
        triples, report = read_share(sources, options, threads, comm.rank, comm.size)
    first, *rest = map(_report_of, gather_values(comm, dataclasses.astuple(report)))
    report = sum(rest, first)
    report.require_rows()
    events = check_events(report.source, report.events, options)
    return Share(triples, report, options.missing, events)


def _report_of(sent: list[Any]) -> ReadReport:
    """JSON has made lists of its tuples."""
    values: list[Any] = [tuple(value) if isinstance(value, list) else value for value in sent]
    report = ReadReport(*values)
    return dataclasses.replace(report, hints=Hints(*report.hints))


def _require_standard_input_first(sources: list[Source]) -> None:
    """Later on it would fall to another rank, which would wait for it for ever."""
    for source in sources[1:]:
        if source.stream is not None or source.name in ("/dev/stdin", "/dev/fd/0"):
            raise DataError(
                f"Only rank 0 gets {source.name}, and it reads the start of the input, which is "
                f"{sources[0].name}. Name {source.name} first, or write it to a file."
            )


def _require_same_files(sources: list[Source], comm: Communicator) -> None:
    """Shares are cut by size, so ranks with other files would lose ratings unnoticed."""
    sizes = [source.size for source in sources]
    names = [PurePath(source.name).name for source in sources]  # hosts may mount them elsewhere
    listed = f"{names[0]} and {len(names) - 1:,} more" if len(names) > 1 else names[0]
    facts = [f"{listed} ({sum(sizes):,} bytes)", zlib.crc32(ascii([names, sizes]).encode())]
    first, *others = gather_values(comm, facts)
    for rank, theirs in enumerate(others, 1):
        if theirs != first:
            raise DataError(
                f"The ranks see different input: {first[0]} on rank 0, and {theirs[0]} on rank "
                f"{rank}. Each rank reads a share of the same files, so name them all on every "
                "rank, and put them on a shared disk or copy them to every host."
            )


def settle(
    share: Share,
    duplicates: str,
    comm: Communicator,
    threads: int,
    ownership: Ownership | None = None,
) -> Shard:
    """Collective. Route and merge `share`, which is used up, and log what was read."""
    triples, ownership, users = route(share.triples, comm, threads, ownership)
    report = share.report
    ratings = Ratings.from_triples(triples, duplicates, threads, report.hints)
    values, has_times = ratings.matrix.values, ratings.timestamps is not None
    extremes = [float(values.min()), float(values.max())] if len(values) else []
    facts = [len(ratings), extremes, ratings.has_values, ratings.has_counts, has_times]
    sizes, ranges, have_values, have_counts, have_times = zip(
        *gather_values(comm, facts), strict=True
    )
    ends = [end for own in ranges for end in own]
    span = (min(ends), max(ends)) if any(have_values) else None
    rule = merge_rule(duplicates, report.hints)
    merged = describe_merged(report.rows - sum(sizes), rule, any(have_times))
    unknown_times = sum(gather_values(comm, count_unknown_times(ratings)))
    log_summary(report, sum(sizes), users, ratings.items, span, merged, unknown_times, share.events)
    # Summed clicks become counts, perhaps on one rank only.
    ratings = dataclasses.replace(
        ratings, has_values=any(have_values), has_counts=any(have_counts), events=share.events
    )
    gather = partial(gather_values, comm)
    ratings = ratings.reviewed(report.hints, share.missing, report.source, report.rows, gather)
    return Shard(ratings, ownership)
