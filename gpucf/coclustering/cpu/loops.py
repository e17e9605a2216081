"""Co-clustering's numba kernels, for the formulas of `gpucf.coclustering.kernels`.

Both passes walk a run of users in row order. For the users they gather from the items' table, and
for the items they scatter into one, which begins at `first_item`. Where a rating touches one cell
of an item table, that table is laid out by cluster, so that a user's ratings sweep one slice.

Indices are unsigned because numba checks signed ones for wrap-around.
"""

from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic
from numpy import float32, uint64

from gpucf.coclustering.kernels import FLOOR, LEAST_ENTRY, TILE, TOTAL, WEIGHT, Detail
from gpucf.jit.compiler import helper, kernel
from gpucf.jit.vectors import INT, Vector, load, prefetch, store

ROW, CELL = int(Detail.ROW), int(Detail.CELL)
ZERO, ONE = float32(0), float32(1)
AHEAD = uint64(24)  # ratings
CACHED_CELLS = 1 << 19  # of a table. A smaller one is not worth prefetching


@intrinsic
def pair(_: Any, total: Any, weight: Any) -> Any:
    """A cell of the sums as a vector, so that one load and one store update it."""
    vector = Vector(2)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(vector.llvm(ir.Undefined), arguments[0], INT(0))
        return builder.insert_element(first, arguments[1], INT(1))

    return vector(types.float32, types.float32), emit


@cache
def sums_kernel(multiplies: bool, for_items: bool) -> Any:
    @kernel
    def add_sums(
        offsets: np.ndarray,
        columns: np.ndarray,
        values: np.ndarray,
        user_levels: np.ndarray,
        item_levels: np.ndarray,
        labels: np.ndarray,
        first_item: int,
        sums: np.ndarray,
    ) -> None:
        """`labels` are the other side's. The items' `sums` are [clusters, items, 2]."""
        stride = sums.shape[1]
        for user in range(len(offsets) - 1):
            level = user_levels[user]
            base = labels[user] * stride - first_item if for_items else user * stride
            for entry in range(uint64(offsets[user]), uint64(offsets[user + 1])):
                item, value = columns[entry], values[entry]
                cell = 2 * (base + (item if for_items else labels[item]))
                if multiplies:
                    added = pair(value, level * item_levels[item])
                else:
                    added = pair(value - level - item_levels[item], ONE)
                store(sums, cell, load(sums, cell, 2) + added)

    return add_sums


@cache
def costs_kernel(multiplies: bool, for_items: bool) -> Any:
    @helper
    def add_cost(costs: Any, value: float32, fixed: float32, candidates: Any, logs: Any) -> Any:
        if multiplies:
            return costs + (fixed * candidates - value * logs)
        errors = (value - fixed) - candidates
        return costs + errors * errors

    @helper
    def add_user_cost(costs: Any, item: int, value: float32, tables: Any) -> Any:
        fixed, candidates, logs, labels, width, tile = tables
        place = tile + item * width
        rows = load(candidates, place, TILE), load(logs, place, TILE)
        return add_cost(costs, value, fixed[labels[item]], *rows)

    @kernel
    def add_costs(
        offsets: np.ndarray,
        columns: np.ndarray,
        values: np.ndarray,
        fixed: np.ndarray,
        candidates: np.ndarray,
        logs: np.ndarray,
        labels: np.ndarray,
        first_item: int,
        costs: np.ndarray,
    ) -> None:
        """`labels` are the other side's. The items' `fixed` is [clusters, items]."""
        width, last = costs.shape[1], uint64(len(columns))
        is_large = candidates.size > CACHED_CELLS
        for user in range(len(offsets) - 1):
            entries = range(uint64(offsets[user]), uint64(offsets[user + 1]))
            for tile in range(0, width, TILE):
                own = user * width + tile
                if for_items:
                    label = labels[user]
                    tables = load(candidates, own, TILE), load(logs, own, TILE)
                    for at in entries:
                        item = columns[at] - first_item
                        place = tile + item * width
                        rating = values[at], fixed[label, uint64(item)]
                        store(costs, place, add_cost(load(costs, place, TILE), *rating, *tables))
                else:
                    # Two sums, so that neither waits for the other's last addition.
                    even = load(costs, own, TILE)
                    odd, entry, end = even * ZERO, uint64(offsets[user]), uint64(offsets[user + 1])
                    own_tables = fixed[user], candidates, logs, labels, width, tile
                    while entry + uint64(1) < end:
                        if is_large:
                            for soon in range(entry + AHEAD, min(entry + AHEAD + uint64(2), last)):
                                prefetch(candidates, tile + columns[soon] * width, 1)
                        even = add_user_cost(even, columns[entry], values[entry], own_tables)
                        entry += uint64(1)
                        odd = add_user_cost(odd, columns[entry], values[entry], own_tables)
                        entry += uint64(1)
                    if entry < end:
                        even = add_user_cost(even, columns[entry], values[entry], own_tables)
                    store(costs, own, even + odd)

    return add_costs


