"""The epoch driver: timing, history, stopping and the divergence check, for every algorithm."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from gpucf.algorithms.metrics import badness
from gpucf.backends.protocol import Backend
from gpucf.errors import TrainingError
from gpucf.stopwatch import Stopwatch

PATIENCE = 4  # epochs
LEAST_GAIN = 2e-4  # relative, over PATIENCE epochs

Scores = dict[str, float]  # metrics by name; the first one decides when to stop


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


@dataclass(frozen=True)
class Epoch:
    """One line of a model's history."""

    phase: str  # "train", or the name of a trial run that came before it
    number: int
    limit: int
    seconds: float
    train: Scores
    validation: Scores
    test: Scores


class Phase(NamedTuple):
    """A trainer, and how to score it on held-out ratings."""

    trainer: Trainer
    validation: Callable[[], Scores] | None = None  # steers: the best epoch is kept
    test: Callable[[], Scores] | None = None  # only recorded


class Outcome(NamedTuple):
    kept: Epoch  # the best by validation, or else the last
    state: State  # on the host; empty after a trial run


@dataclass
class Driver:
    backend: Backend
    stopwatch: Stopwatch
    on_epoch: Callable[[Epoch], None] = lambda epoch: None
    history: list[Epoch] = field(default_factory=list)

    def run(
        self, name: str, prepare: Callable[[], Phase], limit: int, trial: bool = False
    ) -> Outcome:
        """Run at most `limit` epochs. Of a `trial`, only the history is wanted."""
        with self.stopwatch.section("prepare"):
            phase = prepare()
        epochs: list[Epoch] = []
        state = State({}, {})
        for number in range(1, limit + 1):
            step, epoch = self._run_epoch(name, phase, number, limit)
            epochs.append(epoch)
            if phase.validation and not trial and _kept(epochs) is epoch:
                with self.stopwatch.section("evaluate"):
                    state = phase.trainer.state()
            self.history.append(epoch)
            self.on_epoch(epoch)
            if step.converged or (phase.validation and _stalled(epochs, phase.trainer.warm_up)):
                break
        with self.stopwatch.section("finish"):
            if not phase.validation and not trial:
                state = phase.trainer.state()
            return Outcome(_kept(epochs), state.map(self.backend.to_host))

    def _run_epoch(self, name: str, phase: Phase, number: int, limit: int) -> tuple[Step, Epoch]:
        before = self.stopwatch.seconds["train"]
        with self.stopwatch.section("train"):
            step = phase.trainer.run_epoch(number)
        seconds = self.stopwatch.seconds["train"] - before
        if step.diverged or not all(map(math.isfinite, step.train.values())):
            raise diverged(number)
        with self.stopwatch.section("evaluate"):
            validation, test = (
                judge() if judge else {} for judge in (phase.validation, phase.test)
            )
        if not all(map(math.isfinite, validation.values())):
            raise diverged(number)
        return step, Epoch(name, number, limit, seconds, step.train, validation, test)


def diverged(epoch: int) -> TrainingError:
    return TrainingError(
        f"Training diverged in epoch {epoch}, so there is no model. "
        "Lower learning_rate (--learning-rate), or leave it at its default."
    )


def _badness(epoch: Epoch) -> float:
    return badness(*next(iter(epoch.validation.items())))


def _kept(epochs: list[Epoch]) -> Epoch:
    return min(epochs, key=_badness) if epochs[-1].validation else epochs[-1]


def _stalled(epochs: list[Epoch], warm_up: int) -> bool:
    if len(epochs) <= PATIENCE or len(epochs) < warm_up:
        return False
    earlier = min(map(_badness, epochs[:-PATIENCE]))
    gain = earlier - min(map(_badness, epochs[-PATIENCE:]))
    return gain <= LEAST_GAIN * abs(earlier)
