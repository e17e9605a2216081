"""Reads ratings, or pairs of ids, from files of any supported form."""

import logging
from typing import Any

import numpy as np

from gpucf.data.ids import IdMap
from gpucf.data.ratings import Ratings, describe_merged, thread_count
from gpucf.data.scanning import Report, read_share
from gpucf.errors import OptionError
from gpucf.options.declare import declared
from gpucf.options.reading import ReadOptions

logger = logging.getLogger("gpucf")


def read_ratings(source: Any, *, threads: int | None = None, **options: Any) -> Ratings:
    """Read a path, a pattern, a folder, "-", an open file, or a list of these.

    The layout is worked out from each file. `options` are those of `ReadOptions`: columns,
    duplicates, encoding, skip_bad_lines, separator, header and decimal.
    """
    chosen, threads = _checked(options), thread_count(threads)
    triples, report = read_share(source, chosen, threads)
    report.require_rows()
    ratings = Ratings.from_triples(triples, chosen.duplicates, threads)
    values = ratings.matrix.values
    log_summary(
        report,
        len(ratings),
        ratings.users,
        ratings.items,
        (float(values.min()), float(values.max())) if ratings.has_values else None,
        describe_merged(
            report.rows - len(ratings), chosen.duplicates, ratings.timestamps is not None
        ),
    )
    return ratings


def read_pairs(source: Any, *, threads: int | None = None, **options: Any) -> tuple[Any, Any]:
    """Raw user and item ids as two Arrow arrays, in input order and with repeats kept.

    Any other column is ignored, a rating too.
    """
    triples, report = read_share(source, _checked(options), thread_count(threads), pairs_only=True)
    report.require_rows()
    _log(report, [_counted(report.rows, "pair")])
    users = triples.users.take_arrow(triples.user_rows())
    return users, triples.items.take_arrow(triples.item_rows())


def _checked(options: dict[str, Any]) -> ReadOptions:
    known = [field.name for field in declared(ReadOptions)]
    for name in options.keys() - known:
        raise OptionError(f"{name} is no option of reading. Those are {', '.join(known)}.")
    return ReadOptions(**options)


def log_summary(
    report: Report,
    count: int,
    users: IdMap,
    items: IdMap,
    value_range: tuple[float, float] | None,
    merged: str,
) -> None:
    """The one note about a read. `count` ratings were left once duplicates had been merged."""
    sizes = {"rating" if value_range else "click": count, "user": len(users), "item": len(items)}
    facts = [", ".join(_counted(size, noun) for noun, size in sizes.items())]
    if value_range:
        facts.append(f"values {value_range[0]:.7g} to {value_range[1]:.7g}")
    if count < report.rows:
        facts.append(merged)
    _log(report, facts)
    for name, ids in (("user", users), ("item", items)):
        if twin := _spelled_twice(ids):
            logger.warning(
                'The %s ids "%s" and "%s" are kept apart, as they are written differently.',
                *(name, twin.partition(".")[0], twin),
            )


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _log(report: Report, facts: list[str]) -> None:
    if report.not_data:
        facts.append(f"{_counted(report.not_data, 'line')} of titles, comments or headers skipped")
    if report.longer:
        facts.append(f"{_counted(report.longer, 'line')} with extra columns kept")
    if report.empty_files:
        facts.append(f"empty files: {len(report.empty_files):,}, such as {report.empty_files[0]}")
    if report.bad:
        facts.append(f"bad lines skipped: {report.bad:,} (the first is {report.first_bad})")
    level = logging.WARNING if report.bad or report.empty_files else logging.INFO
    forms = " | ".join(report.forms[:3])
    logger.log(level, "Read %s (%s): %s.", report.source, forms, "; ".join(facts))


def _spelled_twice(ids: IdMap) -> str | None:
    """An id such as "42.0" that stands beside "42"."""
    stored = ids.to_arrays()
    if "text" not in stored or not (stored["text"] == ord(".")).any():
        return None
    import pyarrow.compute as pc

    text = ids.take_arrow(np.arange(len(ids)))
    floats = text.filter(pc.match_substring_regex(text, r"^-?\d+\.0+$"))
    twins = np.flatnonzero(ids.lookup(pc.replace_substring_regex(floats, r"\.0+$", "")) >= 0)
    return str(floats[int(twins[0])].as_py()) if len(twins) else None
