"""Times the use of a model beside implicit, Surprise and LIBMF, and the program's start-up.

The first two come from `pip install implicit scikit-surprise`.
"""

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import gpucf
from bench.datasets import Dataset
from bench.harness import GPUCF, Bench, best_seconds, run_command

EPOCHS = 12  # top-N passes over unlikely items, so its time depends on a real training


def run(bench: Bench) -> None:
    for part in (top, rules, predict, commands, start):
        part(bench)


def _model_file(bench: Bench, data: Dataset, factors: int) -> Path:
    path = bench.keep / f"serving-{data.name}-{data.seed}-{factors}.npz"
    if not path.exists():
        model = gpucf.FPSGD(factors=factors, epochs=EPOCHS, choices=False, threads=bench.threads)
        model.fit(data.ratings()).save(path)
    return path


def top(bench: Bench) -> None:
    """implicit gets the same factors and seen lists, and its better number of BLAS threads."""
    if not find_spec("implicit"):
        bench.skip("top-N needs implicit")
        return
    from implicit.cpu.als import AlternatingLeastSquares
    from scipy.sparse import csr_matrix

    data, factors = bench.datasets("ml10m")[0], bench.factors(64)[0]
    model = gpucf.load(_model_file(bench, data, factors), device="cpu", threads=bench.threads)
    assert isinstance(model, gpucf.FPSGD) and model.trained.seen
    offsets, items = model.trained.seen
    seen = csr_matrix((np.ones(len(items), np.float32), items.astype(np.int32), offsets))
    with threadpool_limits(1):
        peer = AlternatingLeastSquares(factors=factors, num_threads=bench.threads)
    peer.user_factors, peer.item_factors = model.user_factors, model.item_factors
    rows = np.arange(len(model.user_ids))
    sample = rows[:: len(rows) // 2000 + 1].tolist()
    some = [(row, int(model.user_ids[row]), seen[row]) for row in sample]

    def limited(blas_threads: int, call: Callable[[], object]) -> None:
        with threadpool_limits(blas_threads):
            call()

    def compare(own: Callable[[], object], theirs: Callable[[], object]) -> tuple[float, float]:
        settings = (partial(limited, threads, theirs) for threads in {1, bench.threads})
        ours, *others = best_seconds(own, *settings, rounds=2)
        return ours, min(others)

    ours, theirs = compare(model.recommend, lambda: peer.recommend(rows, seen))
    measure = f"top 10 for all users, {data.name} shape, {factors} factors"
    bench.record(measure, len(rows) / ours, "users/s", "implicit", len(rows) / theirs)
    ours, theirs = compare(
        lambda: [model.recommend(user) for _, user, _ in some],
        lambda: [peer.recommend(row, own) for row, _, own in some],
    )
    scale = 1e6 / len(some)
    bench.record("top 10 for one user", ours * scale, "µs", "implicit", theirs * scale)


def rules(bench: Bench) -> None:
    """Streams to Parquet with lists for each user, which are in memory, beside plain ones."""
    data, factors = bench.datasets("ml10m")[0], bench.factors(64)[0]
    model = gpucf.load(_model_file(bench, data, factors), device="cpu", threads=bench.threads)
    users, random = model.user_ids, np.random.default_rng(0)

    def stream(**rule: gpucf.Ratings) -> None:
        batches = model.stream_recommendations(**rule)
        gpucf.write_table(batches, bench.scratch / "top.parquet", threads=bench.threads)

    for name, length in ("deny", 20), ("allow", 20), ("allow", 200), ("allow", 1000):
        items = random.choice(model.item_ids, len(users) * length)
        rule = {name: gpucf.Ratings.from_arrays(users.repeat(length), items)}
        plain, ruled = best_seconds(stream, partial(stream, **rule))
        measure = f"top 10 for all users, {name} {length:,} items each, over plain lists"
        bench.record(measure, ruled / plain, "times")


def predict(bench: Bench) -> None:
    """Surprise's time for a pair does not depend on its training, so that is kept short."""
    if not find_spec("surprise"):
        bench.skip("batch prediction needs Surprise")
        return
    import pandas as pd
    import surprise

    data, factors = bench.datasets("ml10m")[0], bench.factors(64)[0]
    model = gpucf.load(_model_file(bench, data, factors), device="cpu", threads=bench.threads)
    users, items, values = data.triples("test")
    frame = pd.DataFrame({"user": users, "item": items, "rating": values})
    known = surprise.Dataset.load_from_df(frame, surprise.Reader()).build_full_trainset()
    peer = surprise.SVD(n_factors=factors, n_epochs=1).fit(known)
    pairs = list(zip(users.tolist(), items.tolist(), strict=True))

    def one_by_one() -> None:
        for user, item in pairs:
            peer.predict(user, item)

    times = best_seconds(lambda: model.predict(users, items), one_by_one)
    ours, theirs = (spent / len(pairs) * 1e6 for spent in times)
    bench.record(f"prediction in a batch of {len(pairs):,}", ours, "µs", "Surprise", theirs)


def commands(bench: Bench) -> None:
    data = bench.datasets("netflix")[0]
    path, pairs = _model_file(bench, data, bench.factors(128)[0]), data.text("test")
    where = "--device", "cpu", "--threads", bench.threads, "--output"
    words = *GPUCF, "predict", path, pairs, *where, bench.scratch / "predictions.csv"
    ours, theirs = min(run_command(*words).seconds for _ in range(2)), None
    if bench.libmf:
        if not (exported := path.with_suffix(".libmf")).exists():
            model = gpucf.load(path, seen=False)
            assert isinstance(model, gpucf.FPSGD)
            model.export_libmf(exported)
        output = bench.scratch / "predictions.txt"
        theirs = run_command(bench.libmf / "mf-predict", pairs, exported, output).seconds
    bench.record(f"predict command, {data.name} shape", ours, "s", "LIBMF", theirs)
    listed = run_command(*GPUCF, "recommend", path, *where, bench.scratch / "top.parquet")
    bench.record("recommend command, all users", listed.seconds, "s")
    beyond = listed.peak_gb - path.stat().st_size / 1e9
    bench.record("its peak memory, less the model file's size", beyond, "GB")


def start(bench: Bench) -> None:
    ratings = bench.datasets("ml100k")[0].text()
    train = *GPUCF, "train", ratings, "--device", "cpu", "--output", bench.scratch / "small.npz"
    imports = sys.executable, "-c", "import numba, numpy, pyarrow"
    calls = (partial(run_command, *words) for words in (imports, (*GPUCF, "--help"), train))
    base, helped, warm = best_seconds(*calls)
    with tempfile.TemporaryDirectory() as empty:
        cold = run_command(*train, NUMBA_CACHE_DIR=empty).seconds
    bench.record("importing numba, NumPy and Arrow", base, "s")
    for measure, spent in {
        "--help": helped,
        "a warm train": warm,
        "compiling": cold - warm,
    }.items():
        bench.record(measure, spent, "s")
        bench.record(f"{measure}, over that time", spent / base, "times")
