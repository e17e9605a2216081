"""Allow and deny lists: ids that hold for everyone, or pairs that hold for each user alone."""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from gpucf.data.columns import IdColumn
from gpucf.data.ids import IdMap
from gpucf.data.ratings import Ratings
from gpucf.data.roles.names import best_named, listed
from gpucf.errors import DataError
from gpucf.serving.id_arguments import given_ids, is_one_id
from gpucf.trained import seen
from gpucf.trained.model import TrainedModel
from gpucf.trained.seen import ItemLists, pair_keys
from gpucf.trained.unknown_zeros import check_zeros

log = logging.getLogger("gpucf")


class OwnLists:
    """A list of the model's item rows for each user who is asked for, made a batch at a time."""

    def __init__(self, lists: ItemLists, owners: np.ndarray, item_rows: np.ndarray) -> None:
        self._lists, self._owners, self._item_rows = lists, owners, item_rows.astype(np.int32)
        self.lengths = seen.lengths(lists, owners)
        self._is_same = np.array_equal(item_rows, np.arange(len(item_rows)))
        # Numbers and text are ordered differently.
        self._ascends = bool((np.diff(item_rows[item_rows >= 0]) > 0).all())

    def take(self, run: slice) -> ItemLists:
        owners = self._owners[run]
        if self._is_same:
            return self._lists.take(owners)
        lists = seen.renumbered(self._lists, owners, self._item_rows)
        return lists if self._ascends else ItemLists.of_keys(np.sort(lists.keys()), len(owners))


class Rules(NamedTuple):
    allowed: np.ndarray  # bool [items]: for everyone
    allow: OwnLists | None
    deny: OwnLists | None


def is_per_user(given: Any) -> bool:
    # A lazy frame would work its columns out if it were asked for them.
    return given is not None and (
        isinstance(given, Ratings | Mapping) or hasattr(type(given), "columns")
    )


def refuse_per_user(allow: Any, deny: Any) -> None:
    for name, given in ("allow", allow), ("deny", deny):
        if is_per_user(given):
            raise DataError(
                f"The {name} list (--{name}) is a table or a mapping of users and their items, "
                "which only recommend can apply. Give one column of ids."
            )


def allowed_rows(ids: IdMap, known: np.ndarray, allow: Any, deny: Any) -> np.ndarray:
    """`known`, narrowed by lists or sets of raw ids."""
    refuse_per_user(allow, deny)
    for name, given in ("allow", allow), ("deny", deny):
        if given is not None:
            rows = _rows_on(name, ids, given_ids(given, f"{name} list's id"))
            flags = np.zeros(len(ids), bool)
            flags[rows[rows >= 0]] = True
            known = known & (flags if name == "allow" else ~flags)
    return known


def own_lists(name: str, given: Any, model: TrainedModel, users: IdColumn) -> OwnLists:
    """The lists of `users`. They go by raw id, so they hold for users whom the model lacks too."""
    if isinstance(given, Ratings):
        owners, items = given.users, given.items
        lists = ItemLists(given.matrix.offsets, given.matrix.columns)
    else:
        columns = _of_mapping(name, given) if isinstance(given, Mapping) else _of_frame(name, given)
        owners, user_rows = IdMap.encode(columns[0], f"{name} list's user id")
        items, item_rows = IdMap.encode(columns[1], f"{name} list's item id")
        keys = pair_keys(user_rows, item_rows)
        keys.sort()
        lists = ItemLists.of_keys(keys, len(owners))
    strangers = np.flatnonzero(model.users.lookup(owners.column) < 0)
    check_zeros(f"{name} list's user ids", model.users, owners.column, strangers, least=1)
    places = owners.lookup(users)
    if name == "allow" and (absent := int(np.count_nonzero(places < 0))):
        counts = f"{absent:,} of the {len(places):,} users"
        log.warning("%s have no item on the allow list, so their lists are empty.", counts)
    elif len(owners) and len(strangers) == len(owners) and (places < 0).all():
        log.warning("No user of the %s list is known or asked for. Check their spelling.", name)
    return OwnLists(lists, places, _rows_on(name, model.items, items.column))


def _rows_on(name: str, ids: IdMap, given: IdColumn) -> np.ndarray:
    rows = ids.lookup(given)
    unknown = np.flatnonzero(rows < 0)
    check_zeros(f"{name} list's ids", ids, given, unknown, least=1)
    if name == "allow" and 0 < len(unknown) == len(rows):
        raise DataError(
            f"The allow list (--allow) of {len(rows):,} ids has none that the model knows. "
            "Check how its ids are spelled."
        )
    if len(unknown):
        level = logging.WARNING if len(unknown) > len(rows) / 2 else logging.INFO
        counts = f"{len(unknown):,} of the {len(rows):,} ids on the {name} list"
        log.log(level, "%s are unknown to the model, so are never listed.", counts)
    return rows


def _of_mapping(name: str, given: Mapping[Any, Any]) -> tuple[Any, Any]:
    users: list[Any] = []
    items: list[Any] = []
    for user, own in given.items():
        if is_one_id(own):  # it might as well map an item to its stock
            raise DataError(
                f"{name} maps {user!r} to {own!r}, but a mapping must give each user a list of "
                f"items. For ids that hold for everyone, pass list({name})."
            )
        items += own.tolist() if isinstance(own, np.ndarray) else own
        users += [user] * (len(items) - len(users))
    return users, given_ids(items, f"{name} list's item id")


def _of_frame(name: str, given: Any) -> tuple[Any, Any]:
    import narwhals

    frame = narwhals.from_native(given)
    frame = frame.collect() if isinstance(frame, narwhals.LazyFrame) else frame
    names = [str(label) for label in frame.columns]
    places = [best_named(side, names) for side in ("user", "item")]
    if any(len(found) != 1 for found in places):
        raise DataError(
            f'{name} is a frame with the columns {listed(names)}. Name two of them "user" and '
            '"item" or, for ids that hold for everyone, pass their column alone.'
        )
    users, items = (frame.get_column(frame.columns[at]).to_native() for (at,) in places)
    return users, items
