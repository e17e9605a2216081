"""Keeps the driver's progress in a file that any number of ranks can continue from.

Only rank 0 touches the file. Per-user arrays lie in it in the order of all users' ids.
"""

import dataclasses
import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np

from gpucf.comm.streams import Stream, broadcast, scatter
from gpucf.comm.team import Team, gather_values
from gpucf.device.protocol import Backend
from gpucf.errors import OptionError, OutputError, PreemptedError
from gpucf.io.outputs import check_writable
from gpucf.options.declare import spelled
from gpucf.trained.archive import Arrays, prefixed, read_archive, stamp_of, under, write_together
from gpucf.trained.model import Epoch
from gpucf.training.driver import Run, State
from gpucf.training.migrations import migrated

log = logging.getLogger("gpucf")
KIND = "checkpoint"
COUNTS_MARK = "naming of the values as counts"  # format 1 lacks it, and did not depend on it


class CheckpointFile:
    def __init__(self, path: str, interval: float, comm: Team) -> None:
        self.path, self._interval, self._comm = path, interval, comm
        self._job: dict[str, Any] = {}  # what the header says besides the runs
        self._last_saved = monotonic()
        self._cleanup = ExitStack()
        self._got_sigterm = self._must_stop = False

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """SIGTERM waits for the next checkpoint."""
        if self._comm.rank == 0:
            check_writable(self.path)
            if Path(self.path).exists():  # so that a foreign file is refused before a long read
                read_archive(self.path, KIND, wanted=lambda name: False)
        with self._cleanup:
            yield

    def unfinished_algorithm(self) -> str | None:
        """Collective. That of the job which the file is waiting to continue."""
        found = None
        if self._comm.rank == 0 and Path(self.path).exists():
            header = read_archive(self.path, KIND, wanted=lambda name: False)[0]
            found = None if header.get("finished") else header["options"]["algorithm"]
        return gather_values(self._comm, found)[0]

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
        comm = self._comm
        header, arrays = None, Arrays()
        if comm.rank == 0 and Path(self.path).exists():
            header, arrays = read_archive(self.path, KIND)
        header = gather_values(comm, header)[0]
        runs = []
        if header and (changes := self._changes(header, options, defaults, marks)):
            if not header.get("finished"):
                raise OptionError(
                    f"The checkpoint {self.path} is of another job: {'; '.join(changes)}. "
                    "Run the job as it was, or delete the checkpoint to start again."
                )
            log.info("%s is of another job, which has finished. Starting afresh.", self.path)
        elif header:
            if len(header["layout_threads"]) == comm.size:  # the same blocks give the same bits
                backend.layout_threads = header["layout_threads"][comm.rank]
            runs = self._runs(header, arrays, users)
            last = runs[-1].epochs[-1]
            log.info("Continuing from %s, after %s epoch %d.", self.path, last.phase, last.number)
            runs = migrated(runs, header)
        layout_threads = gather_values(comm, backend.layout_threads)
        self._job = {"options": options, "data": marks, "layout_threads": layout_threads}
        self._last_saved = monotonic()
        self._catch_sigterm()
        return runs

    def is_due(self) -> bool:
        votes = np.array([self._got_sigterm, monotonic() - self._last_saved >= self._interval], int)
        self._must_stop, is_time = map(bool, self._comm.allreduce(votes).wait())
        return self._must_stop or is_time

    def save(self, runs: list[Run]) -> None:
        self._write(runs, finished=False)
        if self._must_stop:
            last = runs[-1].epochs[-1]
            raise PreemptedError(
                f"Stopped by SIGTERM after {last.phase} epoch {last.number}. The progress is in "
                f"{self.path}: run the same command again to continue."
            )

    def finish(self, runs: list[Run]) -> tuple[Path, int] | None:
        """Collective. Keep all of the training, and give rank 0 the file's path and stamp."""
        try:
            stamp = self._write(runs, finished=True)
        except OutputError as error:  # the model itself is whole, and may be saved elsewhere
            log.warning("%s", error)
            stamp = stamp_of(self.path) if self._comm.rank == 0 else None
        return None if stamp is None else (Path(self.path).resolve(), stamp)

    def _write(self, runs: list[Run], finished: bool) -> int | None:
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

    def _catch_sigterm(self) -> None:
        """Not sooner: until training begins there is nothing to lose."""

        def note(*_: object) -> None:
            self._got_sigterm = True

        if threading.current_thread() is threading.main_thread():
            previous = signal.signal(signal.SIGTERM, note) or signal.SIG_DFL
            self._cleanup.callback(signal.signal, signal.SIGTERM, previous)

    def _runs(self, header: dict[str, Any], arrays: Arrays, users: int) -> list[Run]:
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

    def _changes(
        self,
        header: dict[str, Any],
        options: dict[str, Any],
        defaults: dict[str, Any],
        marks: dict[str, Any],
    ) -> list[str]:
        then, now = defaults | header["options"], options
        names = ["algorithm"] if then["algorithm"] != now["algorithm"] else now
        changes = [
            f"{spelled(name)} was {_shown(then.get(name))} and is now {_shown(now[name])}"
            for name in names
            if then.get(name) != now[name]
        ]
        data = {COUNTS_MARK: marks[COUNTS_MARK]} | header["data"]
        changes += [
            f"the {name} has changed" for name in data | marks if data.get(name) != marks.get(name)
        ]
        return changes


def _shown(value: Any) -> str:
    return "not given" if value is None else str(value)
