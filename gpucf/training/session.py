"""A rank's part in one training job: its communicator, its device and its threads."""

import dataclasses
import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from typing import Any

from gpucf.comm import launch
from gpucf.comm.team import Team, gather_values
from gpucf.device.protocol import Backend
from gpucf.errors import OptionError
from gpucf.jit.compiler import compile_seconds
from gpucf.options.declare import spelled
from gpucf.options.running import RunOptions
from gpucf.pools import bounded_pools
from gpucf.resources import memory_allowance
from gpucf.stopwatch import Stopwatch
from gpucf.training.checkpoint_file import CheckpointFile
from gpucf.training.placement import Placement, SelfChecks, pick_communicator

log = logging.getLogger("gpucf")


@dataclasses.dataclass(frozen=True, eq=False)
class Session:
    comm: Team
    placement: Placement
    checkpoint: CheckpointFile | None
    stopwatch: Stopwatch

    @property
    def backend(self) -> Backend:
        """It depends on the ratings, so `gather_inputs` must have run."""
        return self.placement.backend

    @property
    def threads(self) -> int:
        return self.placement.threads


@contextmanager
def open_session(options: RunOptions, self_checks: SelfChecks, runs: int = 1) -> Iterator[Session]:
    """Collective. An exception inside it, on any rank, is raised on every rank."""
    comm = pick_communicator(options)
    with comm.together("fit"), closing(Placement(options, comm, self_checks, runs)) as placement:
        checkpoint = None
        require_agreement(comm, {"checkpoint": options.checkpoint is not None})
        if options.checkpoint is not None:
            checkpoint = CheckpointFile(options.checkpoint, options.checkpoint_interval, comm)
            if comm.rank == 0 and launch.is_under_open_mpi():
                log.info("To stop with a checkpoint, send mpiexec SIGUSR1: SIGTERM leaves no time.")
        with (
            bounded_pools(placement.threads),
            memory_allowance(placement.share.memory),
            checkpoint.in_use() if checkpoint else nullcontext(),
        ):
            stopwatch = Stopwatch(
                lambda: compile_seconds() + placement.backend.compile_seconds,
                lambda: placement.backend.synchronize(),
                lambda: comm.waiting_seconds,
            )
            yield Session(comm, placement, checkpoint, stopwatch)


def require_agreement(comm: Team, settings: dict[str, Any]) -> None:
    """Ranks with different options were surely meant to train different models."""
    first, *others = gather_values(comm, settings)
    for rank, theirs in enumerate(others, 1):
        for name in first:
            if theirs.get(name) != first[name]:
                raise OptionError(
                    f"The ranks train one model, but {spelled(name)} is {first[name]} on rank 0 "
                    f"and {theirs.get(name)} on rank {rank}. Give them the same options or, to "
                    "train on each rank alone, pass comm=MPI.COMM_SELF (--comm none)."
                )
