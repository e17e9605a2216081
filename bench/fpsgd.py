"""FPSGD beside LIBMF and implicit."""

import json
import statistics
from importlib.util import find_spec
from time import perf_counter
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from bench import libmf
from bench.datasets import Dataset, Triples, write_text
from bench.harness import GPUCF, Bench, run_command
from gpucf import FPSGD, Ratings, load
from gpucf.fpsgd.libmf_file import LOSS_CODES
from gpucf.fpsgd.losses import LOSSES
from gpucf.trained.targets import Classes, Clicks

TIMED_EPOCHS = 5
# Learning rate and L2 penalty; for gpucf also the prior.
LIBMF_SETTINGS = [(rate, l2) for rate in (0.1, 0.2) for l2 in (0.03, 0.04, 0.05)]
GPUCF_SETTINGS = [(rate, l2, 4 / l2) for rate in (0.02, 0.04) for l2 in (0.005, 0.01, 0.02)]
TUNING_EPOCHS = 30


def _model(bench: Bench, **options: Any) -> FPSGD:
    return FPSGD(device="cpu", threads=bench.threads, choices=False, **options)


def _millions_a_second(bench: Bench, ratings: Ratings, **options: Any) -> float:
    """Over all epochs but the first, as for LIBMF."""
    history = _model(bench, epochs=TIMED_EPOCHS, **options).fit(ratings).history
    return len(ratings) / statistics.mean(epoch.seconds for epoch in history[1:]) / 1e6


def updates(bench: Bench) -> None:
    ratios = []
    for data in bench.datasets("ml10m", "netflix", "longtail"):
        ratings = data.ratings()
        for factors in bench.factors(32, 100, 128):
            theirs = None
            if bench.libmf:
                run = libmf.train(bench, data.text(), factors, TIMED_EPOCHS)
                theirs = len(ratings) / run.epoch_seconds / 1e6
            ours = _millions_a_second(bench, ratings, factors=factors)
            ratios.append(
                bench.record(f"{data.name}, {factors} factors", ours, "M/s", "LIBMF", theirs)
            )
    if bench.libmf:
        bench.record("geometric mean", statistics.geometric_mean(ratios), "times")


def losses(bench: Bench) -> None:
    for data in bench.datasets("ml10m"):
        users, items, stars = data.triples()
        values = {Classes: np.where(stars > 3, 1, -1), Clicks: np.ones(len(stars), np.int8)}
        for loss, kind in ((name, type(loss.target)) for name, loss in LOSSES.items()):
            triples = users, items, values.get(kind, stars)
            ratings, text = Ratings.from_arrays(*triples), bench.scratch / f"{kind.__name__}.txt"
            for factors in bench.factors(64):
                ours, theirs = _millions_a_second(bench, ratings, factors=factors, loss=loss), None
                if bench.libmf:
                    flags = ["-f", LOSS_CODES[loss], *["--nmf"] * (loss == "kl")]
                    text = text if text.exists() else write_text(text, triples)
                    run = libmf.train(bench, text, factors, TIMED_EPOCHS - 1, *flags)
                    theirs = len(ratings) / run.epoch_seconds / 1e6
                measure = f"{data.name}, {loss}, {factors} factors"
                bench.record(measure, ours, "M/s", "LIBMF", theirs)
                if loss == "bpr" and find_spec("implicit"):
                    bench.record(
                        measure, ours, "M/s", "implicit", _implicit(bench, triples, factors)
                    )


def _implicit(bench: Bench, triples: Triples, factors: int) -> float:
    from implicit.cpu.bpr import BayesianPersonalizedRanking
    from scipy.sparse import csr_matrix

    clicks = csr_matrix((np.ones(len(triples[0]), np.float32), triples[:2]))
    epochs: list[float] = []
    with threadpool_limits(1, "blas"):
        model = BayesianPersonalizedRanking(factors, iterations=2, num_threads=bench.threads)
        model.fit(clicks, show_progress=False, callback=lambda _, spent, *__: epochs.append(spent))
    return clicks.nnz / statistics.mean(epochs) / 1e6


def whole_command(bench: Bench) -> None:
    """gpucf with no options, and then as the paper has it, beside LIBMF's 20 epochs."""
    output = bench.scratch / "model.npz"
    for data in bench.datasets("netflix"):
        theirs = None
        if bench.libmf:
            theirs = run_command(
                *libmf.command(bench, 128, 20, data.text(), bench.scratch / "model.txt")
            )
        for options in [], ["--no-choices", "--epochs", "20"]:
            flags = ["--device", "cpu", "--threads", bench.threads, "--output", output, "--json"]
            run_command(*GPUCF, "train", data.text("test"), *flags, *options)  # compiles
            ours = run_command(*GPUCF, "train", data.text(), *flags, *options)
            measure = f"{data.name}, text to model, {' '.join(options) or 'no options'}"
            bench.record(measure, ours.seconds, "s", "LIBMF", theirs and theirs.seconds)
            bench.record("  peak memory", ours.peak_gb, "GB", "LIBMF", theirs and theirs.peak_gb)
            users, items, values = data.triples("test")
            errors = load(output, seen=False).predict(users, items) - values
            bench.record("  held out", float(np.sqrt(np.mean(errors**2))), "RMSE")
            for part, spent in json.loads(ours.stdout)["seconds"].items():
                bench.record(f"  {part}", spent, "s")


def time_to_rmse(bench: Bench) -> None:
    """Both sides try a few settings. The goal is the best held-out RMSE that LIBMF reaches."""
    if not bench.libmf:
        return bench.skip("it needs --libmf")
    for data in bench.datasets("ml10m"):
        for factors in bench.factors(32):
            runs = [
                libmf.train(
                    bench, data.text(), factors, TUNING_EPOCHS, "-r", rate, "-l2", penalty,
                    validation=data.text("test"),
                )
                for rate, penalty in LIBMF_SETTINGS
            ]  # fmt: skip
            goal = min(np.nanmin(run.validation) for run in runs)
            theirs = min(run.ends[run.validation <= goal].min(initial=np.inf) for run in runs)
            measure = f"{data.name}, {factors} factors, to RMSE {goal:.4f}"
            bench.record(measure, _soonest(bench, data, factors, goal), "s", "LIBMF", theirs)
    return None


class _Reached(Exception):
    pass


def _soonest(bench: Bench, data: Dataset, factors: int, goal: float) -> float:
    """From arrays in memory, with sorting, blocking and each epoch's scoring all on the clock."""
    triples, test, best = data.triples(), data.triples("test"), np.inf
    _model(bench, factors=factors, epochs=1).fit(Ratings.from_arrays(*test), test_size=0.5)
    for rate, penalty, prior in GPUCF_SETTINGS:
        options = {"learning_rate": rate, "regularization": penalty, "prior": prior}
        model, began = (
            _model(bench, factors=factors, epochs=TUNING_EPOCHS, **options),
            perf_counter(),
        )

        def watch(epoch: Any, deadline: float = began + best) -> None:
            if epoch.test["rmse"] <= goal or perf_counter() > deadline:
                raise _Reached

        try:
            parts = [Ratings.from_arrays(*part, threads=bench.threads) for part in (triples, test)]
            model.fit(parts[0], test=parts[1], on_epoch=watch)
        except _Reached:
            best = min(best, perf_counter() - began)
    return best
