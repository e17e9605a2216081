"""From a trained co-clustering's sums to its estimates, on the host."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from gpucf.coclustering.bases import Estimator, link
from gpucf.coclustering.cpu.loops import sum_pairs
from gpucf.coclustering.kernels import Clustering, ClusterKernels, Terms
from gpucf.coclustering.workspace import make_kernels
from gpucf.data.matrix import ValueRange
from gpucf.device.cpu.backend import CpuBackend
from gpucf.resources import require_memory
from gpucf.threads import run_slices
from gpucf.trained.parameters import Bilinear, RowArrays


@dataclass(frozen=True, eq=False)
class ClusterRows(RowArrays):
    labels: np.ndarray  # uint8 [rows, starts]
    levels: np.ndarray  # float32 [rows]
    sums: np.ndarray  # float32 [rows, starts, the other side's clusters, 2]
    summed: np.ndarray  # int64 [rows]: the ratings in those sums

    def of_start(self, start: int) -> Clustering:
        labels, sums = (np.ascontiguousarray(array[:, start]) for array in (self.labels, self.sums))
        return Clustering(labels, self.levels, sums)


def table_of(kernels: ClusterKernels, side: Clustering, terms: Terms, width: int) -> np.ndarray:
    table = np.ones((len(side.labels), width), np.float32)
    kernels.fill_table(side, terms, table)
    return table


class ScoreTables:
    """score = the sum over starts s of users[u, s, label of i] + items[i, s, label of u].

    Under I-divergence the tables hold logarithms, so the starts' estimates are averaged
    geometrically, and top-N lists can still come from a bilinear form.
    """

    def __init__(
        self,
        sides: tuple[ClusterRows, ClusterRows],
        block_sums: np.ndarray,
        estimator: Estimator,
        span: ValueRange,
        threads: int,
    ) -> None:
        kernels = make_kernels(CpuBackend(threads), estimator.divergence)
        self._link = partial(link, multiplies=estimator.multiplies, span=span)
        self._labels = [side.labels for side in sides]
        shapes = [side.sums.shape[:3] for side in sides]
        need = 4 * sum(int(np.prod(shape)) for shape in shapes)
        require_memory(need, "Predicting with this model", "Use a machine with more memory.")
        self._tables: list[np.ndarray] = [np.empty(shape, np.float32) for shape in shapes]
        for start, sums in enumerate(block_sums):
            for side, terms, tables in zip(
                sides, estimator.terms(sums, "user"), self._tables, strict=True
            ):
                table = table_of(kernels, side.of_start(start), terms, tables.shape[2])
                if estimator.multiplies:
                    np.log(table, out=table)
                np.divide(table, len(block_sums), out=tables[:, start])

    def predict(self, user_rows: np.ndarray, item_rows: np.ndarray, threads: int) -> np.ndarray:
        scores = np.empty(len(user_rows), np.float32)

        def work(pairs: slice) -> None:
            rows = user_rows[pairs], item_rows[pairs]
            sum_pairs(*self._tables, *self._labels, *rows, scores[pairs])

        run_slices(work, len(scores), threads)
        return self._link(scores)

    def bilinear(self) -> Bilinear:
        """Each side's table meets the other side's labels, one-hot.

        A row's mean goes into its bias, so that similar rows are alike in taste, not in level.
        """
        widths = [table[0].size for table in self._tables]
        need = 4 * sum(widths) * sum(map(len, self._tables))
        require_memory(need, "Ranking with this model", "Use fewer clusters, or fewer starts.")
        vectors = [np.zeros((len(table), sum(widths)), np.float32) for table in self._tables]
        biases = []
        for side, (table, first) in enumerate(zip(self._tables, (0, widths[0]), strict=True)):
            means = table.mean(axis=2, keepdims=True)
            biases.append(means.sum(axis=(1, 2)))
            vectors[side][:, first : first + widths[side]] = (table - means).reshape(len(table), -1)
            columns = first + table.shape[2] * np.arange(table.shape[1]) + self._labels[1 - side]
            np.put_along_axis(vectors[1 - side], columns, 1, axis=1)
        return Bilinear(vectors[0], vectors[1], biases[0], biases[1], self._link)
