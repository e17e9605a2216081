"""One run of either algorithm: from ratings and options to what the model knows."""

import dataclasses
import logging
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any

import numpy as np

from gpucf.algorithms.driver import Driver, Epoch
from gpucf.algorithms.job import Fitted, Job
from gpucf.algorithms.training_data import load_training_data
from gpucf.comm.team import gather_values
from gpucf.data.fingerprint import fingerprint
from gpucf.data.ratings import Ratings
from gpucf.jit.compiler import compile_seconds
from gpucf.models.knowledge import Knowledge, Seen, Split
from gpucf.models.latest_times import latest_times
from gpucf.models.origin import Origin
from gpucf.models.seen import holds
from gpucf.models.training.held_out_checks import fair_held_out
from gpucf.models.training.inputs import Inputs, inputs_from_ratings
from gpucf.models.training.joining import join
from gpucf.models.training.session import Session, model_options, open_session, require_agreement
from gpucf.options.running import RunOptions
from gpucf.options.training import HoldOutOptions, check_one_test
from gpucf.stopwatch import Stopwatch

log = logging.getLogger("gpucf")


def run_fit(
    algorithm: Callable[[Job], Fitted],
    options: RunOptions,
    seed: int,
    ratings: Ratings | Inputs | None,
    validation: Ratings | None,
    test: Ratings | None,
    test_size: float | None,
    on_epoch: Callable[[Epoch], None],
    warm_start: Knowledge | None = None,
) -> tuple[Knowledge, Origin]:
    """Collective. The command line reads each rank's share itself, and passes `Inputs`."""
    if isinstance(ratings, Inputs):
        return _fit(algorithm, options, seed, ratings, test_size, on_epoch, warm_start)
    with open_session(options) as session:
        inputs = inputs_from_ratings(session, ratings, validation, test)
        return _fit(algorithm, options, seed, inputs, test_size, on_epoch, warm_start)


@contextmanager
def open_job(model: Any, ratings: Ratings, validation: Ratings | None = None) -> Iterator[Job]:
    """Collective. The data, loaded once, for a caller that trains on it many times."""
    with open_session(model) as session:
        inputs = inputs_from_ratings(session, ratings, validation, None)
        yield _load(inputs, _driver(session, lambda epoch: None), model.seed)


def _driver(session: Session, on_epoch: Callable[[Epoch], None]) -> Driver:
    comm, backend = session.comm, session.backend
    company = f", as one of {comm.size} ranks over {comm.name.upper()}" * (comm.size > 1)
    log.info("Training on %s (%s)%s.", backend.name, backend.description, company)
    stopwatch = Stopwatch(
        lambda: compile_seconds() + backend.compile_seconds,
        backend.synchronize,
        lambda: comm.waiting_seconds,
    )
    return Driver(backend, stopwatch, on_epoch, checkpoints=session.checkpoint)


def _load(
    inputs: Inputs,
    driver: Driver,
    seed: int,
    test_size: float | None = None,
    warm_start: Knowledge | None = None,
) -> Job:
    comm, backend, threads = inputs.session.comm, inputs.session.backend, inputs.session.threads
    ratings, validation, test = inputs.train, inputs.validation, inputs.test
    if test_size:
        ratings, test = ratings.split(test_size, seed, threads=threads)
        if validation is not None:  # the test pairs must not steer, if it has them too
            is_test = _among(validation, test)
            validation = validation.select(~is_test, threads=threads)
    data = load_training_data(ratings, backend, comm)
    job = Job(backend, comm, driver, threads, seed, data, validation, test, previous=warm_start)
    if validation is not None:
        validation = fair_held_out(job, inputs.users, "validation", validation, warm_start)
    if test is not None:
        test = fair_held_out(job, inputs.users, "test", test, warm_start, is_split=bool(test_size))
    return dataclasses.replace(job, validation=validation, test=test)


def _among(ratings: Ratings, others: Ratings) -> np.ndarray:
    """Flags the pairs of `ratings` that `others` has too."""
    users = others.users.lookup(ratings.users.raw)[ratings.user_rows()]
    items = others.items.lookup(ratings.items.raw)[ratings.matrix.columns]
    return holds(Seen(others.matrix.offsets, others.matrix.columns), users, items)


