"""The work of `gpucf train`, once its flags are checked. Every rank goes through it."""

import argparse
import logging
from typing import Any

from gpucf import runtime
from gpucf.cli.flags import given
from gpucf.cli.notes import leave_it_to_rank_zero
from gpucf.cli.progress import epoch_display
from gpucf.data.ratings import Ratings
from gpucf.data.shards.ratings import gather_ratings
from gpucf.data.synthetic import demo_ratings
from gpucf.files import check_writable
from gpucf.jit.compiler import compile_seconds
from gpucf.models import publishing
from gpucf.models.base import Model
from gpucf.models.loading import load, model_class
from gpucf.models.training.inputs import Inputs, inputs_from_files
from gpucf.models.training.session import Session, open_session
from gpucf.options.reading import ReadOptions
from gpucf.stopwatch import Stopwatch

log = logging.getLogger("gpucf")
DEMO_TEST_SIZE = 0.1


def train(arguments: argparse.Namespace, options: dict[str, Any]) -> dict[str, Any] | None:
    """Returns the summary, on rank 0."""
    model = model_class(arguments.algorithm)(**options)
    if runtime.pick_communicator(model).rank:
        leave_it_to_rank_zero()
    stopwatch, is_gated = Stopwatch(compile_seconds), arguments.max_regression is not None
    with open_session(model) as session:
        writes = arguments.output and session.comm.rank == 0
        with stopwatch.section("read"):
            if writes:
                check_writable(arguments.output)
            if writes and is_gated:
                publishing.check_comparable(arguments.output)
            warm_start = load(arguments.warm_start) if arguments.warm_start else None
            inputs = _read(arguments, session)
        with epoch_display() as show:
            model.fit(inputs, test_size=arguments.test_size, warm_start=warm_start, on_epoch=show)
        seconds = model.summary["seconds"]
        _add(seconds, stopwatch)
        summary = {"algorithm": model.algorithm, **model.summary}
        held_out = _held_out(model, inputs, arguments) if is_gated else None
    del inputs, warm_start
    with stopwatch.section("save"):
        output, seen = arguments.output, not arguments.no_seen
        if held_out is not None:
            limit = arguments.max_regression
            summary |= publishing.publish(model, output, held_out, limit, seen=seen)
        elif output:
            model.save(output, seen=seen)
    if output:
        log.info("Saved the model to %s.", output)
    _add(seconds, stopwatch)
    return summary | {"synthetic": not arguments.ratings} if session.comm.rank == 0 else None


def _add(seconds: dict[str, float], stopwatch: Stopwatch) -> None:
    """Move what `stopwatch` has counted so far into a summary's `seconds`."""
    for name, spent in stopwatch.seconds.items():
        seconds[name] = seconds.get(name, 0) + spent
    seconds["total"] = seconds.pop("total") + sum(stopwatch.seconds.values())
    stopwatch.seconds.clear()


def _read(arguments: argparse.Namespace, session: Session) -> Inputs:
    ratings = arguments.ratings
    if not ratings:
        log.info("No ratings file was given, so this is a demo on built-in synthetic data.")
        ratings = demo_ratings(session.threads)
        if arguments.test is None and arguments.validation is None:
            arguments.test_size = arguments.test_size or DEMO_TEST_SIZE
    options = ReadOptions(**given(arguments, ReadOptions))
    return inputs_from_files(session, options, ratings, arguments.validation, arguments.test)


def _held_out(model: Model, inputs: Inputs, arguments: argparse.Namespace) -> Ratings:
    """Collective. All test ratings, for rank 0."""
    comm, threads, held_out = inputs.session.comm, inputs.session.threads, inputs.test
    if held_out is None:
        held_out = inputs.train.split(arguments.test_size, model.seed, threads=threads)[1]
    return gather_ratings(held_out, comm, threads) if comm.size > 1 else held_out
