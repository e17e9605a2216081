"""What all starts of a co-clustering share: the ratings in pieces, the baseline, and two tables."""

from itertools import pairwise

import numpy as np

from gpucf.coclustering.cpu.passes import CpuClusterKernels
from gpucf.coclustering.cuda.passes import CudaClusterKernels
from gpucf.coclustering.kernels import (
    TOTAL,
    WEIGHT,
    Clustering,
    ClusterKernels,
    ItemRange,
    table_width,
)
from gpucf.device.cuda.backend import CudaBackend
from gpucf.device.protocol import Backend
from gpucf.threads import run_slices
from gpucf.training.job import Job
from gpucf.wording import counted

PIECES = 4  # among several ranks; only the last piece's costs travel with nothing to hide them
LEAST_LEVEL = 0.01  # of the mean, under I-divergence


def scaled_level(total: np.ndarray, weight: np.ndarray, pull: float) -> np.ndarray:
    """A factor of the multiplicative baseline, shrunk toward 1."""
    return np.maximum((total + pull) / (weight + pull), LEAST_LEVEL).astype(np.float32)


def make_kernels(backend: Backend, divergence: str) -> ClusterKernels:
    if isinstance(backend, CudaBackend):
        return CudaClusterKernels(backend, divergence)
    return CpuClusterKernels(divergence, backend.threads, backend.zeros)


class Workspace:
    def __init__(
        self, job: Job, divergence: str, clusters: tuple[int, int], starts: int, has_baseline: bool
    ) -> None:
        self.job, self.clusters = job, clusters
        self.multiplies = divergence == "i-divergence"
        backend, matrix = job.backend, job.data.matrix
        self.kernels = make_kernels(backend, divergence)
        count = 1 if job.comm.size == 1 else min(PIECES, matrix.item_count)
        self._require_memory(count, starts)
        cuts = np.linspace(0, matrix.item_count, count + 1).astype(int).tolist()
        self.pieces = [slice(*ends) for ends in pairwise(cuts)]
        if count == 1:
            whole = ItemRange(job.data.ratings.matrix, self.pieces[0])
            self.passes = self.kernels.load([whole], matrix)
        else:
            self.passes = self.kernels.load([self._piece(items) for items in self.pieces])
        self.user_table = backend.zeros((matrix.user_count, table_width(clusters[1])))
        self.item_table = backend.zeros((matrix.item_count, table_width(clusters[0])))
        if self.multiplies:  # the padding gets a logarithm too
            self.user_table[...] = self.item_table[...] = 1
        self.levels = self._levels(has_baseline)
        self.constant_cost = self._entropy() if self.multiplies else 0.0

    def sides(
        self, user_labels: np.ndarray, item_labels: np.ndarray
    ) -> tuple[Clustering, Clustering]:
        """Sides with these device labels, and no sums yet."""
        zeros, (user_levels, item_levels) = self.job.backend.zeros, self.levels
        return (
            Clustering(user_labels, user_levels, zeros((len(user_labels), self.clusters[1], 2))),
            Clustering(item_labels, item_levels, zeros((len(item_labels), self.clusters[0], 2))),
        )

    def block_ratings(self, users: Clustering, items: Clustering) -> np.ndarray:
        """For people: each block's sum of (rating - the mean rating), and its count."""
        job, xp, mean = self.job, self.job.backend.xp, self.job.data.mean
        plain = np.float32(self.multiplies), np.float32(1 if self.multiplies else mean)
        users = Clustering(
            users.labels, xp.full_like(users.levels, plain[0]), xp.empty_like(users.sums)
        )
        self.sum_users(users, items._replace(levels=xp.full_like(items.levels, plain[1])))
        blocks = job.comm.allreduce(self.kernels.block_sums(users, self.clusters[0])).wait()
        if self.multiplies:
            blocks[..., TOTAL] -= mean * blocks[..., WEIGHT]
        return blocks

    def sum_users(self, users: Clustering, items: Clustering) -> None:
        for piece in range(len(self.pieces)):
            self.passes.user_sums(piece, users, items)

    def _require_memory(self, pieces: int, starts: int) -> None:
        matrix, (user_clusters, item_clusters) = self.job.data.matrix, self.clusters
        user_cells = matrix.user_count * table_width(item_clusters)
        item_cells = matrix.item_count * table_width(user_clusters)
        travelling = 8 * matrix.item_count * (2 * user_clusters + table_width(item_clusters))
        self.job.backend.require_memory(
            self.kernels.load_bytes(matrix, pieces, self.clusters)
            + (8 * len(matrix) if pieces > 1 else 0)
            + (user_cells + item_cells) * (4 + 16 * starts)  # the sums, and the model's copy
            + travelling,
            f"Co-clustering into {user_clusters} by {item_clusters} clusters from "
            f"{counted(starts, 'start')}",
            "Use fewer clusters (--user-clusters, --item-clusters) or starts (--starts).",
        )

    def _piece(self, items: slice) -> ItemRange:
        ratings = self.job.data.ratings
        columns = ratings.matrix.columns
        mask = columns >= items.start
        mask &= columns < items.stop
        return ItemRange(ratings.select(mask, threads=self.job.threads).matrix, items)

    def _levels(self, has_baseline: bool) -> tuple[np.ndarray, ...]:
        """The items' levels carry the mean. A constant baseline changes no basis's estimates."""
        data = self.job.data
        users = np.full(len(data.user_counts), self.multiplies, np.float32)
        items = np.full(len(data.item_counts), data.mean, np.float32)
        if has_baseline and self.multiplies:
            users, items = self._multiplicative_levels(users, items)
        elif has_baseline:
            users, items = data.baseline.users, data.baseline.items + np.float32(data.baseline.mean)
        return tuple(map(self.job.backend.to_device, (users, items)))

    def _multiplicative_levels(
        self, ones: np.ndarray, means: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """From the additive item biases, fit the users, the items, and the users again."""
        job, data = self.job, self.job.data
        backend, baseline = job.backend, data.baseline

        def side(levels: np.ndarray) -> Clustering:
            labels = backend.to_device(np.zeros(len(levels), np.uint8))
            return Clustering(labels, backend.to_device(levels), backend.zeros((len(levels), 1, 2)))

        def fitted(sums: np.ndarray, shrinkage: float) -> np.ndarray:
            sums = backend.to_host(sums)[:, 0]
            return scaled_level(sums[:, TOTAL], sums[:, WEIGHT], shrinkage * data.mean)

        def fit_users(item_levels: np.ndarray) -> np.ndarray:
            users = side(ones)
            self.sum_users(users, side(item_levels))
            return fitted(users.sums, baseline.user_shrinkage)

        sides = (
            side(fit_users(np.maximum(means + baseline.items, LEAST_LEVEL * means))),
            side(means),
        )
        pending = [
            job.comm.allreduce(self.passes.item_sums(piece, *sides))
            for piece in range(len(self.pieces))
        ]
        factors = [fitted(sums.wait(), baseline.item_shrinkage) for sums in pending]
        item_levels = means * np.concatenate(factors)
        return fit_users(item_levels), item_levels

    def _entropy(self) -> float:
        """The sum of a * log(a) - a: the part of the I-divergence that no estimate affects."""
        values = self.job.data.ratings.matrix.values

        def part(entries: slice) -> float:
            logs = np.log(np.maximum(values[entries], np.finfo(np.float32).tiny))
            logs -= 1
            logs *= values[entries]
            return logs.sum(dtype=np.float64)

        return self.job.total(sum(run_slices(part, len(values), self.job.threads)))[0]
