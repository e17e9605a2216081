"""Decides which columns of a table hold the user, the item, the rating and the time."""

import re
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace

from gpucf.data.formats.jobs import shown
from gpucf.errors import DataError
from gpucf.options.reading import Columns

ASK = "Name the columns with --columns USER,ITEM,RATING (names, or positions from 1)."
_USERS = "user|usr|customer|cust|reviewer|visitor|member|person|listener|viewer|rater|buyer"
_ITEMS = (
    "item|movie|film|product|prod|book|isbn|isbn10|isbn13|asin|sku|artist|track|song|album|anime|"
    "joke|business|game|article|recipe|beer|wine|restaurant|hotel"
)
# Without "id", these are as often the names of other things.
_VAGUE_USERS = "client|account|profile|reader|player|subscriber|student"
_VAGUE_ITEMS = "app|video|place|venue|show|content|course|post|news"
_KEY = "(id|ids|idx|index|key|code|no|nr|num|number|uuid|guid|hash)"
_SCORES = "(ratings?|score|stars?|overall|rate|grade)"
# For each role, the names that it goes by. An earlier pattern wins over a later one.
_NAMES = {
    "user": [
        f"user{_KEY}|users?|uid",
        f"({_USERS})({_KEY}|s|name)?|({_VAGUE_USERS}){_KEY}",
        f"({_VAGUE_USERS})(name)?|(session|author){_KEY}?|u|row|rows",
    ],
    "item": [
        f"item{_KEY}|items?|iid",
        f"({_ITEMS})({_KEY}|s|name|title)?|({_VAGUE_ITEMS}){_KEY}",
        f"{_VAGUE_ITEMS}|(title|parentasin|imdb|tmdb){_KEY}?|stockcode|mid|pid|i|cols?|column",
    ],
    "rating": [
        f"(user|review|star|my|{_ITEMS})?{_SCORES}(value)?",
        "values?|val|weight|count|counts|(play|listen|view|click)(s|count)|quantity|qty|label|"
        "vote|preference|relevance|liked?|r|data",
    ],
    "time": [
        "(unix|review|rating|event)*(timestamp|tstamp|ts)(ms|utc)?|unix(review)?time|epoch",
        "(review|rating|event)?datetime|(rated|updated)(at|on)?",
        "(review|rating|event)?date|dated?rated|created(at|on)?|day",
        "(review|rating|event)?time|t",
    ],
}
_PATTERNS = {role: [re.compile(name) for name in names] for role, names in _NAMES.items()}
# A lone unknown column is taken for the user or the item, but not one of these.
_NO_ID = re.compile(
    f"(review|rating|interaction|event|transaction){_KEY}|age|gender|sex|occupation|year|price|"
    "zip(code)?|country|location|email|genres?|comment|text"
)
_INDEX = re.compile("|index|unnamed0|indexlevel0|rowid")


@dataclass(frozen=True)
class Roles:
    """Positions from 0. No `value` means clicks."""

    user: int
    item: int
    value: int | None = None
    time: int | None = None
    clock: int | None = None  # the time of day, where `time` is only a date

    def positions(self) -> list[int]:
        return [at for at in astuple(self) if at is not None]

    def describe(self, names: Sequence[str] | None) -> str:
        chosen = {"user": self.user, "item": self.item, "rating": self.value, "time": self.time}
        chosen["time of day"] = self.clock
        return ", ".join(
            f"{role} = {shown(names[at]) if names and at < len(names) else f'column {at + 1}'}"
            for role, at in chosen.items()
            if at is not None
        )


def _plain(name: str) -> str:
    """Drops case, punctuation, a unit in brackets and a type after a colon."""
    return re.sub(r"(?<=\w) ?(\(.*\)|\[.*\]|:[a-z_]+)$|[\W_]", "", name[:200].strip().casefold())


def _matches(role: str, names: Sequence[str]) -> list[int]:
    plain = [_plain(name) for name in names]
    for pattern in _PATTERNS[role]:
        if found := [at for at, name in enumerate(plain) if pattern.fullmatch(name)]:
            return found
    return []


def roles_named(names: Sequence[str]) -> int:
    """How many of the four roles have a name among `names`."""
    return sum(bool(_matches(role, names)) for role in _NAMES)


def adds_role(name: str, names: Sequence[str]) -> bool:
    return roles_named([*names, name]) > roles_named(names)


def best_named(role: str, names: Sequence[str]) -> list[int]:
    """As `_matches`, but movie_id wins over movie_title."""
    found = _matches(role, names)
    labels = [at for at in found if re.search("(name|title)$", _plain(names[at]))]
    if len(labels) < len(found):
        found = [at for at in found if at not in labels]
    keys = [at for at in found if re.search(f"{_KEY}$", _plain(names[at]))]
    stems = {re.sub(f"{_KEY}$", "", _plain(names[at])) for at in found}
    return keys if keys and len(stems) == 1 else found


def listed(names: Sequence[str]) -> str:
    return ", ".join(map(shown, names[:8])) + (", ..." if len(names) > 8 else "")


