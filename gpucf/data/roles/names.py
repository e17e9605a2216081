"""What a column's name says about its contents."""

import re
from collections.abc import Sequence

from gpucf.data.roles.cells import shown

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
_EVENTS = "play|listen|view|click"
# For each role, the names that it goes by. An earlier pattern wins over a later one.
# The last for the user and for the item hold the vague names.
_NAMES = {
    "user": [
        f"user{_KEY}|users?|uid",
        f"({_USERS})({_KEY}|s|name)?|({_VAGUE_USERS}){_KEY}",
        f"({_VAGUE_USERS})(name)?|(session|author){_KEY}?|u|row|rows",
    ],
    "item": [
        f"item{_KEY}|items?|iid",
        f"({_ITEMS})({_KEY}|s|name|title)?|({_VAGUE_ITEMS}){_KEY}",
        f"(parentasin|imdb|tmdb){_KEY}?|title{_KEY}|stockcode",
        f"{_VAGUE_ITEMS}|title|mid|pid|i|cols?|column",
    ],
    "rating": [
        f"(user|review|star|my|{_ITEMS})?{_SCORES}(value)?",
        f"values?|val|weight|counts?|({_EVENTS})(s|count)|quantity|qty|label|"
        "vote|preference|relevance|liked?|r|data",
        f"({_USERS}|{_VAGUE_ITEMS}|overall|given|your){_SCORES}(value)?|{_SCORES}given",
    ],
    "time": [
        "(unix|review|rating|event)*(timestamp|tstamp|ts)(ms|utc)?|unix(review)?time|epoch",
        "(review|rating|event)?datetime|(rated|updated)(at|on)?",
        "(review|rating|event)?date|dated?rated|created(at|on)?|day",
        "(review|rating|event)?time|t",
    ],
}
ROLES = tuple(_NAMES)
_PATTERNS = {role: [re.compile(name) for name in names] for role, names in _NAMES.items()}
# Each of these is searched for in a name's words.
_EVENT_KEY = re.compile(f"^(review|rating|interaction|event|transaction|order|invoice) ?{_KEY}$")
_NO_ID = re.compile(
    "(^| )(age|gender|sex|occupation|year|price|zip ?(code)?|country|location|genres?|"
    "category|headline|comments?|text|review|summary|description|body|notes?|feedback)$"
)
_COUNT = re.compile(
    rf"\b(counts?|cnt|quantity|qty|units|({_EVENTS}|purchase|order|visit|stream)(s|counts?))\b"
)
_EVENT_KIND = re.compile("(user)?(event|action|behaviou?r|interaction|activity)(type|name|kind)?")
_TIME = re.compile(r"date|time|\b(at|on|ts|modified)\b")
_EVENT_TIME = re.compile(rf"\b({_EVENTS}|order|invoice|purchase|transaction|review|watch|visit)")
_ATTRIBUTE_DATE = re.compile(
    r"release|publication|premiere|launch|expir|birth|\bdob\b|sign(ed)? ?up|regist|\bjoin|since"
)


def plain(name: str) -> str:
    """Drops case, punctuation, a unit in brackets and a type after a colon."""
    return re.sub(r"(?<=\w) ?(\(.*\)|\[.*\]|:[a-z_]+)$|[\W_]", "", name[:200].strip().casefold())


def _words(name: str) -> str:
    """Both "PlayCount" and "play_count" give "play count"."""
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name[:200]).strip().casefold()


def _matches(role: str, names: Sequence[str]) -> list[int]:
    spelled = [plain(name) for name in names]
    for pattern in _PATTERNS[role]:
        if found := [at for at, name in enumerate(spelled) if pattern.fullmatch(name)]:
            return found
    return []


def roles_named(names: Sequence[str]) -> int:
    """How many of the four roles have a name among `names`."""
    return sum(bool(_matches(role, names)) for role in ROLES)


