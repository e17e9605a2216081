"""Decides which columns of a table hold the user, the item, the rating and the time."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpucf.data.roles import names as naming
from gpucf.data.roles.cells import (
    TRUTH,
    Cells,
    is_date,
    is_fraction,
    is_moment,
    is_number,
    is_timestamp,
    mostly,
    shown,
)
from gpucf.data.roles.doubts import describes, tells_apart, varies_within
from gpucf.data.roles.hints import NO_HINTS, OF_EVENTS, Hints
from gpucf.data.roles.names import best_named, find_name, is_position, listed, plain
from gpucf.errors import DataError
from gpucf.options.reading import Columns

ASK = "Name the columns with --columns USER,ITEM,RATING (names, or positions from 1)."
_YEAR = re.compile(r"(?<!\d)(19|20)\d\d(?!\d)")
_SENTENCE = re.compile(r"(\S+\s+){3,}[a-z]+[.!?]*")


@dataclass(frozen=True)
class Roles:
    """Positions from 0. No `value` means clicks."""

    user: int
    item: int
    value: int | None = None
    time: int | None = None
    clock: int | None = None  # the time of day, where `time` is only a date
    hints: Hints = NO_HINTS
    late_time: int | None = None  # a column that starts out empty: the time, if dates follow

    def positions(self) -> list[int]:
        chosen = self.user, self.item, self.value, self.time, self.clock
        return [at for at in chosen if at is not None]

    def to_read(self) -> list[int]:
        return self.positions() + ([] if self.late_time is None else [self.late_time])

    def describe(self, names: Sequence[str] | None) -> str:
        value = "count" if self.hints.has_counts else "rating"
        value = "event" if self.hints.has_events else value
        chosen = {"user": self.user, "item": self.item, value: self.value, "time": self.time}
        chosen |= {"time of day": self.clock, "time, if any": self.late_time}
        return ", ".join(
            f"{role} = {shown(names[at]) if names and at < len(names) else f'column {at + 1}'}"
            for role, at in chosen.items()
            if at is not None
        )


def refuse_wide(place: str, width: int) -> DataError:
    return DataError(
        f"{place} may be a wide matrix: {width:,} columns, one for each item. If so, pass --layout "
        "wide; a Parquet file or a frame must be reshaped instead, as by pandas.melt. If a line "
        "has a user and then their items, pass --layout lists. Otherwise name its columns with "
        "--columns USER,ITEM,RATING."
    )


def roles_by_name(
    place: str, names: Sequence[str], cells: Cells, pairs_only: bool, is_weighed: bool = False
) -> Roles:
    """`is_weighed` says that weights of events were given."""
    found = {role: best_named(role, names) for role in ("user", "item", "rating")}
    found["rating"] = found["rating"] or naming.ratings_of_ids(names)
    unknown = [
        at
        for at, name in enumerate(names)
        if not naming.roles_named([name])
        and at not in found["rating"]
        and not _numbers_rows(at, names, cells)
        and not _holds_dates(name, cells(at))
    ]
    # Where nothing else is known as the item, an "event" may be a concert.
    events = naming.event_columns(names) if found["user"] and found["item"] else []
    events = [at for at in events if is_weighed or _holds_events(names[at], cells(at))]
    unknown = [at for at in unknown if at not in events]
    # A quantity says nothing of the events that are no purchases.
    if events and (is_weighed or all(naming.is_quantity(names[at]) for at in found["rating"])):
        found["rating"] = events
    missing = [role for role in ("user", "item") if not found[role]]
    if len(missing) == len(unknown) == 1 and (found["rating"] or len(names) == 2):
        at = unknown[0]
        is_prose = any(map(_SENTENCE.fullmatch, cells(at)))
        if not is_prose and _may_be_id(at, names, cells, found["rating"]):
            found[missing.pop()] = [unknown.pop()]
    for role in ("user", "item") if pairs_only else found:
        rivals = found[role]
        if len(rivals) == 1 and role != "rating" and naming.is_vague(role, names[rivals[0]]):
            others = (at for at in unknown if _may_be_id(at, names, cells, found["rating"]))
            rivals = sorted(rivals + [at for at in others if not describes(cells, rivals[0], at)])
        if len(rivals) > 1:
            either = listed([names[at] for at in rivals])
            what = "event" if rivals == events else role
            raise DataError(f"{place}: the {what} could be any of {either}. {ASK}")
    if "item" in missing and len(unknown) >= 2 * len(missing) and not found["rating"]:
        raise DataError(f"{refuse_wide(place, len(names))} They are {listed(names)}.")
    if missing:
        raise DataError(f"{place}: none of {listed(names)} is known as the {missing[0]}. {ASK}")
    if pairs_only:
        return Roles(found["user"][0], found["item"][0])
    if not found["rating"] and best_named("rating", re.findall(r"([^/=]+)=[^/]*/", place)):
        raise DataError(
            f"{place} has its rating only in a folder's name. Save the table without partitioning "
            "by the rating, or read it as clicks with --columns USER,ITEM."
        )
    if unknown and not found["rating"]:
        raise DataError(
            f"{place}: none of {listed(names)} is known as the rating. {ASK} "
            "For clicks, name only the user and the item. For events such as views and purchases, "
            "name their column third, and weigh them with --events view=1,purchase=10."
        )
    roles = Roles(found["user"][0], found["item"][0], next(iter(found["rating"]), None))
    roles = with_time(place, _with_value_hints(roles, names, cells), names, cells)
    return _with_doubts(roles, names, cells)


def _holds_events(name: str, cells: list[str]) -> bool:
    """Numbers may be ratings or flags, unless their column is named as a type."""
    is_coded = mostly(lambda cell: is_number(cell) or cell.lower() in TRUTH, cells)
    return bool(naming.event_columns([name])) and (plain(name).endswith("type") or not is_coded)


def as_events(roles: Roles) -> Roles:
    """Where weights of events are given, the values are events, whatever their column's name."""
    if roles.value is None:
        return roles
    return replace(roles, hints=roles.hints._replace(has_ratings=False).joined(OF_EVENTS))


