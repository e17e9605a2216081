"""Runs top-N on the right device, and turns its rows into raw ids."""

import logging
from typing import Any, NamedTuple, cast

import numpy as np

from gpucf.data.ids import IdMap
from gpucf.device.picking import pick_backend
from gpucf.options.running import DeviceOptions
from gpucf.resources import require_memory
from gpucf.serving.top import Ranker, make_ranker
from gpucf.serving.top_check import TOP_CHECK
from gpucf.serving.top_cpu import CpuRanker
from gpucf.trained.seen import ItemLists

log = logging.getLogger("gpucf")
WORTH_A_GPU = 5e10  # multiply-adds: about what a CPU gets through while CUDA starts
BYTES_PER_RESULT = 32  # the row, the score, the id and their temporary copies


class Lists(NamedTuple):
    """Ranked lists by row: [lists, length], best first, filled up with -1 and NaN."""

    rows: np.ndarray
    scores: np.ndarray

    def by_id(self, ids: IdMap) -> tuple[np.ndarray, np.ndarray]:
        """Raw ids and scores. No number is free to mark an empty place, so that holds None."""
        raw = ids.take(self.rows)
        if self.rows.size and self.rows[:, -1].min() < 0:
            raw = raw.astype(object)
            raw[self.rows < 0] = None
        return raw, self.scores

    def only(self, ids: IdMap) -> tuple[np.ndarray, np.ndarray]:
        """Raw ids and scores of the one list, without its empty places."""
        rows, scores = self.rows[0], self.scores[0]
        if len(rows) and rows[-1] < 0:
            rows, scores = rows[rows >= 0], scores[rows >= 0]
        return ids.take(rows), scores


class Search:
    """Vectors to rank. Every device gives the same lists, so `auto` goes by the job's size."""

    def __init__(self, vectors: np.ndarray, biases: np.ndarray, options: DeviceOptions) -> None:
        self._vectors, self._biases = vectors, biases
        self._device, self._threads = options.device, options.threads
        self._rankers: dict[str, Ranker] = {}

    @classmethod
    def by_score(cls, scores: np.ndarray, options: DeviceOptions) -> "Search":
        """For one order that holds for everyone. Its `top` takes no vectors."""
        on_cpu = DeviceOptions(device="cpu", threads=options.threads)
        return cls(np.zeros((len(scores), 1), np.float32), scores.astype(np.float32), on_cpu)

    def is_of(self, vectors: np.ndarray, biases: np.ndarray) -> bool:
        pairs = (self._vectors, vectors), (self._biases, biases)
        return all(ours is theirs or np.array_equal(ours, theirs) for ours, theirs in pairs)

    def top(
        self,
        vectors: np.ndarray | None,
        count: int,
        allowed: np.ndarray,
        skipped: ItemLists,
        in_all: int = 0,
        only: ItemLists | None = None,
    ) -> Lists:
        """As `CpuRanker.top`. `in_all` counts the lists of the job that this is a batch of."""
        if vectors is None:
            vectors = np.zeros((len(skipped.offsets) - 1, 1), np.float32)
        if not count:
            return joined((), len(vectors), 0)
        if only is not None:
            ranker = cast(CpuRanker, self._ranker("cpu"))
            return Lists(*ranker.top(vectors, count, allowed, skipped, only))
        is_small = self._device == "auto" and in_all * self._vectors.size < WORTH_A_GPU
        ranker_of_job = self._ranker("cpu" if is_small else self._device)
        return Lists(*ranker_of_job.top(vectors, count, allowed, skipped))

    def _ranker(self, device: str) -> Ranker:
        if device not in self._rankers:
            backend = pick_backend(DeviceOptions(device=device, threads=self._threads), [TOP_CHECK])
            if device == "auto":
                log.info("Ranking on %s (%s).", backend.name, backend.description)
            self._rankers[device] = make_ranker(backend, self._vectors, self._biases)
        return self._rankers[device]


def joined(pieces: Any, lists: int, length: int) -> Lists:
    """One `Lists` from a stream of (run, Lists)."""
    if lists * length > 1 << 20:
        cure = "Ask for fewer or shorter lists at a time, or stream them with the command."
        require_memory(lists * length * BYTES_PER_RESULT, f"Holding {lists:,} lists", cure)
    whole = Lists(np.empty((lists, length), np.int32), np.empty((lists, length), np.float32))
    for run, piece in pieces:
        whole.rows[run], whole.scores[run] = piece
    return whole
