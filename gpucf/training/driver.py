"""The epoch driver: timing, history, stopping, divergence and checkpoints, for every algorithm."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from gpucf.device.protocol import Backend
from gpucf.errors import DivergenceError
from gpucf.evaluation.metrics import Scores, badness
from gpucf.stopwatch import Stopwatch
from gpucf.trained.model import Epoch

PATIENCE = 4  # epochs
LEAST_GAIN = 2e-4  # relative, over that many epochs


class State(NamedTuple):
    """All that a trainer has learnt, by matrix row, whatever the device and its layout."""

    users: dict[str, np.ndarray]  # one row for each of this rank's users
    shared: dict[str, np.ndarray]  # the same on every rank

    def map(self, convert: Callable[[np.ndarray], np.ndarray]) -> "State":
        return State(*({name: convert(array) for name, array in part.items()} for part in self))


class Step(NamedTuple):
    """What an epoch reports. It comes from reduced values, so that all ranks agree."""

    train: Scores
    diverged: bool = False
    converged: bool = False


class Trainer(Protocol):
    warm_up: int  # epochs in which no validation score is a reason to stop

    def run_epoch(self, epoch: int) -> Step:
        """Epochs count from 1. The result depends only on the state, the seed and `epoch`."""

    def state(self) -> State:
        """A copy, on the device."""

    def restore(self, state: State) -> None:
        """Continue from device arrays like those of `state()`."""


class Phase(NamedTuple):
    """A trainer, and how to score it on held-out ratings."""

    trainer: Trainer
    validation: Callable[[], Scores] | None = None  # steers: the best epoch is kept
    test: Callable[[], Scores] | None = None  # only recorded
    patience: int = PATIENCE
    least_gain: float = LEAST_GAIN
    must_go_on: Callable[[Epoch], bool] = lambda epoch: False  # though the score has stalled


class Outcome(NamedTuple):
    kept: Epoch  # the best by validation, or else the last
    state: State  # on the host


class Run(NamedTuple):
    """How far one call of `Driver.run` has come, in host arrays."""

    name: str
    epochs: list[Epoch]
    kept: State  # the outcome's; until then, that of the best epoch by validation, if any
    current: State | None  # None once the run has ended
    has_diverged: bool = False  # in the epoch after `epochs`; an algorithm may go on without it


class Checkpoints(Protocol):
    """Both methods are collective."""

    def is_due(self) -> bool: ...

    def save(self, runs: list[Run]) -> None:
        """Raises, once they are safe, if the job has been told to stop."""


@dataclass
class Driver:
    """An algorithm makes the same calls of `run` whenever it has the same data and options.

    So a job is resumed by making them again: a run of that name that had ended gives its outcome
    at once, without being prepared.
    """

    backend: Backend
    stopwatch: Stopwatch
    on_epoch: Callable[[Epoch], None] = lambda epoch: None
    history: list[Epoch] = field(default_factory=list)
    checkpoints: Checkpoints | None = None
    resumed: list[Run] = field(default_factory=list)  # from a checkpoint, and not yet asked for
    ended: list[Run] = field(default_factory=list, init=False)  # for checkpoints

    def run(self, name: str, prepare: Callable[[], Phase], limit: int) -> Outcome:
        """Run at most `limit` epochs."""
        run = self.resumed_run(name) or Run(name, [], State({}, {}), State({}, {}))
        self.resumed = [other for other in self.resumed if other is not run]
        self.history.extend(run.epochs)
        try:
            if run.has_diverged:
                raise diverged(len(run.epochs) + 1)
            if run.current is not None:
                run = self._continue(run, prepare, limit)
        except DivergenceError:
            self.ended.append(Run(name, run.epochs, State({}, {}), None, has_diverged=True))
            raise
        if self.checkpoints:  # a copy, since the algorithm may alter its outcome
            self.ended.append(run._replace(kept=run.kept.map(np.copy)))
            if not self.resumed:
                self._checkpoint(list)
        return Outcome(_kept(run.epochs), run.kept)

    def resumed_run(self, name: str) -> Run | None:
        return next((run for run in self.resumed if run.name == name), None)

    @contextmanager
    def unrecorded(self, on_epoch: Callable[[Epoch], None]) -> Iterator[None]:
        """For runs whose scores mean something else than those in the model's history."""
        recorded = self.history, self.on_epoch
        self.history, self.on_epoch = [], on_epoch
        try:
            yield
        finally:
            self.history, self.on_epoch = recorded

    def _continue(self, run: Run, prepare: Callable[[], Phase], limit: int) -> Run:
        name, epochs, to_host = run.name, run.epochs, self.backend.to_host
        with self.stopwatch.section("prepare"):
            phase = prepare()
            trainer, kept = phase.trainer, run.kept.map(self.backend.to_device)
            if run.current and run.current.shared:
                trainer.restore(run.current.map(self.backend.to_device))
                run.current.users.clear()  # to free them
                run.kept.users.clear()

        def so_far() -> list[Run]:
            return [Run(name, epochs, kept.map(to_host), trainer.state().map(to_host))]

        for number in range(len(epochs) + 1, limit + 1):
            step, epoch = self._run_epoch(name, phase, number, limit)
            epochs.append(epoch)
            if phase.validation and _kept(epochs) is epoch:
                with self.stopwatch.section("evaluate"):
                    kept = State({}, {})  # to free it first
                    kept = trainer.state()
            self.history.append(epoch)
            self.on_epoch(epoch)
            stalled = phase.validation and _stalled(epochs, phase)
            if step.converged or (stalled and not phase.must_go_on(epoch)) or number == limit:
                break
            self._checkpoint(so_far)
        with self.stopwatch.section("finish"):
            if not phase.validation:
                kept = trainer.state()
            return Run(name, epochs, kept.map(to_host), None)

    def _checkpoint(self, unfinished: Callable[[], list[Run]]) -> None:
        if self.checkpoints and self.checkpoints.is_due():
            with self.stopwatch.section("checkpoint"):
                self.checkpoints.save(self.resumed + self.ended + unfinished())

    def _run_epoch(self, name: str, phase: Phase, number: int, limit: int) -> tuple[Step, Epoch]:
        before = self.stopwatch.seconds["train"]
        with self.stopwatch.section("train"):
            step = phase.trainer.run_epoch(number)
        seconds = self.stopwatch.seconds["train"] - before
        if step.diverged or not all(map(math.isfinite, step.train.values())):
            raise diverged(number)
        with self.stopwatch.section("evaluate"):
            validation, test = (
                score() if score else {} for score in (phase.validation, phase.test)
            )
        if not all(map(math.isfinite, validation.values())):
            raise diverged(number)
        return step, Epoch(name, number, limit, seconds, step.train, validation, test)


def diverged(epoch: int) -> DivergenceError:
    return DivergenceError(
        f"Training diverged in epoch {epoch}, so there is no model. "
        "Lower learning_rate (--learning-rate), or leave it at its default."
    )


def _badness(epoch: Epoch) -> float:
    return badness(*next(iter(epoch.validation.items())))


def _kept(epochs: list[Epoch]) -> Epoch:
    return min(epochs, key=_badness) if epochs[-1].validation else epochs[-1]


def _stalled(epochs: list[Epoch], phase: Phase) -> bool:
    patience = phase.patience
    if len(epochs) <= patience or len(epochs) < phase.trainer.warm_up:
        return False
    earlier = min(map(_badness, epochs[:-patience]))
    gain = earlier - min(map(_badness, epochs[-patience:]))
    return gain <= phase.least_gain * abs(earlier)