def _numbers_rows(at: int, names: Sequence[str], cells: Cells) -> bool:
    if at == 0 and len(names) > 2 and plain(names[at]) == "id":
        return len(set(cells(at))) == len(cells(at))
    return naming.is_index(names[at])


def _may_be_id(at: int, names: Sequence[str], cells: Cells, ratings: Sequence[int] = ()) -> bool:
    """Ids are named as such, or come before the rating. What follows it is mostly about it."""
    is_placed = naming.is_key(names[at]) or all(at < rating for rating in ratings)
    is_measure = mostly(is_number, cells(at), 1) and any(map(is_fraction, cells(at)))
    is_flag = mostly(lambda cell: cell.lower() in TRUTH, cells(at))
    return is_placed and not (naming.is_no_id(names[at]) or is_measure or is_flag)


def _with_doubts(roles: Roles, names: Sequence[str], cells: Cells) -> Roles:
    """Notes why an id of no certain name may be wrong. The whole of the data then decides."""
    pair, hints = (roles.user, roles.item), roles.hints
    ids = [("user", *pair), ("item", *pair[::-1])]
    ids = [(role, at, other) for role, at, other in ids if not naming.is_certain(role, names[at])]
    if not ids:
        return roles
    ratings = [] if roles.value is None else [roles.value]
    unused = [
        at
        for at, name in enumerate(names)
        if at not in roles.positions()
        and not (_numbers_rows(at, names, cells) or naming.is_event_key(name))
        and not _holds_dates(name, cells(at))
        and tells_apart(cells, pair, at)
    ]
    for role, at, other in ids:
        doubt = f"{shown(names[at])} does not seem to be the {role}"
        rivals = [column for column in unused if _may_be_id(column, names, cells)]
        if best_named(role, [names[at]]) and not naming.is_vague(role, names[at]):
            # A known name yields only to a finer id, as an artist does to a recording.
            rivals = [
                column
                for column in rivals
                if (best_named(role, [names[column]]) or _may_be_id(column, names, cells, ratings))
                and not varies_within(cells, column, at)
            ]
        else:
            if rivals and role == "item":
                hints = hints._replace(item_if_unique=doubt)
            if hints.has_ratings:
                # Only a time explains two ratings of a pair, and not if a book has one "user".
                is_explained = roles.time is not None and not describes(cells, other, at)
                rivals = unused + [
                    r for r in ratings if not is_explained and tells_apart(cells, pair, r)
                ]
        if rivals:
            differing = listed([names[column] for column in rivals])
            hints = hints._replace(id_if_merged=f"{doubt}, as its rows differ in {differing}")
    return replace(roles, hints=hints)


def _with_value_hints(roles: Roles, names: Sequence[str], cells: Cells) -> Roles:
    if roles.value is None:
        return roles
    name = names[roles.value] if roles.value < len(names) else ""
    if naming.event_columns([name]) and _holds_events(name, cells(roles.value)):
        return as_events(roles)
    # What each row of a log of events weighs adds up, as counts do.
    is_of_events = bool(naming.event_columns(names)) and (
        naming.is_weight(name) or plain(name) == "score"
    )
    is_count = naming.is_count(name) or is_of_events
    hints = Hints(has_counts=is_count, has_ratings=not is_count, has_weights=naming.is_weight(name))
    return replace(roles, hints=hints)


def _holds_dates(name: str, cells: list[str]) -> bool:
    """A large number may be an id, so it needs a name that suggests a time."""
    test = is_moment if naming.suggests_time(name) else is_date
    return naming.is_date_name(name) or mostly(test, cells)