@cache
def table_kernel(multiplies: bool, detail: int) -> Any:
    """With both as constants, the loop over the clusters has no branch, and is vectorised."""

    @kernel
    def fill_table(
        labels: np.ndarray,
        levels: np.ndarray,
        sums: np.ndarray,
        shrinkage: float32,
        targets: np.ndarray,
        offsets: np.ndarray,
        table: np.ndarray,
    ) -> None:
        clusters, cells = uint64(sums.shape[1]), sums.reshape(len(sums), 2 * sums.shape[1])
        for row in range(uint64(len(labels))):
            label, level, total, weight = labels[row], levels[row], ZERO, ZERO
            if detail == ROW:
                for cluster in range(clusters):
                    total += sums[row, cluster, TOTAL]
                    weight += sums[row, cluster, WEIGHT]
            for cluster in range(clusters):
                if detail == CELL:
                    total = cells[row, uint64(2) * cluster + uint64(TOTAL)]
                    weight = cells[row, uint64(2) * cluster + uint64(WEIGHT)]
                target, offset = targets[label, cluster], offsets[label, cluster]
                shrunk = (total + shrinkage * target) / (weight + shrinkage)
                mean = shrunk if weight > 0 else target
                if multiplies:
                    entry = level * max(mean, float32(FLOOR)) * offset
                    table[row, cluster] = max(entry, float32(LEAST_ENTRY))
                else:
                    table[row, cluster] = level + (mean + offset)

    return fill_table


@kernel
def add_by_label(labels: np.ndarray, rows: np.ndarray, groups: np.ndarray) -> None:
    for row in range(uint64(len(labels))):
        label = labels[row]
        for column in range(uint64(rows.shape[1])):
            groups[label, column] += rows[row, column]


@kernel
def drain(partials: np.ndarray, first: int, totals: np.ndarray) -> None:
    """Move the columns of float32 [stripes, cells] from `first` on into float64 `totals`."""
    for stripe in range(len(partials)):
        for cell in range(uint64(len(totals))):
            place = uint64(first) + cell
            totals[cell] += partials[stripe, place]
            partials[stripe, place] = 0


@kernel
def find_cheapest(costs: np.ndarray, clusters: int, labels: np.ndarray) -> None:
    for row in range(uint64(len(labels))):
        best, least = 0, costs[row, 0]
        for cluster in range(1, clusters):
            cost = costs[row, uint64(cluster)]
            best = cluster if cost < least else best
            least = min(least, cost)
        labels[row] = best


@kernel
def sum_pairs(
    user_tables: np.ndarray,
    item_tables: np.ndarray,
    user_labels: np.ndarray,
    item_labels: np.ndarray,
    users: np.ndarray,
    items: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Tables are [rows, starts, the other side's clusters], and labels [rows, starts]."""
    for n in range(len(scores)):
        user, item, score = users[n], items[n], ZERO
        for start in range(uint64(user_labels.shape[1])):
            score += user_tables[user, start, item_labels[item, start]]
            score += item_tables[item, start, user_labels[user, start]]
        scores[n] = score