def _fit(
    algorithm: Callable[[Job], Fitted],
    options: RunOptions,
    seed: int,
    inputs: Inputs,
    test_size: float | None,
    on_epoch: Callable[[Epoch], None],
    warm_start: Knowledge | None,
) -> tuple[Knowledge, Origin]:
    began, session, ratings = perf_counter(), inputs.session, inputs.train
    comm, checkpoint = session.comm, session.checkpoint
    test_size = HoldOutOptions(test_size=test_size).test_size
    settings = model_options(options) | {"test_size": test_size}
    start = f"model {_checksum(warm_start):x}" if warm_start and comm.size > 1 else "absent"
    require_agreement(comm, settings | {"warm_start": start})
    check_one_test(inputs.test, test_size)
    driver = _driver(session, on_epoch)
    with driver.stopwatch.section("prepare"):
        if checkpoint:
            marks = _data_marks(inputs, warm_start)
            driver.resumed = checkpoint.resume(settings, marks, len(ratings.users), session.backend)
        job = _load(inputs, driver, seed, test_size, warm_start)
        latest = latest_times(ratings, comm)
        fitted, data = algorithm(job), job.data
    origin = Origin()
    if checkpoint:
        with driver.stopwatch.section("checkpoint"):
            origin = Origin(checkpoint=checkpoint.finish(driver.ended))

    knowledge = Knowledge(
        users=ratings.users,
        items=ratings.items,
        user_counts=data.user_counts,
        item_counts=data.item_counts,
        span=data.span,
        baseline=data.baseline,
        seen=Seen(ratings.matrix.offsets, ratings.matrix.columns),
        split=Split(test_size, seed) if test_size else None,
        user_arrays=fitted.state.users,
        shared_arrays=fitted.state.shared,
        details=fitted.details,
        history=driver.history,
        summary=_summary(job, fitted, comm.name),
        wild_ranges=data.wild_ranges,
        latest_times=latest,
    )
    if comm.size > 1:
        knowledge = join(knowledge, inputs.users, inputs.seen, comm, inputs.wanted_everywhere)
    seconds = knowledge.summary["seconds"]
    seconds["prepare"] += inputs.sharding_seconds
    seconds["total"] = perf_counter() - began + inputs.sharding_seconds
    return knowledge, origin


def _data_marks(inputs: Inputs, warm_start: Knowledge | None) -> dict[str, Any]:
    """What must not change between a checkpoint and its use, by the name that a message gives."""
    session, marks = inputs.session, dict[str, Any]()
    parts = {"training": inputs.train, "validation": inputs.validation, "test": inputs.test}
    for name, ratings in parts.items():
        if ratings is not None:
            total = sum(gather_values(session.comm, fingerprint(ratings, session.threads))) % 2**64
            marks[f"{name} data"] = [total, int(ratings.items.hashes().sum())]
    if warm_start:
        marks["warm-start model"] = _checksum(warm_start)
    return marks


def _checksum(knowledge: Knowledge) -> int:
    arrays = [*knowledge.user_arrays.values(), *knowledge.shared_arrays.values()]
    arrays += [knowledge.users.hashes(), knowledge.items.hashes()]
    return sum(zlib.crc32(array.ravel().data) for array in arrays)


def _summary(job: Job, fitted: Fitted, comm_name: str) -> dict[str, Any]:
    stopwatch = job.driver.stopwatch
    data, spent, ranks = job.data, stopwatch.seconds, job.comm.size
    waited = stopwatch.waiting["train"]
    users, computing, waiting = job.total(
        int(np.count_nonzero(data.user_counts)), max(spent["train"] - waited, 0), waited
    )
    return {
        "ratings": data.count,
        "users": int(users),
        "items": int(np.count_nonzero(data.item_counts)),
        "device": job.backend.name,
        "ranks": ranks,
        "comm": comm_name,
        "epochs": fitted.epochs,
        "seconds": {name: spent[name] for name in ("read", "prepare", "compile", "train")} | spent,
        "train_seconds": {"computing": computing / ranks, "waiting": waiting / ranks},
        **{f"test_{name}": value for name, value in fitted.test.items()},
        **{f"baseline_{name}": value for name, value in fitted.baseline.items()},
    }
