"""What the code around a training loop may ask of the other ranks."""

import json
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np

from gpucf.comm.protocol import Communicator


class Team(Communicator, Protocol):
    name: str  # of what carries device arrays: "single", "mpi" or "nccl"
    waiting_seconds: float  # spent so far in `wait`

    def together(self, task: str) -> AbstractContextManager[None]:
        """A block that every rank enters. If it raises on one rank, it raises on all."""


def gather_values(comm: Communicator, value: Any) -> list[Any]:
    """Every rank's JSON value, by rank."""
    text = np.frombuffer(json.dumps(value).encode(), np.uint8)
    return [json.loads(piece.tobytes()) for piece in comm.allgather(text).wait()]
