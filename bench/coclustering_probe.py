"""One launch of the scaling experiments: times fits on slices, and traces their messages.

mpiexec -n 2 python -m bench.coclustering_probe SHAPE SEED FOLDER
"""

import itertools
import json
import statistics
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter
from types import SimpleNamespace
from typing import Any

import numpy as np

import gpucf
from bench.coclustering import DIVERGENCES
from bench.datasets import SHAPES, Dataset
from bench.harness import seconds
from gpucf.options.running import RunOptions
from gpucf.training.placement import pick_communicator

FRACTIONS = (0.125, 0.25, 0.5, 1.0)  # of the users
EPOCHS, TRACED = 16, 5


class Tracer:
    """Records (seconds computed before it, message number, bytes or None for a wait)."""

    def __init__(self, comm: Any) -> None:
        self.events: list[tuple[float, int, int | None]] = []
        self.epoch_ends: list[int] = []
        self._numbers, self._then = itertools.count(), perf_counter()
        for name, copies in {"allreduce": 1, "allgather": comm.size}.items():
            setattr(comm, name, partial(self._begin, getattr(comm, name), copies))

    def _begin(self, operation: Callable[..., Any], copies: int, array: np.ndarray) -> Any:
        number = next(self._numbers)
        handle = self._note(number, copies * array.nbytes, partial(operation, array))
        return SimpleNamespace(wait=partial(self._note, number, None, handle.wait))

    def _note(self, number: int, size: int | None, call: Callable[[], Any]) -> Any:
        self.events.append((perf_counter() - self._then, number, size))
        result = call()
        self._then = perf_counter()
        return result

    def end_epoch(self, _: object) -> None:
        self.epoch_ends.append(len(self.events))


def _allreduce_seconds(comm: Any, size: int) -> float:
    array = np.zeros(size // 8)
    return statistics.median(seconds(lambda: comm.allreduce(array).wait()) for _ in range(41))


def main(shape: str, seed: str, folder: str) -> None:
    comm = pick_communicator(RunOptions())
    triples, large = Dataset(shape, int(seed), Path(folder)).triples(), 1 << 20
    latency = _allreduce_seconds(comm, 8)
    a_byte = (_allreduce_seconds(comm, large) - latency) / large
    tracer, runs = Tracer(comm), []
    for fraction in FRACTIONS:
        chosen = triples[0] < fraction * SHAPES[shape].users
        ratings = gpucf.Ratings.from_arrays(*(column[chosen] for column in triples))
        for divergence, overlap in itertools.product(DIVERGENCES, (False, True)[: comm.size]):
            options = {"divergence": divergence, "overlap": overlap, "epochs": EPOCHS}
            where = {"device": "cpu", "threads": 1, "comm": comm if comm.size > 1 else "none"}
            model = gpucf.CoClustering(**options, **where, choices=False).fit(
                ratings, on_epoch=tracer.end_epoch
            )
            ends = tracer.epoch_ends
            runs.append({
                "ranks": comm.size,
                "fraction": fraction,
                "ratings": len(ratings),
                "divergence": divergence,
                "overlap": overlap,
                "seconds": min(epoch.seconds for epoch in model.history),
                "trace": tracer.events[ends[-1 - TRACED] : ends[-1]],
            })  # fmt: skip
    if comm.rank == 0:
        print(json.dumps({"latency": latency, "a_byte": a_byte, "runs": runs}))


if __name__ == "__main__":
    main(*sys.argv[1:])
