"""Weighted ALS and the choice model beside implicit's ALS: sweeps, lists and visitors.

Lists are judged by NDCG at 20. Of ratings, a hit is one of the top 40% of the training values.
"""

import logging
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import gpucf
from bench.harness import GPUCF, Bench, best_seconds, run_command, seconds
from gpucf.data.matrix import RatingMatrix
from gpucf.evaluation.metrics import ranking_sums
from gpucf.trained.seen import ItemLists, pair_keys

LENGTH, LIKED, DISLIKED = 20, 0.6, 0.15
PEER_GRID = list(product((3, 10, 30), (10, 30, 100)))  # alpha and regularization
PEER_WIDTH, PEER_SWEEPS = 256, 15
VISITOR_SHARE, VISITOR_CLICKS, MOST_VISITORS = 0.1, (1, 3, 10), 1000


def _has_peer(bench: Bench) -> bool:
    if not find_spec("implicit"):
        bench.skip("it needs implicit")
    return bool(find_spec("implicit"))


def _as_clicks(ratings: gpucf.Ratings) -> gpucf.Ratings:
    matrix = replace(ratings.matrix, values=np.ones(len(ratings), np.float32))
    return replace(ratings, matrix=matrix, has_values=False, has_counts=False)


def _sparse(matrix: RatingMatrix) -> Any:
    from scipy.sparse import csr_matrix

    shape = matrix.user_count, matrix.item_count
    return csr_matrix((matrix.values, matrix.columns.astype(np.int32), matrix.offsets), shape)


def _peer(
    bench: Bench, clicks: Any, factors: int, sweeps: int, setting: tuple[int, int] = (10, 30)
) -> tuple[Any, list[float]]:
    """implicit, on one BLAS thread as it asks, and the seconds of each sweep."""
    from implicit.cpu.als import AlternatingLeastSquares

    times: list[float] = []
    with threadpool_limits(1, "blas"):
        peer = AlternatingLeastSquares(
            factors, setting[1], setting[0], iterations=sweeps, num_threads=bench.threads,
            random_state=0,
        )  # fmt: skip
        peer.fit(clicks, show_progress=False, callback=lambda _, spent, __: times.append(spent))
    return peer, times


def _als(bench: Bench, **options: Any) -> gpucf.ALS:
    return gpucf.ALS(device="cpu", threads=bench.threads, **options)


def _read(folder: Path) -> list[gpucf.Ratings]:
    return [gpucf.read_ratings(folder / f"{part}.txt") for part in ("train", "test")]


def sweeps(bench: Bench) -> None:
    if not _has_peer(bench):
        return
    sources = {folder.name: lambda folder=folder: _read(folder)[0] for folder in bench.real}
    sources |= {data.name: data.ratings for data in bench.datasets("ml10m", "netflix", "longtail")}
    for name, source in sources.items():
        clicks = _as_clicks(source())
        for factors in bench.factors(32, 128):
            history = _als(bench, factors=factors, epochs=3).fit(clicks).history
            theirs = _peer(bench, _sparse(clicks.matrix), factors, 2)[1]
            ours = min(epoch.seconds for epoch in history[1:])
            bench.record(f"{name}, {factors} factors", ours, "s", "implicit", min(theirs))


def lists(bench: Bench) -> None:
    """Through the command, with no options."""
    for folder in bench.real:
        (train, test), path = _read(folder), bench.scratch / "lists.npz"
        command = *GPUCF, "train", folder / "train.txt", "--output", path
        spent = best_seconds(partial(run_command, *command), rounds=2)[0]
        model, values = gpucf.load(path), train.matrix.values
        is_rated = model.trained.liking and model.trained.liking.kind == "ratings"
        least = float(np.quantile(values, LIKED)) if is_rated else None
        scores = model.evaluate(test, n=LENGTH, relevant=least)
        both = scores["ndcg_at_20"], scores["baseline_ndcg_at_20"]
        bench.record(f"{folder.name}, NDCG (popularity {both[1]:.4f})", both[0], "")
        bench.record(f"{folder.name}, the command", spent, "s")
        if is_rated:
            hated = test.select(test.matrix.values <= np.quantile(values, DISLIKED))
            width = model.trained.learners[-1].chosen_options()["factors"]
            ours, plain = (
                _recall(one, hated)
                for one in (model, _als(bench, factors=width).fit(_as_clicks(train)))
            )
            bench.record(f"{folder.name}, recall of dislikes", ours, "", "as clicks", plain)


def _recall(model: gpucf.Model[Any], pairs: gpucf.Ratings) -> float:
    return float(model.evaluate(pairs, n=LENGTH, relevant=-1e30)["recall_at_20"])


def _means(top: np.ndarray, profile: Any, wanted: gpucf.Ratings) -> list[float]:
    """Precision, recall and NDCG of lists for all users of `profile`."""
    pairs = profile.align(wanted)
    keys = np.sort(pair_keys(pairs.users[pairs.known], pairs.items[pairs.known]))
    sums = ranking_sums(top, ItemLists.of_keys(keys, len(top)))
    return list(sums[:-1] / sums[-1])


