"""Co-clustering's epoch: one iteration of every start. All else follows from the labels."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from gpucf.coclustering.anchors import anchors_of
from gpucf.coclustering.bases import Estimator, link
from gpucf.coclustering.labels import random_labels
from gpucf.coclustering.start import Start
from gpucf.coclustering.workspace import Workspace
from gpucf.jit.hashing import mix
from gpucf.trained.profile import SIDES
from gpucf.training.driver import State, Step
from gpucf.training.job import Job

Labels = list[np.ndarray]  # the users' and the items', on the device: uint8 [rows, starts]
SETTLED = 1e-5  # relative change in the objective


@dataclass(frozen=True)
class Settings:
    """Co-clustering's options, with every default settled."""

    clusters: tuple[int, int]
    basis: int
    divergence: str
    shrinkage: float
    starts: int
    may_converge: bool


class ClusterTrainer:
    warm_up = 8

    def __init__(self, job: Job, settings: Settings, labels: Labels | None = None) -> None:
        self.job, self.settings, self._given_labels = job, settings, labels
        self.space = Workspace(
            job, settings.divergence, settings.clusters, settings.starts, settings.shrinkage > 0
        )
        users = job.total(int(np.count_nonzero(job.data.user_counts)))[0]
        self._label_count = users + int(np.count_nonzero(job.data.item_counts))
        self.estimator = self.estimator_at(settings.shrinkage)
        self.starts = [Start(self.space, self.estimator) for _ in range(settings.starts)]
        if job.warm_start:  # only the first start's labels are shown, so the others move freely
            self.starts[0].anchors = anchors_of(job, self._first_labels(), self.space.multiplies)
        self._best = self.labels()
        self._best_objectives = np.full(settings.starts, np.inf)
        self._has_labels = False

    def estimator_at(self, shrinkage: float) -> Estimator:
        settings, data = self.settings, self.job.data
        unit = data.mean if self.space.multiplies else 1.0  # the weight of a usual rating
        # Every label was chosen to fit the blocks, so a block is shrunk by its share of them all.
        block_share = self._label_count / math.prod(settings.clusters)
        variation = data.count * data.baseline.noise**2 / unit
        return Estimator(
            basis=settings.basis,
            divergence=settings.divergence,
            shrinkage=shrinkage * unit,
            block_shrinkage=shrinkage * unit * block_share,
            variation=variation,
        )

    def run_epoch(self, epoch: int) -> Step:
        if not self._has_labels:
            self.set_labels(*self._given_labels or self._first_labels())
        before = self._objectives()
        for number, start in enumerate(self.starts):
            start.iterate(partial(self._keys, number, epoch))
            if start.objective < self._best_objectives[number]:
                self._best_objectives[number] = start.objective
                self._best[0][:, number] = start.users.labels
                self._best[1][:, number] = start.items.labels
        after = self._objectives()
        mean = max(float(after.mean()), 0) / self.job.data.count
        settled = bool(np.all(np.abs(after - before) <= SETTLED * np.abs(after)))
        scores = {"kl": mean} if self.space.multiplies else {"rmse": math.sqrt(mean)}
        return Step(scores, converged=settled and self.settings.may_converge)

    def predict(
        self, user_rows: np.ndarray, item_rows: np.ndarray, estimator: Estimator
    ) -> np.ndarray:
        rows = user_rows.astype(np.int64), item_rows.astype(np.int64)
        scores = self.job.backend.xp.zeros(len(user_rows), np.float32)
        for start in self.starts:
            scores += start.scores(estimator, rows)
        scores /= len(self.starts)
        return link(scores, self.space.multiplies, self.job.data.span, self.job.backend.xp)

    def set_labels(self, user_labels: np.ndarray, item_labels: np.ndarray) -> None:
        """Device arrays of [rows, starts]. A start that has these labels already is left alone."""
        to_host = self.job.backend.to_host  # for `all` on a GPU, CuPy would compile for seconds
        for number, start in enumerate(self.starts):
            users, items = user_labels[:, number], item_labels[:, number]
            matches = users == start.users.labels, items == start.items.labels
            same = all(to_host(flags).all() for flags in matches)
            if self.job.total(not (same and self._has_labels))[0]:
                start.set_labels(users, items)
        self._has_labels = True

    def state(self) -> State:
        (users, items), (best_users, best_items) = self.labels(), self._best
        objectives = self.job.backend.to_device(self._best_objectives.copy())
        return State(
            {"labels": users, "best_labels": best_users.copy()},
            {"labels": items, "best_labels": best_items.copy(), "best_objectives": objectives},
        )

    def restore(self, state: State) -> None:
        self.set_labels(*(part["labels"] for part in state))
        self._best = [part["best_labels"].copy() for part in state]
        self._best_objectives = self.job.backend.to_host(state.shared["best_objectives"]).copy()

    def _objectives(self) -> np.ndarray:
        return np.array([start.objective for start in self.starts])

    def labels(self) -> Labels:
        sides = zip(*((start.users, start.items) for start in self.starts), strict=True)
        return [self.job.backend.xp.stack([s.labels for s in side], axis=1) for side in sides]

    def _keys(self, start: int, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        ratings = self.job.data.ratings
        user_key, item_key = self.job.random(start, epoch).integers(2**63, size=2, dtype=np.uint64)
        return mix(ratings.users.hashes() ^ user_key), mix(ratings.items.hashes() ^ item_key)

    def _first_labels(self) -> Labels:
        job, starts = self.job, self.settings.starts
        keys = zip(*(self._keys(start, 0) for start in range(starts)), strict=True)
        labels = [
            np.stack([random_labels(words, clusters) for words in side], axis=1)
            for side, clusters in zip(keys, self.settings.clusters, strict=True)
        ]
        if job.warm_start:
            old = [job.warm_start.parameters.rows(side).labels for side in SIDES]
            for new, kept, rows in zip(labels, old, job.warm_start_rows(), strict=True):
                new[rows >= 0] = kept[rows[rows >= 0], :starts]
        return list(map(job.backend.to_device, labels))
