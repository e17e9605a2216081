"""Co-clustering with 16 x 16 clusters, beside Surprise's and beside an epoch of LIBMF."""

import statistics
from functools import partial
from importlib.util import find_spec

import gpucf
from bench import libmf
from bench.datasets import Dataset
from bench.harness import GPUCF, Bench, best_seconds, run_command, seconds

EPOCHS = 20
DIVERGENCES = ("euclidean", "i-divergence")
SURPRISES_LIMIT = 2_000_000  # ratings; it takes minutes on more


def run(bench: Bench) -> None:
    for folder in bench.real:
        _beside_surprise(bench, folder.name, gpucf.read_ratings(folder / "train.txt"))
    for dataset in bench.datasets(*([] if bench.real else ["ml1m"]), "netflix"):
        ratings = dataset.ratings()
        if len(ratings) <= SURPRISES_LIMIT:
            _beside_surprise(bench, f"{dataset.name} shape", ratings)
        else:
            _beside_libmf(bench, dataset, ratings)
            del ratings
            _memory(bench, dataset)


def _fit(bench: Bench, ratings: gpucf.Ratings, **options: object) -> gpucf.CoClustering:
    return gpucf.CoClustering(device="cpu", threads=bench.threads, choices=False, **options).fit(
        ratings
    )


def _beside_surprise(bench: Bench, name: str, ratings: gpucf.Ratings) -> None:
    fit = partial(_fit, bench, ratings)
    fixed, automatic = best_seconds(partial(fit, epochs=EPOCHS), fit, rounds=4)
    users, items, values = ratings.to_arrays()
    [predicting] = best_seconds(partial(fit().predict, users[::-1].copy(), items))
    peer_fit = peer_predicting = None
    if find_spec("surprise"):
        import pandas as pd
        import surprise

        frame = pd.DataFrame({"user": users, "item": items, "rating": values})
        reader = surprise.Reader(rating_scale=(values.min(), values.max()))
        data = surprise.Dataset.load_from_df(frame, reader).build_full_trainset()
        peer = surprise.CoClustering(n_cltr_u=16, n_cltr_i=16, n_epochs=EPOCHS)
        peer_fit = seconds(partial(peer.fit, data))
        pairs = list(zip(users[::-10].tolist(), items[::10].tolist(), strict=True))
        peer_predicting = (
            1e9 * seconds(lambda: [peer.predict(*pair) for pair in pairs]) / len(pairs)
        )
    else:
        bench.skip("Surprise is not installed (pip install scikit-surprise)")
    bench.record(f"{name}: fit, {EPOCHS} epochs", fixed, "s", "Surprise", peer_fit)
    bench.record(f"{name}: fit, no options", automatic, "s", "Surprise", peer_fit)
    a_pair = 1e9 * predicting / len(users)
    bench.record(f"{name}: predict, a pair", a_pair, "ns", "Surprise", peer_predicting)


def _beside_libmf(bench: Bench, dataset: Dataset, ratings: gpucf.Ratings) -> None:
    peer = libmf.train(bench, dataset.text(), 32, 4).epoch_seconds if bench.libmf else None
    if peer is None:
        bench.skip("LIBMF was not given (--libmf)")
    for divergence in DIVERGENCES:
        model = _fit(bench, ratings, epochs=EPOCHS, divergence=divergence)
        name, spent = f"{dataset.name} shape, {divergence}", model.summary["seconds"]
        iteration = statistics.median(epoch.seconds for epoch in model.history)
        bench.record(f"{name}: an iteration", iteration, "s", "LIBMF's epoch, 32 factors", peer)
        bench.record(f"{name}: fit, {EPOCHS} epochs", spent["total"] - spent["compile"], "s")


def _memory(bench: Bench, dataset: Dataset) -> None:
    train = *GPUCF, "train", dataset.text(), "--device", "cpu", "--threads", bench.threads
    ours, theirs = (
        run_command(*train, "--epochs", 2, "--no-choices", *flags).peak_gb
        for flags in (["--algorithm", "coclustering"], ["--factors", 128])
    )
    bench.record(f"{dataset.name} shape: peak memory", ours, "GB", "FPSGD, 128 factors", theirs)
