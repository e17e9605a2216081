"""Warm starts and fold-in against training afresh, on real ratings that the caller supplies."""

from functools import partial

import numpy as np

import gpucf
from bench.accuracy import MODELS
from bench.harness import Bench, best_seconds

NEW_RATINGS = 0.05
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
                partial(kind, device="cpu", threads=bench.threads, choices=False),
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


def _is_by_new_user(ratings: gpucf.Ratings) -> np.ndarray:
    return (ratings.users.hashes() % NEW_USERS == 0)[ratings.user_rows()]
