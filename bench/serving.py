"""Times the use of a model beside its peers, on synthetic data, with the same threads.

    pip install implicit scikit-surprise
    python bench/serving.py [top predict command memory start] [--libmf FOLDER] [--keep FOLDER]

`--libmf` is the folder that holds LIBMF's mf-predict. `--keep` saves the models for the next run.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import gpucf
from gpucf.data.synthetic import Shape, synthetic_triples
from gpucf.resources import usable_cores

SMALL = Shape(610, 9_724, 100_836, 1.2, 1.5)  # as MovieLens' small set
MEDIUM = Shape(69_878, 10_677, 10_000_054, 1.2, 2.0)  # as MovieLens 10M
LARGE = Shape(480_189, 17_770, 100_480_507, 1.5, 2.3)  # as the Netflix Prize
GPUCF = [sys.executable, "-m", "gpucf"]


def best_seconds(*calls, rounds=3):
    """The quickest round of each call. They take turns, so that drift hits all alike."""

    def seconds(call):
        began = time.perf_counter()
        call()
        return time.perf_counter() - began

    return np.min([[seconds(call) for call in calls] for _ in range(rounds)], axis=0)


def show(measure, ours, peer, theirs):
    print(f"{measure:<44}{ours:>11,.3f}   {peer} {theirs:,.3f}: {theirs / ours:.2f} times ours")


def command(*words):
    return lambda: subprocess.run(list(map(str, words)), check=True, capture_output=True)


def model_file(folder, name, shape, **options):
    if not (path := folder / f"{name}.npz").exists():
        gpucf.FPSGD(**options).fit(gpucf.Ratings.from_arrays(*synthetic_triples(shape))).save(path)
    return path


def medium_model(folder):
    return gpucf.load(model_file(folder, "medium", MEDIUM, factors=64, epochs=20), device="cpu")


def large_model(folder):
    return model_file(folder, "large", LARGE, factors=128, epochs=20)


def random_pairs(model, count):
    random = np.random.default_rng(0)
    return random.choice(model.user_ids, count), random.choice(model.item_ids, count)


def top(options):
    """implicit gets the same factors and seen lists, and its better setting of BLAS threads."""
    from implicit.cpu.als import AlternatingLeastSquares
    from scipy.sparse import csr_matrix

    model, threads = medium_model(options.keep), usable_cores()
    offsets, items = model.knowledge.seen
    seen = csr_matrix((np.ones(len(items), np.float32), items.astype(np.int32), offsets))
    with threadpool_limits(1):
        peer = AlternatingLeastSquares(factors=64, num_threads=threads)
    peer.user_factors, peer.item_factors = model.user_factors, model.item_factors
    rows = np.arange(len(model.user_ids))
    some = [(row, int(model.user_ids[row]), seen[row]) for row in rows[::35].tolist()]

    def limited(blas, call):
        def run():
            with threadpool_limits(blas):
                call()

        return run

    def compare(measure, scale, own, theirs):
        ours, *others = best_seconds(own, limited(1, theirs), limited(threads, theirs)) * scale
        show(measure, ours, "implicit", min(others))

    compare(
        "top 10 for all users, µs a user",
        1e6 / len(rows),
        model.recommend,
        lambda: peer.recommend(rows, seen),
    )
    compare(
        "top 10 for one user, µs",
        1e6 / len(some),
        lambda: [model.recommend(user) for _, user, _ in some],
        lambda: [peer.recommend(row, own) for row, _, own in some],
    )


def predict(options):
    """Surprise's time for a pair does not depend on its training, so that is kept short."""
    import pandas as pd
    import surprise

    model = medium_model(options.keep)
    users, items = random_pairs(model, 1_000_000)
    frame = pd.DataFrame({"user": users[:200_000], "item": items[:200_000], "rating": 3.0})
    data = surprise.Dataset.load_from_df(frame, surprise.Reader()).build_full_trainset()
    peer = surprise.SVD(n_factors=64, n_epochs=1).fit(data)
    pairs = list(zip(frame.user.tolist(), frame.item.tolist(), strict=True))

    def theirs():
        for user, item in pairs:
            peer.predict(user, item)

    ours, other = best_seconds(lambda: model.predict(users, items), theirs)
    show(
        "batch prediction, µs a pair", ours / len(users) * 1e6, "Surprise", other / len(pairs) * 1e6
    )


def predict_command(options):
    folder, path = options.keep, large_model(options.keep)
    if not (folder / "large.libmf").exists():
        model = gpucf.load(path, seen=False)
        pairs = np.column_stack([*random_pairs(model, 1_500_000), np.full(1_500_000, 3)])
        np.savetxt(folder / "pairs.txt", pairs, "%d")
        model.export_libmf(folder / "large.libmf")
    pairs, output = folder / "pairs.txt", folder / "predictions.csv"
    own = command(*GPUCF, "predict", path, pairs, "--output", output)
    if options.libmf:
        peer = command(options.libmf / "mf-predict", pairs, folder / "large.libmf", output)
        ours, theirs = best_seconds(own, peer, rounds=2)
        show("predict command, 1.5M pairs, s", ours, "LIBMF", theirs)
    else:
        print(f"predict command, 1.5M pairs: {best_seconds(own)[0]:.2f} s")


def memory(options):
    path, output = large_model(options.keep), options.keep / "top.parquet"
    began = time.perf_counter()
    process = subprocess.Popen([*GPUCF, "recommend", path, "--device", "cpu", "--output", output])
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    size = path.stat().st_size
    print(
        f"recommend command, {LARGE.users:,} users: {time.perf_counter() - began:.1f} s, with a "
        f"peak of {(usage.ru_maxrss * 1024 - size) / 1e9:.2f} GB beyond the file's {size / 1e9:.2f}"
    )


def start(options):
    ratings = options.keep / "small.csv"
    np.savetxt(ratings, np.column_stack(synthetic_triples(SMALL)), "%d", ",")
    train = [*GPUCF, "train", ratings, "--device", "cpu", "--output", options.keep / "small.npz"]
    imports = command(sys.executable, "-c", "import numba, numpy, pyarrow")
    base, helped, warm = best_seconds(imports, command(*GPUCF, "--help"), command(*train))
    with tempfile.TemporaryDirectory() as empty:
        (cold,) = best_seconds(command("env", f"NUMBA_CACHE_DIR={empty}", *train), rounds=1)
    print(f"importing numba, NumPy and Arrow: {base:.2f} s")
    for name, seconds in {"--help": helped, "warm train": warm, "compiling": cold - warm}.items():
        print(f"{name}: {seconds:.2f} s, {seconds / base:.2f} times that")


PARTS = {
    "top": top,
    "predict": predict,
    "command": predict_command,
    "memory": memory,
    "start": start,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--libmf", type=Path, metavar="FOLDER")
    parser.add_argument("--keep", type=Path, metavar="FOLDER")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        options.keep = options.keep or Path(scratch)
        options.keep.mkdir(parents=True, exist_ok=True)
        for part in options.parts or PARTS:
            PARTS[part](options)


if __name__ == "__main__":
    main()
