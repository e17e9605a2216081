"""Reads ratings, or pairs of ids, from files of any supported form."""

import logging
from typing import Any

import numpy as np

from gpucf.data.ids import IdMap
from gpucf.data.ratings import Ratings, describe_merged, merge_rule, thread_count
from gpucf.data.review import reviewed
from gpucf.data.scanning import Report, read_share
from gpucf.data.twins import without_twins
from gpucf.errors import OptionError
from gpucf.options.declare import declared
from gpucf.options.reading import ReadOptions

logger = logging.getLogger("gpucf")


def read_ratings(source: Any, *, threads: int | None = None, **options: Any) -> Ratings:
    """Read a path, a pattern, a folder, "-", an open file, or a list of these.

    The layout is worked out from each file. `options` are those of `ReadOptions`: columns,
    duplicates, missing, encoding, skip_bad_lines, separator, header and decimal.
    """
    chosen, threads = _checked(options), thread_count(threads)
    triples, report = read_share(source, chosen, threads)
    report.require_rows()
    ratings = Ratings.from_triples(without_twins(triples), chosen.duplicates, threads, report.hints)
    rule, values = merge_rule(chosen.duplicates, report.hints), ratings.matrix.values
    log_summary(
        report,
        len(ratings),
        ratings.users,
        ratings.items,
        (float(values.min()), float(values.max())) if ratings.has_values else None,
        describe_merged(report.rows - len(ratings), rule, ratings.timestamps is not None),
        count_unknown_times(ratings),
    )
    return reviewed(ratings, report.hints, chosen.missing, report.source)


def read_pairs(source: Any, *, threads: int | None = None, **options: Any) -> tuple[Any, Any]:
    """Raw user and item ids as two Arrow arrays, in input order and with repeats kept.

    Any other column is ignored, a rating too.
    """
    triples, report = read_share(source, _checked(options), thread_count(threads), pairs_only=True)
    report.require_rows()
    _log(report, [_counted(report.rows, "pair")])
    triples = without_twins(triples)
    users = triples.users.take_arrow(triples.user_rows())
    return users, triples.items.take_arrow(triples.item_rows())


def _checked(options: dict[str, Any]) -> ReadOptions:
    known = [field.name for field in declared(ReadOptions)]
    for name in options.keys() - known:
        raise OptionError(f"{name} is no option of reading. Those are {', '.join(known)}.")
    return ReadOptions(**options)


def count_unknown_times(ratings: Ratings) -> int:
    times = ratings.timestamps
    if times is None or not np.isnan(times.min(initial=0)):
        return 0
    return int(np.count_nonzero(np.isnan(times)))


def log_summary(
    report: Report,
    count: int,
    users: IdMap,
    items: IdMap,
    value_range: tuple[float, float] | None,
    merged: str,
    unknown_times: int,
) -> None:
    """The one note about a read. `count` ratings were left once duplicates had been merged."""
    sizes = {"rating" if value_range else "click": count, "user": len(users), "item": len(items)}
    facts = [", ".join(_counted(size, noun) for noun, size in sizes.items())]
    if value_range:
        facts.append(f"values {value_range[0]:.7g} to {value_range[1]:.7g}")
    if count < report.rows:
        facts.append(merged)
    if unknown_times:
        facts.append(f"{_counted(unknown_times, 'time')} empty or unclear")
    _log(report, facts)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _log(report: Report, facts: list[str]) -> None:
    if report.unrated:
        facts.append(f'{_counted(report.unrated, "row")} of "not rated" dropped')
    if report.not_data:
        facts.append(f"{_counted(report.not_data, 'line')} of titles, comments or headers skipped")
    if report.longer:
        facts.append(f"{_counted(report.longer, 'line')} with extra columns kept")
    if report.empty_files:
        facts.append(f"empty files: {len(report.empty_files):,}, such as {report.empty_files[0]}")
    if report.bad:
        facts.append(f"bad lines skipped: {report.bad:,} (the first is {report.first_bad})")
    level = logging.WARNING if report.bad else logging.INFO
    forms = " | ".join(report.forms[:3])
    logger.log(level, "Read %s (%s): %s.", report.source, forms, "; ".join(facts))
