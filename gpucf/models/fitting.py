"""One run of either algorithm: from ratings and options to what the model knows."""

import logging
from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np

from gpucf import runtime
from gpucf.algorithms.driver import Driver, Epoch
from gpucf.algorithms.held_out import held_out_pairs
from gpucf.algorithms.job import Fitted, Job
from gpucf.algorithms.training_data import load_training_data
from gpucf.data.ratings import Ratings
from gpucf.errors import DataError, OptionError
from gpucf.jit.compiler import compile_seconds
from gpucf.models.knowledge import Knowledge, Seen, Split
from gpucf.models.unknown_ids import check_unknown
from gpucf.options import HoldOutOptions
from gpucf.run_options import RunOptions
from gpucf.stopwatch import Stopwatch

log = logging.getLogger("gpucf")


def run_fit(
    algorithm: Callable[[Job], Fitted],
    options: RunOptions,
    seed: int,
    ratings: Ratings,
    validation: Ratings | None,
    test: Ratings | None,
    test_size: float | None,
    on_epoch: Callable[[Epoch], None],
) -> Knowledge:
    began = perf_counter()
    test_size = HoldOutOptions(test_size=test_size).test_size
    if test_size and test is not None:
        raise OptionError("Give either test (--test) or test_size (--test-size), not both.")
    for name, given in {"ratings": ratings, "validation": validation, "test": test}.items():
        if not isinstance(given, Ratings) and (given is not None or name == "ratings"):
            raise DataError(
                f"{name} must be a gpucf.Ratings, not a {type(given).__name__}. Make one with "
                "gpucf.read_ratings, Ratings.from_frame, .from_arrays or .from_sparse."
            )
    comm = runtime.pick_communicator(options)
    backend, threads = runtime.pick_backend(options), runtime.pick_threads(options)
    log.info("Training on %s (%s).", backend.name, backend.description)
    stopwatch = Stopwatch(lambda: compile_seconds() + backend.compile_seconds, backend.synchronize)
    driver = Driver(backend, stopwatch, on_epoch)

    with stopwatch.section("prepare"):
        seen = Seen(ratings.matrix.offsets, ratings.matrix.columns)
        if test_size:
            ratings, test = ratings.split(test_size, seed, threads=threads)
        data = load_training_data(ratings, backend, comm)
        job = Job(backend, comm, driver, threads, seed, data, validation, test)
        _check_held_out(job, "validation", validation)
        _check_held_out(job, "test", test)
        fitted = algorithm(job)

    seconds = {name: stopwatch.seconds[name] for name in ("read", "prepare", "compile", "train")}
    summary: dict[str, Any] = {
        "ratings": data.count,
        "users": int(job.total(np.count_nonzero(data.user_counts))[0]),
        "items": int(np.count_nonzero(data.item_counts)),
        "device": backend.name,
        "ranks": comm.size,
        "epochs": fitted.epochs,
        "seconds": {**seconds, **stopwatch.seconds, "total": perf_counter() - began},
        **{f"test_{name}": value for name, value in fitted.test.items()},
        **{f"baseline_{name}": value for name, value in fitted.baseline.items()},
    }
    return Knowledge(
        users=ratings.users,
        items=ratings.items,
        user_counts=data.user_counts,
        item_counts=data.item_counts,
        span=data.span,
        baseline=data.baseline,
        seen=seen,
        split=Split(test_size, seed) if test_size else None,
        user_arrays=fitted.state.users,
        shared_arrays=fitted.state.shared,
        details=fitted.details,
        history=driver.history,
        summary=summary,
    )


def _check_held_out(job: Job, name: str, ratings: Ratings | None) -> None:
    if ratings is None:
        return
    pairs = held_out_pairs(ratings, job.data)
    unknown = np.sum(pairs.users < 0), np.sum(pairs.items < 0), np.sum(~pairs.known)
    count, *unknown_counts = map(int, job.total(len(ratings), *unknown))
    if count == 0:
        raise DataError(f"There are no {name} ratings. Hold out a larger share, or none.")
    check_unknown(f"{name} ratings", count, *unknown_counts)
