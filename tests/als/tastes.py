"""Choices as people make them: a few genres each, a long tail of items, and some regrets."""

from functools import cache

import numpy as np

import gpucf

GENRES, ITEMS, USERS = 8, 240, 600


def genre(items):
    return np.asarray(items, int) % GENRES


@cache
def choices():
    """Users, items and stars. Each user often tries one genre that they turn out to hate."""
    random = np.random.default_rng(0)
    fame, genres = 1 / (np.arange(ITEMS) // GENRES + 3.0), genre(range(ITEMS))
    users, items, stars = [], [], []
    for user in range(USERS):
        *loved, hated = random.choice(GENRES, 3, replace=False)
        is_loved = np.isin(genres, loved)
        chances = fame * (0.05 + is_loved + 0.6 * (genres == hated))
        count = min(8 + int(random.lognormal(2.6, 0.6)), 60)
        chosen = random.choice(ITEMS, count, replace=False, p=chances / chances.sum())
        liking = 3.3 + 1.2 * is_loved[chosen] - 2 * (genres[chosen] == hated)
        users += [user] * count
        items += chosen.tolist()
        stars += np.clip(np.round(2 * random.normal(liking, 0.5)) / 2, 0.5, 5).tolist()
    return np.array(users), np.array(items), np.array(stars)


def stars():
    return gpucf.Ratings.from_arrays(*choices())


def clicks():
    return gpucf.Ratings.from_arrays(*choices()[:2])


def als(**options):
    return gpucf.ALS(**{"factors": 16, "device": "cpu", "threads": 2, **options})


def fpsgd(**options):
    return gpucf.FPSGD(**{"factors": 8, "epochs": 5, "device": "cpu", "threads": 2, **options})
