"""The options that say where a job runs."""

import os
import re
from dataclasses import dataclass
from typing import Any

from gpucf.options.declare import NOT_NEGATIVE, SWITCH, Options, Rule, option, whole

DEVICE = Rule(
    "auto, cpu, cuda or cuda:N",
    lambda value: isinstance(value, str) and bool(re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", value)),
    metavar="auto|cpu|cuda|cuda:N",
)
COMM = Rule(
    "auto, mpi, nccl, none or, from Python, an mpi4py communicator",
    lambda value: (
        value in ("auto", "mpi", "nccl", "none")
        if isinstance(value, str)
        else hasattr(value, "Split_type") or hasattr(value, "together")
    ),
    metavar="auto|mpi|nccl|none",
)
PATH = Rule(
    "the name of a file",
    lambda value: isinstance(value, str | os.PathLike) and bool(os.fspath(value)),
    normalise=os.fspath,
    metavar="PATH",
)


@dataclass(kw_only=True, eq=False)
class DeviceOptions(Options):
    """Where one process works."""

    device: str = option(
        "auto",
        DEVICE,
        "for training and lists: auto takes a usable GPU for large jobs; cuda never falls back",
    )
    threads: int | None = option(None, whole(1, 1024), "CPU threads (default: this job's share)")


@dataclass(kw_only=True, eq=False)
class RunOptions(DeviceOptions):
    """Where and how training is done. A model file does not keep these."""

    comm: Any = option(
        "auto", COMM, "how ranks talk: auto takes NCCL if each has its own GPU; none trains alone"
    )
    overlap: bool = option(True, SWITCH, "communicate while computing")
    checkpoint: str | None = option(
        None, PATH, "save progress here, also on SIGTERM or SIGUSR1, and continue from it"
    )
    checkpoint_interval: float = option(300, NOT_NEGATIVE, "seconds between checkpoints")
