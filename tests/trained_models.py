import copy
import csv
import io
from functools import cache

import gpucf
from tests.planted import FACTORS, planted_triples

KINDS = {
    "fpsgd": lambda: gpucf.FPSGD(factors=FACTORS, epochs=40, device="cpu"),
    "coclustering": lambda: gpucf.CoClustering(user_clusters=6, item_clusters=6, device="cpu"),
    "i-divergence": lambda: gpucf.CoClustering(
        user_clusters=6, item_clusters=6, divergence="i-divergence", device="cpu"
    ),
    "clicks": lambda: gpucf.FPSGD(factors=FACTORS, epochs=40, device="cpu"),
    "als": lambda: gpucf.ALS(factors=FACTORS, device="cpu"),
}
RATED = ["fpsgd", "coclustering", "i-divergence"]


def triples(kind="fpsgd"):
    """Users 0 to 299 and items 0 to 119, so that the two ranges partly overlap."""
    users, items, values = planted_triples(density=0.6 if kind not in RATED else 0.3)
    if kind not in RATED:
        return users[values > 3.6], items[values > 3.6]
    return users, items, values.clip(0.5, 6)


def new_ratings(kind, users, items, values):
    """A model of clicks takes no ratings."""
    return gpucf.Ratings.from_arrays(users, items, values if kind in RATED else None)


def ratings_of(kind="fpsgd"):
    return gpucf.Ratings.from_arrays(*triples(kind))


@cache
def _trained(kind):
    return KINDS[kind]().fit(ratings_of(kind), test_size=0.2)


def trained(kind="fpsgd"):
    """A model of one's own, which has seen all of `ratings_of(kind)` and learnt from 80%."""
    return copy.copy(_trained(kind))


def held_out(kind="fpsgd"):
    return ratings_of(kind).split(0.2, seed=0)[1]


def table(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))
