"""Keeps the driver's progress in a file that any number of ranks can continue from.

Only rank 0 touches the file. Per-user arrays lie in it in the order of all users' ids.
"""

import dataclasses
import json
import logging
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import compress
from time import monotonic
from typing import Any

import numpy as np

from gpucf.comm.streams import Stream, broadcast, scatter
from gpucf.comm.team import Team, gather_values
from gpucf.device.protocol import Backend
from gpucf.errors import OptionError, OutputError, PreemptedError, StoreError
from gpucf.io.locations import Location, located
from gpucf.io.outputs import check_writable
from gpucf.options.declare import spelled
from gpucf.trained.archive import Arrays, prefixed, read_archive, stamp_of, under, write_together
from gpucf.trained.model import Epoch
from gpucf.training.driver import Run, State
from gpucf.training.migrations import migrated

log = logging.getLogger("gpucf")
KIND = "checkpoint"
COUNTS_MARK = "naming of the values as counts"  # format 1 lacks it, and did not depend on it
STALE_SUFFIX = ".stale"
# Open MPI's mpiexec passes on SIGUSR1, but follows SIGTERM with SIGKILL within seconds.
STOP_SIGNALS = signal.SIGTERM, signal.SIGUSR1


class CheckpointFile:
    def __init__(self, path: str, interval: float, comm: Team) -> None:
        self.path, self._interval, self._comm = path, interval, comm
        self._job: dict[str, Any] = {}  # what the header says besides the runs
        self._last_saved = monotonic()
        self._cleanup = ExitStack()
        self._signals = np.zeros(len(STOP_SIGNALS), int)  # which of them this rank has had
        self._stopped_by: signal.Signals | None = None  # as all ranks agree
        self._holds_stale = False  # the file is an unfinished job's, on other data

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """A signal to stop waits for the next checkpoint."""
        if self._comm.rank == 0:
            check_writable(self.path)
        self._header()  # so that a foreign file is refused before a long read
        with self._cleanup:
            yield

    def unfinished_algorithm(self, marks: Callable[[], dict[str, Any]]) -> str | None:
        """Collective. That of the job which the file is waiting to continue on this data."""
        header = self._header()
        if not header or header.get("finished"):
            return None
        now = header["data"] | marks()  # the gate's sample is not drawn yet
        return None if _data_changes(header, now) else header["options"]["algorithm"]

    def resume(
        self,
        options: dict[str, Any],
        defaults: dict[str, Any],
        marks: dict[str, Any],
        users: int,
        backend: Backend,
    ) -> list[Run]:
        """Collective. The runs so far, for this rank's `users`. `marks` identify the data.

        `defaults` stand in for options that were added after the file was written.
        """
        comm, header, runs = self._comm, self._header(), []
        if header and self._can_continue(header, options, defaults, marks):
            if len(header["layout_threads"]) == comm.size:  # the same blocks give the same bits
                backend.layout_threads = header["layout_threads"][comm.rank]
            runs = self._runs(header, users)
            last = runs[-1].epochs[-1]
            log.info("Continuing from %s, after %s epoch %d.", self.path, last.phase, last.number)
            runs = migrated(runs, header)
        layout_threads = gather_values(comm, backend.layout_threads)
        self._job = {"options": options, "data": marks, "layout_threads": layout_threads}
        self._last_saved = monotonic()
        self._catch_signals()
        return runs

    def is_due(self) -> bool:
        votes = np.append(self._signals, monotonic() - self._last_saved >= self._interval)
        *signals, is_time = self._comm.allreduce(votes).wait()
        self._stopped_by = next(compress(STOP_SIGNALS, signals), None)
        return bool(self._stopped_by or is_time)

    def save(self, runs: list[Run]) -> None:
        self._write(runs, finished=False)
        if self._stopped_by:
            last = runs[-1].epochs[-1]
            raise PreemptedError(
                f"Stopped by {self._stopped_by.name} after {last.phase} epoch {last.number}. The "
                f"progress is in {self.path}: run the same command again to continue."
            )

    def finish(self, runs: list[Run]) -> tuple[Location, int] | None:
        """Collective. Keep all of the training, and give rank 0 the file's path and stamp."""
        try:
            stamp = self._write(runs, finished=True)
        except (OutputError, StoreError) as error:  # the model is whole, and may be saved elsewhere
            log.warning("%s", error)
            stamp = None
            if self._comm.rank == 0 and not self._holds_stale:
                with suppress(StoreError):
                    stamp = stamp_of(self.path)
        return None if stamp is None else (located(self.path).resolve(), stamp)

    def _header(self) -> dict[str, Any] | None:
        """Collective. None if there is no file."""
        header = None
        if self._comm.rank == 0 and located(self.path).exists():
            header = read_archive(self.path, KIND, wanted=lambda name: False)[0]
        return gather_values(self._comm, header)[0]

    def _can_continue(
        self,
        header: dict[str, Any],
        options: dict[str, Any],
        defaults: dict[str, Any],
        marks: dict[str, Any],
    ) -> bool:
        """Data changes while nobody watches, so that job must train. Options are changed by a
        person, who can undo it."""
        of_options = _option_changes(defaults | header["options"], options)
        of_data = _data_changes(header, marks)
        if not (changes := "; ".join(of_options + of_data)):
            return True
        if header.get("finished"):
            log.info("%s is of another job, which has finished. Starting afresh.", self.path)
        elif of_data:
            self._holds_stale = True
            log.warning(
                "The checkpoint %s is of another job: %s. Starting afresh. At the first save it "
                "moves to %s, in place of any earlier one, and that job can continue from there.",
                self.path,
                changes,
                self.path + STALE_SUFFIX,
            )
        else:
            raise OptionError(
                f"The checkpoint {self.path} is of another job: {changes}. "
                "Run the job as it was, or delete the checkpoint to start again."
            )
        return False

    def _set_stale_aside(self) -> None:
        """Collective. Not sooner than needed, so that a job begun by mistake can be stopped."""
        with self._comm.together("save"):
            if self._comm.rank == 0 and located(self.path).exists():
                try:
                    located(self.path).replace(located(self.path + STALE_SUFFIX))
                except OSError as error:
                    raise OutputError(
                        f"Cannot move the checkpoint {self.path} to {self.path}{STALE_SUFFIX}: "
                        f"{error.strerror or str(error).rstrip('.')}. Move or delete it."
                    ) from error
        self._holds_stale = False

    def _write(self, runs: list[Run], finished: bool) -> int | None:
        if self._holds_stale:
            self._set_stale_aside()
        arrays: dict[str, Any] = {}
        for number, run in enumerate(runs):
            for role, state in {"kept": run.kept, "current": run.current}.items():
                if state is not None:
                    streams: Any = {
                        name: Stream.of(rows, self._comm) for name, rows in state.users.items()
                    }
                    arrays |= prefixed(f"{number}.{role}.users", streams)
                    arrays |= prefixed(f"{number}.{role}.shared", state.shared)
        facts = [
            {
                "name": run.name,
                "ended": run.current is None,
                "diverged": run.has_diverged,
                "epochs": list(map(dataclasses.asdict, run.epochs)),
            }
            for run in runs
        ]
        header = self._job | {"runs": facts, "finished": finished}
        stamp = write_together(self.path, KIND, header, arrays, self._comm)
        self._last_saved = monotonic()
        return stamp

    def _catch_signals(self) -> None:
        """Not sooner: until training begins there is nothing to lose."""

        def note(number: int, _: object) -> None:
            self._signals[STOP_SIGNALS.index(number)] = 1

        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                previous = signal.signal(number, note) or signal.SIG_DFL
                self._cleanup.callback(signal.signal, number, previous)

    def _runs(self, header: dict[str, Any], users: int) -> list[Run]:
        arrays = Arrays()
        if self._comm.rank == 0:
            again, arrays = read_archive(self.path, KIND)
            if json.dumps(again) != json.dumps(header):
                raise OptionError(
                    f"Another job is writing the checkpoint {self.path}. Give each its own."
                )
        own = {}
        for name in header["arrays"]:
            whole = arrays.pop(name, None)
            if name.split(".")[2] == "users":
                own[name] = scatter(whole, users, self._comm)
            else:
                own[name] = broadcast(whole, self._comm)

        def state(prefix: str) -> State:
            return State(under(f"{prefix}.users", own), under(f"{prefix}.shared", own))

        runs = []
        for number, facts in enumerate(header["runs"]):
            epochs = [Epoch(**epoch) for epoch in facts["epochs"]]
            current = None if facts["ended"] else state(f"{number}.current")
            kept = state(f"{number}.kept")
            runs.append(Run(facts["name"], epochs, kept, current, facts["diverged"]))
        return runs


def _option_changes(then: dict[str, Any], now: dict[str, Any]) -> list[str]:
    names = ["algorithm"] if then["algorithm"] != now["algorithm"] else now
    return [
        f"{spelled(name)} was {_shown(then.get(name))} and is now {_shown(now[name])}"
        for name in names
        if then.get(name) != now[name]
    ]


def _data_changes(header: dict[str, Any], now: dict[str, Any]) -> list[str]:
    then = {COUNTS_MARK: now[COUNTS_MARK]} | header["data"]
    return [f"the {name} has changed" for name in then | now if then.get(name) != now.get(name)]


def _shown(value: Any) -> str:
    return "not given" if value is None else str(value)
