"""One run of any algorithm: from ratings and options to a trained model."""

import dataclasses
import logging
import zlib
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from gpucf.comm.team import gather_values
from gpucf.data.events import spelled_weights
from gpucf.data.fingerprint import fingerprint
from gpucf.data.partition import Partition
from gpucf.data.ratings import Ratings
from gpucf.data.splits import held_out_mask
from gpucf.errors import DataError, OptionError
from gpucf.evaluation.metrics import BASELINE, Scores
from gpucf.evaluation.tuning import Attempt
from gpucf.io.locations import PathLike
from gpucf.options.declare import declared
from gpucf.resources import unshared_memory
from gpucf.serving.snapshot import Snapshot
from gpucf.serving.updating import before_updates
from gpucf.threads import run_slices
from gpucf.trained.latest_times import latest_times
from gpucf.trained.model import Epoch, Split, TrainedModel
from gpucf.trained.origin import Origin
from gpucf.trained.parameters import Parameters
from gpucf.trained.profile import DataProfile, rows_in
from gpucf.trained.seen import ItemLists, holds
from gpucf.training.checkpoint_file import COUNTS_MARK
from gpucf.training.driver import Driver
from gpucf.training.features import check_features, with_feature_maps, with_features
from gpucf.training.gate_sample import gather_sample, hold_out_sample, learn_sample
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
    replaces: TrainedModel | PathLike | None,
    on_epoch: Callable[[Epoch], None],
) -> tuple[TrainedModel, Origin]:
    """Collective."""
    comm, checkpoint, stopwatch = session.comm, session.checkpoint, session.stopwatch
    settings = {"algorithm": options.algorithm, **options.options, "test_size": test_size}
    start = f"model {_checksum(warm_start):x}" if warm_start and comm.size > 1 else "absent"
    gate = "absent" if replaces is None else "given"
    require_agreement(
        comm, settings | {"warm_start": start, "replaces": gate, "features": list(inputs.features)}
    )
    check_features(options, inputs.features, warm_start)
    if warm_start and warm_start.events and inputs.train.events == {}:
        raise OptionError(
            f"The warm-start model weighed its events {spelled_weights(warm_start.events)}, and "
            "now each would weigh 1. Give events (--events) again."
        )
    ratings, seed = inputs.train, options.seed
    with stopwatch.section("prepare"):
        latest = inputs.cut.latest_times if inputs.cut else latest_times(ratings, comm)
        marks = {}
        if checkpoint:
            marks = data_marks(session, inputs, warm_start)
        if replaces is None:
            split = _split(session, inputs, test_size, seed)
        else:
            split = hold_out_sample(session, inputs, latest, replaces, warm_start, seed)
            if split and warm_start:  # its updates may have taught it the sample
                warm_start = before_updates(warm_start)
        sample = split.held if split and not test_size else None
        test = split.held if split and test_size else inputs.test
        driver = _driver(session, on_epoch)
        if checkpoint:
            if sample is not None:
                marks["sample of new ratings"] = _mark(session, sample)
            users = len(ratings.users)
            defaults = {field.name: field.default for field in declared(options)}
            with unshared_memory():  # rank 0 reads it whole
                driver.resumed = checkpoint.resume(
                    settings, defaults, marks, users, session.backend
                )
        job = _load(session, inputs, split, driver, seed, warm_start)
        if test is not None:
            kind = "random" if test_size else inputs.cut and inputs.cut.facts["split"]
            job = replace(job, test=fair_held_out(job, inputs.users, "test", test, kind))
        # Ids with features alone get their rows afterwards, so until then they are unknown.
        fitted = options.plan(replace(job, data=replace(job.data, newcomers={})))
        model = _as_model(job, fitted, options)
        if not model.target.is_ranking:
            model = replace(model, choices=fitted.choices or options.plan_choices(job))
        model = with_feature_maps(model, job)

    origin = Origin(team=comm, is_partial=comm.rank > 0 and not inputs.wanted_everywhere, test=test)
    if checkpoint:
        with stopwatch.section("checkpoint"):
            origin = replace(origin, checkpoint=checkpoint.finish(driver.ended))
    with stopwatch.section("evaluate"):
        scores = _score(job, model, job.test) if job.test is not None else ({}, {})
        if split and sample is not None:
            origin = replace(origin, sample=gather_sample(model, split, inputs.users, session))
    with stopwatch.section("prepare"):
        if split and test_size:
            origin = replace(origin, test=split.restore())
        elif split:
            sample = split.restore()
        model = replace(
            model,
            seen=ItemLists(ratings.matrix.offsets, ratings.matrix.columns),
            seen_codes=_seen_codes(job, model, ratings, test_size),
            split=Split(test_size, seed) if test_size else None,
            events=ratings.events,
            latest_times=latest,
        )
        if sample is not None:
            model = learn_sample(model, sample, session)
    model = replace(model, summary=_summary(job, model, fitted, comm.name, *scores))
    if inputs.cut:
        model.summary["held_out"] = inputs.cut.facts
    if model.is_tested_on_the_past and model.chooser and model.chooser.trend:
        log.warning(
            "The lists follow a trend, which test ratings from all times cannot judge. To score "
            "them on the future, add split (--split) time."
        )
    if comm.size > 1:
        model = join(model, inputs, comm)
    model.summary["seconds"]["total"] = stopwatch.total()
    return model, origin