def refuse_wide(place: str, width: int) -> DataError:
    return DataError(
        f"{place} looks like a wide matrix: {width:,} columns, one for each item. gpucf reads one "
        "rating a row, as user,item,rating: reshape it, as pandas.melt does. If it is no matrix, "
        "name its columns with --columns USER,ITEM,RATING."
    )


def roles_by_name(place: str, names: Sequence[str], pairs_only: bool) -> Roles:
    found = {role: best_named(role, names) for role in _NAMES}
    needed = ("user", "item") if pairs_only else ("user", "item", "rating")
    for role in needed:
        if len(found[role]) > 1:
            rivals = listed([names[at] for at in found[role]])
            raise DataError(f"{place}: the {role} could be any of {rivals}. {ASK}")
    unknown = [
        at
        for at, name in enumerate(names)
        if not roles_named([name]) and not _is_index(name, is_first=at == 0 and len(names) > 2)
    ]
    missing = [role for role in ("user", "item") if not found[role]]
    is_last = len(missing) == len(unknown) == 1 and not _NO_ID.fullmatch(_plain(names[unknown[0]]))
    if is_last and (found["rating"] or len(names) == 2):
        found[missing.pop()] = [unknown.pop()]
    if "item" in missing and len(unknown) >= 2 * len(missing) and not found["rating"]:
        raise DataError(f"{refuse_wide(place, len(names))} They are {listed(names)}.")
    if missing:
        raise DataError(f"{place}: none of {listed(names)} is known as the {missing[0]}. {ASK}")
    if pairs_only:
        return Roles(found["user"][0], found["item"][0])
    if not found["rating"] and _matches("rating", re.findall(r"([^/=]+)=[^/]*/", place)):
        raise DataError(
            f"{place} has its rating only in a folder's name. Save the table without partitioning "
            "by the rating, or read it as clicks with --columns USER,ITEM."
        )
    if unknown and not found["rating"]:
        raise DataError(
            f"{place}: none of {listed(names)} is known as the rating. {ASK} "
            "For clicks, name only the user and the item."
        )
    value, time = (found[role][0] if found[role] else None for role in ("rating", "time"))
    return _with_clock(Roles(found["user"][0], found["item"][0], value, time), names)


def _with_clock(roles: Roles, names: Sequence[str]) -> Roles:
    if roles.time is None or not _plain(names[roles.time]).endswith("date"):
        return roles
    wanted = _plain(names[roles.time]).removesuffix("date") + "time"
    free = (at for at in range(len(names)) if at not in roles.positions())
    return replace(roles, clock=next((at for at in free if _plain(names[at]) == wanted), None))


def _is_index(name: str, is_first: bool) -> bool:
    return bool(_INDEX.fullmatch(_plain(name))) or (is_first and _plain(name) == "id")


def is_unnamed(name: str) -> bool:
    """What pandas, Polars, R, Spark and NumPy call a column that has no name."""
    return bool(re.fullmatch(r"(f|column_?|_c|arr_|V|X)?\d", name, re.I))


def find_name(wanted: str | int, names: Sequence[str]) -> list[int]:
    for spelling in (str, str.strip, _plain):
        target = spelling(str(wanted))
        if found := [at for at, name in enumerate(names) if target and spelling(name) == target]:
            return found
    return []


def is_position(column: str | int) -> bool:
    return isinstance(column, int) or (column.isascii() and column.isdigit() and len(column) < 10)


def roles_as_given(
    place: str, columns: Columns, names: Sequence[str] | None, width: int, pairs_only: bool
) -> Roles:
    """A number is a position from 1. An empty third entry means clicks with a time."""

    def position(column: str | int) -> int | None:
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

    user, item, *rest = (position(column) for column in columns[: 2 if pairs_only else 4])
    assert user is not None and item is not None
    value, time = [*rest, None, None][:2]
    if len(rest) == 1 and value is not None and names:
        # Naming three columns must not silently change which duplicate is the latest.
        time = next((at for at in best_named("time", names) if at not in (user, item, value)), None)
    roles = Roles(user, item, value, time)
    if len(set(roles.positions())) < len(roles.positions()):
        raise DataError(f"{place}: columns (--columns) names one column twice.")
    return _with_clock(roles, names) if names and len(rest) == 1 else roles


def table_roles(
    place: str, names: Sequence[str], columns: Columns | None, pairs_only: bool = False
) -> Roles:
    """For tables whose columns always have names, even if only 0, 1, 2."""
    if columns is not None:
        return roles_as_given(place, columns, names, len(names), pairs_only)
    if names and names[-1] == "__index_level_0__":  # pandas saves the index of a filtered frame
        names = names[:-1]
    unnamed = all(map(is_unnamed, names))
    numbers = [name[-1:] for name in names]
    if unnamed and numbers in (["0", "1"], ["1", "2"], ["0", "1", "2"], ["1", "2", "3"]):
        return Roles(0, 1, 2 if len(names) == 3 and not pairs_only else None)
    return roles_by_name(place, names, pairs_only)
