"""Reports ids that a model does not know, and refuses input that is swapped or all unknown."""

import logging
from typing import Any, NamedTuple

import numpy as np

from gpucf.data.ids import IdMap
from gpucf.data.ratings import Ratings
from gpucf.errors import DataError
from gpucf.trained.profile import SIDES, DataProfile, Pairs, trained_rows
from gpucf.trained.unknown_zeros import check_zeros

log = logging.getLogger("gpucf")
NEARLY_ALL, FEW = 0.95, 0.02
LEAST_EVIDENCE = 20  # pairs or ids; fewer may well all be new
SWAP_GAIN = 3  # how many times fewer pairs must be unknown when read the other way round
NEWCOMERS = "those are new"  # the one consequence for which unknown ids are to be expected


class KnownIds(NamedTuple):
    """One side of a model: its ids, and the evidence for each."""

    ids: IdMap
    counts: np.ndarray

    def has(self, ids: Any) -> np.ndarray:
        return trained_rows(self.ids.lookup(ids), self.counts) >= 0

    def check_spelling(self, side: str, ids: Any) -> None:
        unknown = np.flatnonzero(self.ids.lookup(ids) < 0)
        check_zeros(f"{side} ids", self.ids, ids, unknown, LEAST_EVIDENCE)

    def claims(self, ids: Any, other: "KnownIds") -> int:
        """How many distinct `ids` are known on this side, and not on the `other`."""
        return len(np.unique(self.ids.lookup(ids)[self.has(ids) & ~other.has(ids)]))

    def share_in(self, other: "KnownIds") -> float:
        """The share of the ratings whose id on this side is also an id of `other`."""
        return float(self.counts[other.has(self.ids.column)].sum() / self.counts.sum())


def known_ids(profile: DataProfile) -> tuple[KnownIds, KnownIds]:
    users, items = (KnownIds(profile.ids(side), profile.evidence(side)) for side in SIDES)
    return users, items


def check_unknown(
    what: str,
    pairs: int,
    users: int,
    items: int,
    either: int,
    *,
    consequence: str,
) -> None:
    """Of `pairs`, these many have an unknown user, an unknown item, and at least one of them."""
    if not either:
        return
    shares = (
        f"{users:,} ({users / pairs:.1%}) name an unknown user and "
        f"{items:,} ({items / pairs:.1%}) an unknown item"
    )
    if pairs >= LEAST_EVIDENCE and either >= NEARLY_ALL * pairs and min(users, items) > pairs / 2:
        raise DataError(
            f"Nearly all ids are unknown: of the {pairs:,} {what}, {shares}. Are the user and "
            "item columns swapped, or are the ids spelled another way? See columns (--columns)."
        )
    level = logging.WARNING if either > pairs / 2 and consequence != NEWCOMERS else logging.INFO
    log.log(level, "Of %s %s, %s; %s.", f"{pairs:,}", what, shares, consequence)


def check_pairs(
    what: str,
    users: KnownIds,
    items: KnownIds,
    user_ids: Any,
    item_ids: Any,
    pairs: int,
    unknown: int,
) -> None:
    """Refuse raw ids, `unknown` of whose pairs the model lacks, if the columns look swapped."""
    if unknown > FEW * pairs:
        swapped = users.has(item_ids) & items.has(user_ids)
        ids = user_ids, item_ids
        _refuse_swap(what, users, items, ids, pairs, unknown, int(np.count_nonzero(~swapped)))


def check_swapped(
    what: str, users: KnownIds, items: KnownIds, ratings: Ratings, unknown: int
) -> None:
    """`check_pairs` for `ratings`."""
    if unknown > FEW * len(ratings):
        ids = ratings.users.column, ratings.items.column
        swapped = np.repeat(items.has(ids[0]), np.diff(ratings.matrix.offsets))
        swapped &= users.has(ids[1])[ratings.matrix.columns]
        _refuse_swap(
            what, users, items, ids, len(ratings), unknown, int(np.count_nonzero(~swapped))
        )


def unknown_counts(pairs: Pairs) -> tuple[int, int, int]:
    """The last three counts that `check_unknown` takes."""
    users, items = pairs.users < 0, pairs.items < 0
    return int(users.sum()), int(items.sum()), int((users | items).sum())


def _refuse_swap(
    what: str,
    users: KnownIds,
    items: KnownIds,
    ids: tuple[Any, Any],
    pairs: int,
    unknown: int,
    unknown_if_swapped: int,
) -> None:
    """A new user's number may be an old item's, so a better fit the other way is not enough.

    If the columns are swapped, a share of the pairs is still known by chance. Honest pairs lose
    just that share when they are swapped, and a batch of newcomers has no known pairs at all.
    A few ids may fit either way by luck, however many pairs they are in.
    """
    if SWAP_GAIN * unknown_if_swapped > unknown:
        return
    if not (misplaced := items.claims(ids[0], users) + users.claims(ids[1], items)):
        return  # before the shares, which look up all of the model's ids
    by_chance = users.share_in(items) * items.share_in(users)
    if (
        (misplaced >= LEAST_EVIDENCE or not by_chance)
        and SWAP_GAIN * unknown_if_swapped <= (1 - by_chance) * pairs
        and pairs - unknown >= by_chance * pairs // 2
    ):
        raise DataError(
            f"The user and item columns look swapped: {unknown / pairs:.1%} of the {pairs:,} "
            f"{what} have an unknown id, but {unknown_if_swapped / pairs:.1%} the other way round. "
            "Give the users first, or name the columns with columns (--columns)."
        )


def check_listed(
    side: str, own: KnownIds, other: KnownIds, ids: Any, unknown: int, consequence: str
) -> None:
    """Report the `unknown` ones of a list of raw ids, and refuse a list of the other side's."""
    if not unknown:
        return
    own.check_spelling(side, ids)
    if (
        unknown >= max(LEAST_EVIDENCE, NEARLY_ALL * len(ids))
        and other.has(ids).mean() >= NEARLY_ALL
        and own.share_in(other) < FEW
    ):
        kind = "item" if side == "user" else "user"
        raise DataError(
            f"Nearly all of the {len(ids):,} {side}s are unknown, but are known as {kind}s. "
            f"Are the columns swapped? Give {side} ids."
        )
    level = logging.WARNING if unknown > len(ids) / 2 else logging.INFO
    counts = f"{unknown:,} of {len(ids):,} {side}s ({unknown / len(ids):.1%})"
    log.log(level, "%s are unknown to the model; %s.", counts, consequence)
