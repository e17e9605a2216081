"""One run of any algorithm: from ratings and options to a trained model."""

import dataclasses
import logging
import zlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from gpucf.comm.team import gather_values
from gpucf.data.fingerprint import fingerprint
from gpucf.data.ratings import Ratings
from gpucf.data.splits import held_out_mask
from gpucf.errors import DataError
from gpucf.evaluation.metrics import Scores
from gpucf.evaluation.tuning import Attempt
from gpucf.options.declare import declared
from gpucf.options.training import check_one_test
from gpucf.serving.snapshot import Snapshot
from gpucf.threads import run_slices
from gpucf.trained.latest_times import latest_times
from gpucf.trained.model import Epoch, Split, TrainedModel
from gpucf.trained.origin import Origin
from gpucf.trained.parameters import Parameters
from gpucf.trained.profile import DataProfile, rows_in
from gpucf.trained.seen import ItemLists, holds
from gpucf.trained.targets import NUMBERS
from gpucf.training.checkpoint_file import COUNTS_MARK
from gpucf.training.driver import Driver
from gpucf.training.held_out_checks import fair_held_out
from gpucf.training.inputs import Inputs
from gpucf.training.job import Algorithm, Fitted, Job
from gpucf.training.joining import join
from gpucf.training.session import Session, require_agreement
from gpucf.training.training_data import load_training_data

log = logging.getLogger("gpucf")


def fit(
    options: Algorithm,
    session: Session,
    inputs: Inputs,
    test_size: float | None,
    warm_start: TrainedModel | None,
    on_epoch: Callable[[Epoch], None],
) -> tuple[TrainedModel, Origin]:
    """Collective."""
    comm, checkpoint, stopwatch = session.comm, session.checkpoint, session.stopwatch
    settings = {"algorithm": options.algorithm, **options.options, "test_size": test_size}
    start = f"model {_checksum(warm_start):x}" if warm_start and comm.size > 1 else "absent"
    require_agreement(comm, settings | {"warm_start": start})
    check_one_test(inputs.test, test_size)
    driver = _driver(session, on_epoch)
    with stopwatch.section("prepare"):
        if checkpoint:
            marks = _data_marks(session, inputs, warm_start)
            users = len(inputs.train.users)
            defaults = {field.name: field.default for field in declared(options)}
            driver.resumed = checkpoint.resume(settings, defaults, marks, users, session.backend)
        job, test = _load(session, inputs, driver, options.seed, test_size, warm_start)
        latest = latest_times(inputs.train, comm)
        fitted = options.plan(job)
        model = _as_model(job, fitted, options)
        if not model.target.is_ranking:
            model = replace(model, choices=fitted.choices or options.plan_choices(job))
        codes = _seen_codes(job, model, inputs.train, test_size)

    origin = Origin(team=comm, is_partial=comm.rank > 0 and not inputs.wanted_everywhere, test=test)
    if checkpoint:
        with stopwatch.section("checkpoint"):
            origin = replace(origin, checkpoint=checkpoint.finish(driver.ended))
    with stopwatch.section("evaluate"):
        scores = _score(job, model, job.test) if job.test is not None else ({}, {})
    model = replace(
        model,
        seen=ItemLists(inputs.train.matrix.offsets, inputs.train.matrix.columns),
        seen_codes=codes,
        summary=_summary(job, fitted, comm.name, *scores),
        split=Split(test_size, options.seed) if test_size else None,
        latest_times=latest,
    )
    if comm.size > 1:
        model = join(model, inputs, comm)
    model.summary["seconds"]["total"] = stopwatch.total()
    return model, origin


def tuning_attempt(
    options: Algorithm, session: Session, inputs: Inputs, test_size: float | None
) -> Attempt:
    """Loads the data once, for `tune` to train on many times."""
    job, _ = _load(
        session, inputs, _driver(session, lambda epoch: None), options.seed, test_size, None
    )
    if job.validation is None:
        if not job.can_spare_a_slice(NUMBERS):
            raise DataError(f"{job.data.count:,} ratings are too few to tune on.")
        job = job.trial()
    job = replace(job, test=None, cache={})

    def attempt(
        changes: dict[str, Any], on_epoch: Callable[[Epoch], None]
    ) -> tuple[Scores, Parameters[Any]]:
        assert job.validation is not None
        changed = replace(options, **changes)
        fitted = changed.plan(replace(job, driver=Driver(job.backend, session.stopwatch, on_epoch)))
        return _score(job, _as_model(job, fitted, changed), job.validation)[0], fitted.parameters

    return attempt