def tuning_attempt(
    options: Algorithm, session: Session, inputs: Inputs, test_size: float | None
) -> Attempt:
    """Loads the data once, for `tune` to train on many times."""
    split = _split(session, inputs, test_size, options.seed)
    job = _load(session, inputs, split, _driver(session, lambda epoch: None), options.seed, None)
    if job.validation is None:
        if not job.can_spare_a_slice():
            raise DataError(f"{job.data.count:,} ratings are too few to tune on.")
        job = job.trial()
    job = replace(job, cache={})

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


def _split(
    session: Session, inputs: Inputs, test_size: float | None, seed: int
) -> Partition | None:
    if not test_size:
        return None
    mask = held_out_mask(inputs.train, test_size, seed, session.threads)
    return Partition(inputs.train, mask, not inputs.is_borrowed, session.threads)


def _load(
    session: Session,
    inputs: Inputs,
    split: Partition | None,
    driver: Driver,
    seed: int,
    warm_start: TrainedModel | None,
) -> Job:
    """The job, with only the validation pairs that are fair to score, and no test ratings."""
    comm, backend, threads = session.comm, session.backend, session.threads
    data = load_training_data(split.rest if split else inputs.train, backend, comm)
    job = Job(backend, comm, driver, threads, seed, data, None, None, warm_start)
    if inputs.features:
        job = with_features(job, inputs.users, inputs.features)
    if (validation := inputs.validation) is None:
        return job
    held = inputs.test if inputs.cut else (split.held if split else None)
    if held is not None:  # the held-out pairs must not steer, if it has them too
        validation = validation.select(~_among(validation, held), threads=threads)
    return replace(job, validation=fair_held_out(job, inputs.users, "validation", validation))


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


def data_marks(session: Session, inputs: Inputs, warm_start: TrainedModel | None) -> dict[str, Any]:
    """What must not change between a checkpoint and its use, by the name that a message gives."""
    marks: dict[str, Any] = {}
    parts = {"training": inputs.train, "validation": inputs.validation, "test": inputs.test}
    for name, ratings in parts.items():
        if ratings is not None:
            marks[f"{name} data"] = _mark(session, ratings)
    marks[COUNTS_MARK] = inputs.train.has_counts
    for side, table in inputs.features.items():
        cells = table.matrix.offsets, table.matrix.columns, table.matrix.values, table.ids.hashes()
        marks[f"table of {side} features"] = _crc(cells)
    if warm_start:
        marks["warm-start model"] = _checksum(warm_start)
    return marks


def _mark(session: Session, ratings: Ratings) -> list[int]:
    total = sum(gather_values(session.comm, fingerprint(ratings, session.threads))) % 2**64
    return [total, int(ratings.items.hashes().sum())]


def _checksum(model: TrainedModel) -> int:
    return _crc([*model.parameters.arrays(), model.users.hashes(), model.items.hashes()])


def _crc(arrays: Iterable[np.ndarray]) -> int:
    return sum(zlib.crc32(array.ravel().data) for array in arrays)


def _summary(
    job: Job, model: TrainedModel, fitted: Fitted, comm_name: str, test: Scores, baseline: Scores
) -> dict[str, Any]:
    stopwatch = job.driver.stopwatch
    data, spent, ranks = job.data, stopwatch.seconds, job.comm.size
    waited = stopwatch.waiting["train"]
    users, computing, waiting = job.total(
        int(np.count_nonzero(data.user_counts)), max(spent["train"] - waited, 0), waited
    )
    return {
        "ratings": int(model.item_counts.sum()),
        "users": int(users),
        "items": int(np.count_nonzero(data.item_counts)),
        "device": job.backend.name,
        "ranks": ranks,
        "comm": comm_name,
        "epochs": fitted.epochs,
        "seconds": {name: spent[name] for name in ("read", "prepare", "compile", "train")} | spent,
        "train_seconds": {"computing": computing / ranks, "waiting": waiting / ranks},
        **{f"test_{name}": value for name, value in test.items()},
        **{BASELINE + name: value for name, value in baseline.items()},
    }