def _may_be_time(name: str) -> bool:
    return not (naming.is_key(name) or naming.is_no_id(name) or naming.roles_named([name]))


def _are_no_times(cells: list[str]) -> bool:
    return bool(cells) and not any(is_number(cell) or is_date(cell) for cell in cells)


def with_time(place: str, roles: Roles, names: Sequence[str], cells: Cells) -> Roles:
    """Adds the column that is named as the time or, failing that, the lone column of dates."""
    free = [at for at in range(len(names)) if at not in roles.positions()]
    time = next((at for at in best_named("time", names) if at in free), None)
    if time is None or _are_no_times(cells(time)):
        others = [at for at in free if not naming.is_attribute_date(names[at])]
        unknown = [at for at in others if _may_be_time(names[at])]
        dated = (
            [at for at in others if _holds_dates(names[at], cells(at))]
            or [at for at in unknown if mostly(is_timestamp, cells(at), 0.95)]
            or [at for at in unknown if names[at] and time is None and not cells(at)]
        )
        if len(dated) > 1:
            rivals = listed([names[at] or f"column {at + 1}" for at in dated])
            return replace(roles, hints=roles.hints._replace(rival_times=rivals))
        if dated:
            time, is_guess = dated[0], not naming.is_event_time(names[dated[0]])
            roles = replace(roles, hints=roles.hints._replace(time_is_guess=is_guess))
            if not cells(time) and not naming.is_date_name(names[time]):
                return replace(roles, late_time=time)
    if time is not None and _are_no_times(cells(time)) and mostly(_YEAR.search, cells(time)):
        raise DataError(
            f"{place}: the time {shown(cells(time)[0])} is in no known form. Write dates as "
            "2024-01-31, or leave them out by ending the columns with a comma "
            "(--columns USER,ITEM,RATING,)."
        )
    if time is None or not plain(names[time]).endswith("date"):
        return replace(roles, time=time)
    wanted = "time", plain(names[time]).removesuffix("date") + "time"
    clocks = (at for at in free if plain(names[at]) in wanted and ":" in "".join(cells(at)))
    return replace(roles, time=time, clock=next(clocks, None))


def column_named(
    place: str, column: str | int, names: Sequence[str] | None, width: int
) -> int | None:
    """The position from 0 of one of the user's `columns`."""
    if column == "":
        return None
    if is_position(column):
        if 1 <= int(column) <= width:
            return int(column) - 1
        raise DataError(
            f"{place} has no column {column}: positions in columns (--columns) run from 1 "
            f"to {width}."
        )
    assert isinstance(column, str)
    if names is None:
        raise DataError(
            f"{place} has no header with the column {shown(column)}. "
            "Give positions, as in --columns 1,2,3."
        )
    found = find_name(column, names)
    if len(found) != 1:
        raise DataError(
            f"{place} has {len(found) or 'no'} columns named {shown(column)}; it has "
            f"{listed(names)}. Correct columns (--columns), or give positions from 1."
        )
    return found[0]


def roles_as_given(
    place: str,
    columns: Columns,
    names: Sequence[str] | None,
    width: int,
    cells: Cells,
    pairs_only: bool,
) -> Roles:
    """A number is a position from 1. An empty third entry means clicks with a time."""

    user, item, *rest = (
        column_named(place, one, names, width) for one in columns[: 2 if pairs_only else 4]
    )
    assert user is not None and item is not None
    value, time = [*rest, None, None][:2]
    roles = _with_value_hints(Roles(user, item, value, time), names or (), cells)
    if len(set(roles.positions())) < len(roles.positions()):
        raise DataError(f"{place}: columns (--columns) names one column twice.")
    if len(rest) != 1 or value is None:
        return roles
    # Naming three columns must not silently change which duplicate is the latest.
    if not names and roles.positions() == [0, 1, 2] and width > 3 and mostly(is_moment, cells(3)):
        return replace(roles, time=3)
    return with_time(place, roles, names or [""] * width, cells)


def table_roles(
    place: str,
    names: Sequence[str],
    cells: Cells,
    columns: Columns | None,
    pairs_only: bool = False,
    is_weighed: bool = False,
) -> Roles:
    """For tables whose columns always have names, even if only 0, 1, 2."""
    if columns is not None:
        return roles_as_given(place, columns, names, len(names), cells, pairs_only)
    if names and names[-1] == "__index_level_0__":  # pandas saves the index of a filtered frame
        names = names[:-1]
    unnamed = all(map(naming.is_unnamed, names))
    numbers = [name[-1:] for name in names]
    if unnamed and numbers in (["0", "1"], ["1", "2"], ["0", "1", "2"], ["1", "2", "3"]):
        return Roles(0, 1, 2 if len(names) == 3 and not pairs_only else None)
    return roles_by_name(place, names, cells, pairs_only, is_weighed)
