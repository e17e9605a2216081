"""The self-check of co-clustering's kernels: one iteration's passes, beside plain NumPy."""

from functools import partial

import numpy as np

from gpucf.coclustering.cuda.passes import CudaClusterKernels
from gpucf.coclustering.kernels import Clustering, Detail, ItemRange, Terms, table_width
from gpucf.device.cuda.backend import CudaBackend
from gpucf.device.cuda.planted import planted_matrix
from gpucf.device.cuda.self_check import SelfCheck, expect

CLUSTERS = 3, 17  # the items' take two tiles
SHRINKAGE = 2.0


def coclustering_check(divergence: str) -> SelfCheck:
    return SelfCheck(f"co-clustering ({divergence})", partial(_check, divergence))


def _check(divergence: str, gpu: CudaBackend) -> None:
    """Lists of two hold the users' and then the items'. No number of clusters is compiled in."""
    up, down, multiplies = gpu.to_device, gpu.to_host, divergence == "i-divergence"
    combine = np.multiply if multiplies else np.add
    random, matrix = np.random.default_rng(0), planted_matrix(gpu, row_length=40)
    counts, values = [matrix.user_count, matrix.item_count], matrix.values
    ends = [matrix.user_rows().astype(np.int64), matrix.columns.astype(np.int64)]
    labels = [random.integers(CLUSTERS[s], size=counts[s], dtype=np.uint8) for s in (0, 1)]
    levels = [random.uniform(0.1, 0.3, count).astype(np.float32) for count in counts]
    sides = [
        Clustering(up(labels[s]), up(levels[s]), gpu.zeros((counts[s], CLUSTERS[1 - s], 2)))
        for s in (0, 1)
    ]
    kernels = CudaClusterKernels(gpu, divergence)
    passes = kernels.load([ItemRange(matrix, slice(0, matrix.item_count))])
    passes.user_sums(0, *sides)
    sides[1].sums[...] = passes.item_sums(0, *sides)

    baseline = combine(levels[0][ends[0]], levels[1][ends[1]])
    addends = (values, baseline) if multiplies else (values - baseline, None)
    tables = []
    for own, other in (0, 1), (1, 0):
        side, clusters = sides[own], CLUSTERS[other]
        cells = ends[own] * clusters + labels[other][ends[other]]
        columns = [np.bincount(cells, addend, counts[own] * clusters) for addend in addends]
        sums = np.stack(columns, axis=1).reshape(side.sums.shape)
        expect("row sums", down(side.sums), sums, relative=1e-4)
        blocks = [sums[labels[own] == label].sum(axis=0) for label in range(CLUSTERS[own])]
        expect("block sums", kernels.block_sums(side, CLUSTERS[own]), blocks, relative=1e-4)

        targets, offsets = random.uniform(1, 2, (2, CLUSTERS[own], clusters)).astype(np.float32)
        table = up(np.ones((counts[own], table_width(clusters)), np.float32))
        kernels.fill_table(side, Terms(Detail.CELL, SHRINKAGE, targets, offsets), table)
        means = (sums[..., 0] + SHRINKAGE * targets[labels[own]]) / (sums[..., 1] + SHRINKAGE)
        known = combine(combine(levels[own][:, None], means), offsets[labels[own]])
        expect("table entries", down(table)[:, :clusters], known, relative=1e-4)
        tables.append(table)

    for own, other, find_costs in (0, 1, passes.user_costs), (1, 0, partial(passes.item_costs, 0)):
        costs = find_costs(tables[own], tables[other], sides[other].labels)
        got = down(costs)[:, : CLUSTERS[own]].astype(np.float32)
        fixed = down(tables[own])[ends[own], labels[other][ends[other]]]
        ratings = np.bincount(ends[own], minlength=counts[own])
        for cluster, column in enumerate(down(tables[other]).T[: CLUSTERS[own]]):
            candidate = column[ends[other]]
            if multiplies:
                terms = fixed * candidate - values * np.log(candidate)
            else:
                terms = np.square(values - fixed - candidate)
            known = np.bincount(ends[own], terms, counts[own])
            expect("costs", got[:, cluster], known, relative=1e-4, absolute=1e-5 * ratings)
        chosen = kernels.cheapest(costs.astype(np.float32), CLUSTERS[own])
        expect("labels", down(chosen), got.argmin(axis=1))
