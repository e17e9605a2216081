"""Synthetic star ratings with the skew of real ones, for the demo and the benchmarks."""

from typing import NamedTuple

import numpy as np

from gpucf.data.ratings import Ratings

RANK = 32
BATCH = 1 << 18


class Shape(NamedTuple):
    users: int
    items: int
    ratings: int
    user_skew: float = 1.0  # the log-normal spread of user activity
    item_skew: float = 1.5  # and of item popularity


DEMO = Shape(users=10_000, items=2_000, ratings=1_000_000)


def _shares(random: np.random.Generator, count: int, skew: float, top: float) -> np.ndarray:
    weights = np.exp(skew * np.clip(random.standard_normal(count), -2, top))
    return weights / weights.sum()


def _cells(random: np.random.Generator, shape: Shape) -> np.ndarray:
    """Distinct values of user * items + item, in random order."""
    if shape.ratings > shape.users * shape.items // 2:
        raise ValueError(f"{shape} is too dense to draw by rejection.")
    activity = _shares(random, shape.users, shape.user_skew, top=4.5)
    popularity = _shares(random, shape.items, shape.item_skew, top=2.9)
    cells = np.empty(0, np.int64)
    while len(cells) < shape.ratings:
        draws = 2 * (shape.ratings - len(cells)) + 1024
        items = np.repeat(
            np.arange(shape.items, dtype=np.int32), random.multinomial(draws, popularity)
        )
        random.shuffle(items)
        row_starts = np.arange(shape.users) * shape.items
        cells = np.append(cells, np.repeat(row_starts, random.multinomial(draws, activity)) + items)
        cells.sort()
        cells = cells[np.diff(cells, prepend=-1) > 0]
    random.shuffle(cells)
    return cells[: shape.ratings]


def synthetic_triples(shape: Shape, seed: int = 0) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Users, items and stars from 1 to 5: biases, a low-rank signal and noise, rounded."""
    random = np.random.default_rng(seed)
    users, items = (ids.astype(np.int32) for ids in np.divmod(_cells(random, shape), shape.items))
    strengths = 1 / np.sqrt(np.arange(1, RANK + 1, dtype=np.float32))
    strengths *= 0.55 / np.linalg.norm(strengths)
    tastes = random.standard_normal((shape.users, RANK), np.float32) * strengths
    traits = random.standard_normal((shape.items, RANK), np.float32)
    generosity, quality = (
        random.normal(0, 0.42, shape.users),
        random.normal(3.65, 0.45, shape.items),
    )
    stars = np.empty(shape.ratings, np.float32)
    for start in range(0, shape.ratings, BATCH):
        user, item = users[start : start + BATCH], items[start : start + BATCH]
        expected = generosity[user] + quality[item] + np.vecdot(tastes[user], traits[item])
        stars[start : start + BATCH] = np.clip(np.rint(random.normal(expected, 0.78)), 1, 5)
    return users, items, stars


def demo_ratings(threads: int | None = None) -> Ratings:
    return Ratings.from_arrays(*synthetic_triples(DEMO), threads=threads)
