"""Reads ratings, or pairs of ids, from files of any supported form."""

import logging
from dataclasses import replace
from typing import Any, cast

import numpy as np

from gpucf.data.events import check_events, describe_events
from gpucf.data.ids import IdMap
from gpucf.data.ratings import Ratings, describe_merged, merge_rule, thread_count
from gpucf.data.roles.names import listed
from gpucf.data.twins import without_twins
from gpucf.io.scanning import ReadReport, read_share
from gpucf.options.reading import Columns, Events, Missing, ReadOptions
from gpucf.wording import counted

log = logging.getLogger("gpucf")


def read_ratings(
    source: Any,
    *,
    columns: str | Columns | None = None,
    layout: str | None = None,
    duplicates: str = ReadOptions.duplicates,
    missing: Missing = None,
    events: Events = None,
    encoding: str = ReadOptions.encoding,
    skip_bad_lines: bool = ReadOptions.skip_bad_lines,
    separator: str | None = None,
    header: str | None = None,
    decimal: str | None = None,
    threads: int | None = None,
) -> Ratings:
    """Read a path, a pattern, a folder, "-", an open file, or a list of these.

    The layout is worked out from each file. The keywords are those of `ReadOptions`.
    """
    threads = thread_count(threads)
    chosen = ReadOptions(
        columns=cast(Columns, columns),
        layout=layout,
        duplicates=duplicates,
        missing=missing,
        events=events,
        encoding=encoding,
        skip_bad_lines=skip_bad_lines,
        separator=separator,
        header=header,
        decimal=decimal,
    )
    triples, report = read_share(source, chosen, threads)
    report.require_rows()
    weights = check_events(report.source, report.events, chosen)
    ratings = Ratings.from_triples(without_twins(triples), chosen.duplicates, threads, report.hints)
    ratings = replace(ratings, events=weights)
    rule, values = merge_rule(chosen.duplicates, report.hints), ratings.matrix.values
    log_summary(
        report,
        len(ratings),
        ratings.users,
        ratings.items,
        (float(values.min()), float(values.max())) if ratings.has_values else None,
        describe_merged(report.rows - len(ratings), rule, ratings.timestamps is not None),
        count_unknown_times(ratings),
        weights,
    )
    return ratings.reviewed(report.hints, chosen.missing, report.source, report.rows)


def read_pairs(
    source: Any, *, read_options: ReadOptions | None = None, threads: int | None = None
) -> tuple[Any, Any]:
    """Raw user and item ids as two Arrow arrays, in input order and with repeats kept.

    Any other column is ignored, a rating too.
    """
    options = read_options or ReadOptions()
    triples, report = read_share(source, options, thread_count(threads), pairs_only=True)
    report.require_rows()
    _log(report, [counted(report.rows, "pair")])
    triples = without_twins(triples)
    users = triples.users.take_arrow(triples.user_rows())
    return users, triples.items.take_arrow(triples.item_rows())


def count_unknown_times(ratings: Ratings) -> int:
    times = ratings.timestamps
    if times is None or not np.isnan(times.min(initial=0)):
        return 0
    return int(np.count_nonzero(np.isnan(times)))


def log_summary(
    report: ReadReport,
    count: int,
    users: IdMap,
    items: IdMap,
    value_range: tuple[float, float] | None,
    merged: str,
    unknown_times: int,
    weights: dict[str, float] | None,
) -> None:
    """The one note about a read. `count` ratings were left once duplicates had been merged."""
    sizes = {"rating" if value_range else "click": count, "user": len(users), "item": len(items)}
    facts = [", ".join(counted(size, noun) for noun, size in sizes.items())]
    if report.events:
        facts.append(describe_events(report.events, weights))
    if value_range:
        facts.append(f"values {value_range[0]:.7g} to {value_range[1]:.7g}")
    if count < report.rows:
        facts.append(merged)
    if unknown_times:
        facts.append(f"{counted(unknown_times, 'time')} empty or unclear")
    _log(report, facts)


def _log(report: ReadReport, facts: list[str]) -> None:
    if report.unrated:
        facts.append(f'{counted(report.unrated, "row")} of "not rated" dropped')
    if report.not_data:
        facts.append(f"{counted(report.not_data, 'line')} of titles, comments or headers skipped")
    if report.longer:
        facts.append(f"{counted(report.longer, 'line')} with extra columns kept")
    if report.left_out:
        facts.append(f"files of no ratings left out: {listed(report.left_out)}")
    if report.empty_files:
        facts.append(f"empty files: {len(report.empty_files):,}, such as {report.empty_files[0]}")
    if report.bad:
        facts.append(f"bad lines skipped: {report.bad:,} (the first is {report.first_bad})")
    level = logging.WARNING if report.bad else logging.INFO
    forms = " | ".join(report.forms[:3])
    log.log(level, "Read %s (%s): %s.", report.source, forms, "; ".join(facts))