def _driver(session: Session, on_epoch: Callable[[Epoch], None]) -> Driver:
    comm, backend = session.comm, session.backend
    company = f", as one of {comm.size} ranks over {comm.name.upper()}" if comm.size > 1 else ""
    log.info("Training on %s (%s)%s.", backend.name, backend.description, company)
    return Driver(backend, session.stopwatch, on_epoch, checkpoints=session.checkpoint)


def _load(
    session: Session,
    inputs: Inputs,
    driver: Driver,
    seed: int,
    test_size: float | None,
    warm_start: TrainedModel | None,
) -> tuple[Job, Ratings | None]:
    """The job, which has only the held-out pairs that are fair to score; and all test ratings."""
    comm, backend, threads = session.comm, session.backend, session.threads
    ratings, validation, test = inputs.train, inputs.validation, inputs.test
    if test_size:
        ratings, test = ratings.split(test_size, seed, threads=threads)
        if validation is not None:  # the test pairs must not steer, if it has them too
            validation = validation.select(~_among(validation, test), threads=threads)
    data = load_training_data(ratings, backend, comm)
    job = Job(backend, comm, driver, threads, seed, data, None, None, warm_start)
    if validation is not None:
        job = replace(job, validation=fair_held_out(job, inputs.users, "validation", validation))
    if test is not None:
        job = replace(job, test=fair_held_out(job, inputs.users, "test", test, bool(test_size)))
    return job, test


def _among(ratings: Ratings, others: Ratings) -> np.ndarray:
    """Flags the pairs of `ratings` that `others` has too."""
    users = rows_in(others.users, ratings.users)[ratings.user_rows()]
    items = rows_in(others.items, ratings.items)[ratings.matrix.columns]
    return holds(ItemLists(others.matrix.offsets, others.matrix.columns), users, items)


def _as_model(job: Job, fitted: Fitted, options: Algorithm) -> TrainedModel:
    """Of this rank's users."""
    return TrainedModel(
        **{one.name: getattr(job.data, one.name) for one in dataclasses.fields(DataProfile)},
        parameters=fitted.parameters,
        options=options.options,
        seen=job.data.seen,
        summary={},
        history=job.driver.history,
    )


def _seen_codes(
    job: Job, model: TrainedModel, ratings: Ratings, test_size: float | None
) -> np.ndarray | None:
    """A pair that is held out is seen, but has no confidence."""
    if not (chooser := model.chooser):
        return None
    values, codes = ratings.matrix.values, np.empty(len(ratings), np.uint8)

    def encode(run: slice) -> None:  # with wild values clamped, as training had them
        codes[run] = chooser.codes(values[run].clip(*model.span))

    run_slices(encode, len(codes), job.threads)
    if test_size:
        codes *= ~held_out_mask(ratings, test_size, job.seed, job.threads)
    return codes


def _score(job: Job, model: TrainedModel, ratings: Ratings) -> tuple[Scores, Scores]:
    """The finished model is scored as it will serve, and not by its trainer."""
    snapshot = Snapshot(model, job.backend.name, job.threads)
    return job.evaluator(ratings, model.target).score(snapshot)


def _data_marks(
    session: Session, inputs: Inputs, warm_start: TrainedModel | None
) -> dict[str, Any]:
    """What must not change between a checkpoint and its use, by the name that a message gives."""
    marks: dict[str, Any] = {}
    parts = {"training": inputs.train, "validation": inputs.validation, "test": inputs.test}
    for name, ratings in parts.items():
        if ratings is not None:
            total = sum(gather_values(session.comm, fingerprint(ratings, session.threads))) % 2**64
            marks[f"{name} data"] = [total, int(ratings.items.hashes().sum())]
    marks[COUNTS_MARK] = inputs.train.has_counts
    if warm_start:
        marks["warm-start model"] = _checksum(warm_start)
    return marks


def _checksum(model: TrainedModel) -> int:
    arrays = [*model.parameters.arrays(), model.users.hashes(), model.items.hashes()]
    return sum(zlib.crc32(array.ravel().data) for array in arrays)


def _summary(
    job: Job, fitted: Fitted, comm_name: str, test: Scores, baseline: Scores
) -> dict[str, Any]:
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
        **{f"test_{name}": value for name, value in test.items()},
        **{f"baseline_{name}": value for name, value in baseline.items()},
    }