def adds_role(name: str, names: Sequence[str]) -> bool:
    return roles_named([*names, name]) > roles_named(names)


def best_named(role: str, names: Sequence[str]) -> list[int]:
    """The columns with the best name for `role`. movie_id wins over movie_title."""
    found = _matches(role, names)
    found = [at for at in found if not is_label(names[at])] or found
    keys = [at for at in found if re.search(f"{_KEY}$", plain(names[at]))]
    stems = {re.sub(f"{_KEY}$", "", plain(names[at])) for at in found}
    return keys if keys and len(stems) == 1 else found


def ratings_of_ids(names: Sequence[str]) -> list[int]:
    """The columns that are named as Hostel_Rating is beside Hostel_Id."""
    stems = {re.sub(f"{_KEY}$", "", plain(name)) for name in names if is_key(name)}
    rated = (re.fullmatch(f"(.+?){_SCORES}", plain(name)) for name in names)
    return [at for at, found in enumerate(rated) if found and found[1] in stems]


def is_vague(role: str, name: str) -> bool:
    """As "title" is for the item, since it may be a review's."""
    return bool(_PATTERNS[role][-1].fullmatch(plain(name)))


def is_certain(role: str, name: str) -> bool:
    """As "item" and "movie_id" are. An "artist" may only describe the item."""
    is_best = _PATTERNS[role][0].fullmatch(plain(name))
    return bool(is_best or (is_key(name) and not is_vague(role, name)))


def is_label(name: str) -> bool:
    """As movie_title is, which two items may share."""
    return plain(name).endswith(("name", "title"))


def is_key(name: str) -> bool:
    return bool(re.search(rf"\b{_KEY}$|(?<!pa)(?<!val)id$|^id\b", _words(name)))


def is_event_key(name: str) -> bool:
    return bool(_EVENT_KEY.search(_words(name)))


def is_no_id(name: str) -> bool:
    return is_event_key(name) or bool(_NO_ID.search(_words(name)))


def is_weight(name: str) -> bool:
    return "weight" in _words(name)


def is_count(name: str) -> bool:
    return bool(_COUNT.search(_words(name)))


def is_quantity(name: str) -> bool:
    return plain(name) in ("quantity", "qty")


def event_columns(names: Sequence[str]) -> list[int]:
    """The columns that are named like a kind of event. event_type wins over event."""
    found = {at: m for at, name in enumerate(names) if (m := _EVENT_KIND.fullmatch(plain(name)))}
    return [at for at, match in found.items() if match[3]] or list(found)


def is_date_name(name: str) -> bool:
    return "date" in _words(name).split()


def suggests_time(name: str) -> bool:
    return bool(_TIME.search(_words(name)))


def is_event_time(name: str) -> bool:
    """Whether a column of dates says when the user acted, as order_date does."""
    return bool(_EVENT_TIME.search(_words(name)))


def is_attribute_date(name: str) -> bool:
    """Whether a column of dates describes the item or the user, as release_date does."""
    return bool(_ATTRIBUTE_DATE.search(_words(name)))


def is_index(name: str) -> bool:
    return plain(name) in ("", "index", "unnamed0", "indexlevel0", "rowid")


def is_unnamed(name: str) -> bool:
    """What pandas, Polars, R, Spark and NumPy call a column that has no name."""
    return bool(re.fullmatch(r"(f|column_?|_c|arr_|V|X)?\d", name, re.I))


def find_name(wanted: str | int, names: Sequence[str]) -> list[int]:
    for spelling in (str, str.strip, plain):
        target = spelling(str(wanted))
        if found := [at for at, name in enumerate(names) if target and spelling(name) == target]:
            return found
    return []


def is_position(column: str | int) -> bool:
    return isinstance(column, int) or (column.isascii() and column.isdigit() and len(column) < 10)


def listed(names: Sequence[str]) -> str:
    return ", ".join(map(shown, names[:8])) + (", ..." if len(names) > 8 else "")
