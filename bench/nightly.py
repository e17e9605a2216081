"""Warm starts and fold-in against training afresh, on real ratings that the caller supplies."""

from functools import partial

import numpy as np

import gpucf
from bench.accuracy import MODELS
from bench.harness import Bench, best_seconds

NEW_RATINGS = 0.05
NIGHTS, FIRST_NIGHT = 30, 30_000  # ratings
NEW_USERS = 10  # one in this many


def run(bench: Bench) -> None:
    if not bench.real:
        bench.skip("it needs --real, with folders that each hold train.txt and test.txt")
    for folder in bench.real:
        train, test = (gpucf.read_ratings(folder / f"{part}.txt") for part in ("train", "test"))
        known, arriving = train.divide(_is_by_new_user(train))
        theirs = test.select(_is_by_new_user(test))
        for name, kind in MODELS.items():
            label, make = (
                f"{folder.name}, {name}",
                partial(kind, device="cpu", threads=bench.threads),
            )
            old, warm, cold = make().fit(train.split(NEW_RATINGS, seed=1)[0]), make(), make()
            spent = best_seconds(partial(warm.fit, train, warm_start=old), partial(cold.fit, train))
            bench.record(f"{label}, warm start", spent[0], "s", "cold", spent[1])
            errors = [model.evaluate(test)["rmse"] for model in (warm, cold)]
            bench.record(f"{label}, warm start", errors[0], "RMSE", "cold", errors[1])
            errors = [
                m.evaluate(theirs)["rmse"] for m in (make().fit(known).update(arriving), cold)
            ]
            bench.record(f"{label}, folded-in users", errors[0], "RMSE", "retrained", errors[1])


def thirty_nights(bench: Bench) -> None:
    """A site grows to all of its ratings, or has them from the start, and only ever starts warm."""
    make = partial(gpucf.FPSGD, device="cpu", threads=bench.threads)
    for folder in bench.real:
        train, test = (gpucf.read_ratings(folder / f"{part}.txt") for part in ("train", "test"))
        cold = make().fit(train, test=test).summary
        for first, epochs in (
            (FIRST_NIGHT, None),
            (FIRST_NIGHT, 1),
            (len(train), 1),
            (len(train), 200),
        ):
            shares = np.linspace(min(first / len(train), 1), 1, NIGHTS + 1).clip(max=1 - 1e-9)
            model = make(epochs=epochs).fit(train.split(shares[0], seed=1)[1])
            for share in shares[1:]:
                model = make().fit(train.split(share, seed=1)[1], warm_start=model)
            label = f"{folder.name}, from {first:,} ratings and {epochs or 'default'} epochs"
            bench.record(label, model.evaluate(test)["rmse"], "RMSE", "cold", cold["test_rmse"])


def _is_by_new_user(ratings: gpucf.Ratings) -> np.ndarray:
    return (ratings.users.hashes() % NEW_USERS == 0)[ratings.user_rows()]
