"""From the sums in a co-clustering's model file to its estimates, on the host."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from gpucf.algorithms.coclustering.bases import Estimator, link
from gpucf.backends.coclustering_protocol import ClusterKernels, Side, Terms
from gpucf.backends.cpu.backend import CpuBackend
from gpucf.backends.cpu.coclustering_kernels import sum_pairs
from gpucf.models.hooks import Bilinear
from gpucf.models.knowledge import Knowledge
from gpucf.models.model_file import Arrays
from gpucf.resources import require_memory
from gpucf.threads import run_slices


def estimator_of(knowledge: Knowledge) -> Estimator:
    return Estimator(**knowledge.details["estimator"])


def side_of(arrays: Arrays, name: str, start: int) -> Side:
    labels, sums = (arrays[f"{name}_{part}"][:, start] for part in ("labels", "sums"))
    return Side(np.ascontiguousarray(labels), arrays[f"{name}_levels"], np.ascontiguousarray(sums))


def table_of(kernels: ClusterKernels, side: Side, terms: Terms, width: int) -> np.ndarray:
    table = np.ones((len(side.labels), width), np.float32)
    kernels.fill_table(side, terms, table)
    return table


class ScoreTables:
    """score = the sum over starts s of users[u, s, label of i] + items[i, s, label of u].

    Under I-divergence the tables hold logarithms, so the starts' estimates are averaged
    geometrically, and top-N lists can still come from a bilinear form.
    """

    def __init__(self, knowledge: Knowledge, threads: int) -> None:
        self.knowledge, self._threads = knowledge, threads
        estimator, blocks = estimator_of(knowledge), knowledge.shared_arrays["block_sums"]
        kernels = CpuBackend(threads).cluster_kernels(estimator.divergence)
        self._link = partial(link, multiplies=estimator.multiplies, span=knowledge.span)
        self._labels = knowledge.user_arrays["user_labels"], knowledge.shared_arrays["item_labels"]
        shapes = [arrays[f"{name}_sums"].shape[:3] for name, arrays in self._sides()]
        need = 4 * sum(int(np.prod(shape)) for shape in shapes)
        require_memory(need, "Predicting with this model", "Use a machine with more memory.")
        self._tables: list[np.ndarray] = [np.empty(shape, np.float32) for shape in shapes]
        for start, sums in enumerate(blocks):
            sides = zip(self._sides(), estimator.terms(sums, "user"), self._tables, strict=True)
            for (name, arrays), terms, tables in sides:
                table = table_of(kernels, side_of(arrays, name, start), terms, tables.shape[2])
                if estimator.multiplies:
                    np.log(table, out=table)
                np.divide(table, len(blocks), out=tables[:, start])

    def _sides(self) -> Iterator[tuple[str, Arrays]]:
        yield "user", self.knowledge.user_arrays
        yield "item", self.knowledge.shared_arrays

    def predict(self, user_rows: np.ndarray, item_rows: np.ndarray) -> np.ndarray:
        scores = np.empty(len(user_rows), np.float32)

        def work(pairs: slice) -> None:
            rows = user_rows[pairs], item_rows[pairs]
            sum_pairs(*self._tables, *self._labels, *rows, scores[pairs])

        run_slices(work, len(scores), self._threads)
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