def time_to_ndcg(bench: Bench) -> None:
    """implicit is tuned on the test part. Each side then runs the fewest sweeps that do."""
    for folder in bench.real if _has_peer(bench) else ():
        train, test = map(_as_clicks, _read(folder))
        clicks, profile = _sparse(train.matrix), _als(bench, epochs=1).fit(train).trained

        def peer_score(sweeps: int, setting: tuple[int, int]) -> tuple[float, float]:
            began = perf_counter()
            peer = _peer(bench, clicks, PEER_WIDTH, sweeps, setting)[0]  # noqa: B023
            spent = perf_counter() - began
            top = peer.recommend(np.arange(clicks.shape[0]), clicks, N=LENGTH)[0]  # noqa: B023
            return _means(top, profile, test)[2], spent  # noqa: B023

        setting = max(PEER_GRID, key=lambda one: peer_score(4, one))
        goal, whole = peer_score(PEER_SWEEPS, setting)
        bench.record(f"{folder.name}, implicit's NDCG at {setting}", goal, "")
        scores = (peer_score(count, setting) for count in range(1, PEER_SWEEPS + 1))
        soonest = next(spent for score, spent in scores if score >= 0.99 * goal)
        ours = min(_first_to(bench, train, test, profile, goal, width) for width in (64, 128, 256))
        bench.record(f"{folder.name}, to that NDCG", ours, "s", "implicit's fit", whole)
        bench.record(f"{folder.name}, to that NDCG", ours, "s", "implicit, to 99%", soonest)
        alone = seconds(partial(_als(bench).fit, train))
        bench.record(f"{folder.name}, fit with no options", alone, "s", "implicit's fit", whole)


def _first_to(
    bench: Bench, train: gpucf.Ratings, test: gpucf.Ratings, profile: Any, goal: float, width: int
) -> float:
    for count in range(1, 7):
        model = _als(bench, factors=width, epochs=count)
        spent = best_seconds(partial(model.fit, train), rounds=2)[0]
        top = profile.items.lookup(model.recommend(n=LENGTH)[0].ravel()).reshape(-1, LENGTH)
        if _means(top, profile, test)[2] >= goal:
            print(f"  {width} factors reach it in {count} sweeps")
            return spent
    return np.inf


def visitors(bench: Bench) -> None:
    """A tenth of the users are left out of training. Each shows a few clicks, and hides more."""
    for folder in bench.real if _has_peer(bench) else ():
        everyone, random = _as_clicks(_read(folder)[0]), np.random.default_rng(0)
        is_visitor = random.random(len(everyone.users)) < VISITOR_SHARE
        train = everyone.select(~is_visitor[everyone.user_rows()])
        logging.disable(logging.WARNING)  # of the items that only visitors have
        model, offsets = _als(bench).fit(train), everyone.matrix.offsets
        width, clicks = model.item_factors.shape[1], _sparse(train.matrix)
        peers = [_peer(bench, clicks, min(width, PEER_WIDTH), 6, one)[0] for one in PEER_GRID]
        own = [
            random.permutation(everyone.matrix.columns[offsets[user] : offsets[user + 1]])
            for user in np.flatnonzero(is_visitor & (np.diff(offsets) > max(VISITOR_CLICKS)))
        ][:MOST_VISITORS]
        for count in VISITOR_CLICKS:
            shown = [np.sort(items[:count]) for items in own]
            asked = [everyone.items.take(items).tolist() for items in shown]
            rows = [
                _sparse(
                    RatingMatrix(np.array([0, count]), items, np.ones(count, "f"), clicks.shape[1])
                )
                for items in shown
            ]
            ours = _served(lambda ids: model.recommend_from(ids)[0], asked)  # noqa: B023
            ours = [everyone.items.lookup(ids) for ids in ours[0]], ours[1]
            with threadpool_limits(1, "blas"):
                theirs = [_served(partial(_peer_list, peer), rows) for peer in peers]
            precision, *others = (
                np.mean(
                    [
                        np.isin(top, items[count:]).mean()
                        for top, items in zip(tops, own, strict=True)
                    ]
                )
                for tops, _ in (ours, *theirs)
            )
            name = f"{folder.name}, {count} clicks"
            bench.record(f"{name}, P@10 (implicit's best {max(others):.4f})", precision, "")
            bench.record(
                f"{name}, a call", ours[1], "µs", "implicit", min(one[1] for one in theirs)
            )


def _peer_list(peer: Any, row: Any) -> np.ndarray:
    return peer.recommend(0, row, N=10, recalculate_user=True)[0]


def _served(serve: Any, requests: list[Any]) -> tuple[list[np.ndarray], float]:
    serve(requests[0])
    began = perf_counter()
    answers = [serve(request) for request in requests]
    return answers, 1e6 * (perf_counter() - began) / len(requests)
