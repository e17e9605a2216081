"""The conjugate-gradient kernel of `gpucf.als.kernels`, for one width.

It takes rows a *tile* at a time through all of the stages that it is given. A tile is usually one
row, whose clicked vectors then stay in the cache from stage to stage. Where rows are long and the
other side is large, a tile is many rows, which visit one block of the other side together.

Indices are unsigned because numba checks signed ones for wrap-around.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy import float32, uint64

from gpucf.als.kernels import TINY, ClickMatrix, Problem, Workspace
from gpucf.jit.compiler import helper, kernel
from gpucf.jit.vectors import LANES, dots, gather, lane, load, prefetch, several, store, total

GROUP = 4  # clicks that share the loads of a row, and the work of summing lanes
AHEAD = 8  # clicks
ZERO, ONE = float32(0), float32(1)


@cache
def solver_kernel(width: int) -> Any:
    @helper
    def add_group(
        others: Any,
        columns: Any,
        weights: Any,
        targets: Any,
        source: Any,
        at: int,
        products: Any,
        place: int,
    ) -> Any:
        """Adds weight * (x . y - target) * y to a row of `products`, for x = source[at]."""
        pulls = weights * (dots(source, at, others, columns, width) - targets)
        for column in range(0, width, LANES):
            sums = load(products, place * width + column, LANES)
            for member in range(GROUP):
                sums = sums + lane(pulls, member) * load(
                    others, columns[member] * width + column, LANES
                )
            store(products, place * width + column, sums)

    @helper
    def walk(
        clicks: ClickMatrix,
        problem: Problem,
        space: Workspace,
        row: int,
        place: int,
        start: int,
        end: int,
        stage: int,
        steps: int,
        is_cold: bool,
    ) -> None:
        """The pass of a stage over some clicks of one row."""
        others, last_click = problem.others, len(clicks.columns) - 1
        squares = load(problem.confidences, 0, GROUP) * ZERO
        for first in range(start, end, GROUP):
            if is_cold:
                for member in range(GROUP):
                    soon = clicks.columns[uint64(min(first + AHEAD + member, last_click))]
                    prefetch(others, soon * width, width)
            if first + GROUP <= end:
                columns = several(clicks.columns, first, 1, GROUP)
                weights = gather(problem.confidences, several(clicks.codes, first, 1, GROUP))
            else:  # the last click stands in for the missing ones, with code 0 and so no weight
                a, b, c = uint64(first), uint64(min(first + 1, end - 1)), uint64(end - 1)
                columns = (
                    np.int64(clicks.columns[a]),
                    np.int64(clicks.columns[b]),
                    np.int64(clicks.columns[c]),
                    np.int64(clicks.columns[c]),
                )
                codes = (
                    np.int64(clicks.codes[a]),
                    clicks.codes[b] * np.int64(first + 1 < end),
                    clicks.codes[c] * np.int64(first + 2 < end),
                    np.int64(0),
                )
                weights = gather(problem.confidences, codes)
            if stage == 0:
                targets = problem.scales[uint64(row)] * gather(problem.other_scales, columns)
                add_group(
                    others,
                    columns,
                    ZERO - weights,
                    targets,
                    problem.vectors,
                    row,
                    space.products,
                    place,
                )
            elif stage < steps:
                add_group(
                    others, columns, weights, ZERO, space.directions, place, space.products, place
                )
            else:
                scores = dots(space.directions, place, others, columns, width)
                squares = squares + weights * scores * scores
        space.curvatures[uint64(place)] += total(squares)

    @helper
    def advance(
        problem: Problem, space: Workspace, row: int, place: int, stage: int, steps: int
    ) -> None:
        """What a stage does to one row before its pass."""
        x, own = row * width, place * width
        penalty, mass = problem.penalties[uint64(row)], problem.masses[uint64(row)]
        zeros, step = load(problem.gram, 0, LANES) * ZERO, ZERO
        if stage > 1:
            sums = zeros
            for column in range(0, width, LANES):
                d = load(space.directions, own + column, LANES)
                pull = (load(problem.gram, column, LANES) + penalty) * d
                sums = sums + d * (pull + load(space.products, own + column, LANES))
            curvature = total(sums) + space.curvatures[uint64(place)]
            step = space.norms[uint64(place)] / curvature if curvature > TINY else ZERO
            for column in range(0, width, LANES):
                d = load(space.directions, own + column, LANES)
                store(
                    problem.vectors, x + column, load(problem.vectors, x + column, LANES) + step * d
                )
        if 0 < stage <= steps:
            sums = zeros
            for column in range(0, width, LANES):
                diagonal = load(problem.gram, column, LANES) + penalty
                product = load(space.products, own + column, LANES)
                if stage == 1:
                    r = product - diagonal * load(problem.vectors, x + column, LANES)
                else:
                    product = product + diagonal * load(space.directions, own + column, LANES)
                    r = load(space.residuals, own + column, LANES) - step * product
                z = r / (diagonal + mass * load(problem.typical, column, LANES))
                store(space.residuals, own + column, r)
                store(space.products, own + column, z)
                sums = sums + r * z
            norm, old_norm = total(sums), space.norms[uint64(place)]
            keep = norm / old_norm if old_norm > TINY else ZERO
            for column in range(0, width, LANES):
                d = load(space.products, own + column, LANES)
                if stage > 1:  # before that, the workspace may hold anything, even NaN
                    d = d + keep * load(space.directions, own + column, LANES)
                store(space.directions, own + column, d)
            space.norms[uint64(place)] = norm
        for column in range(0, width, LANES):
            store(space.products, own + column, zeros)
        space.curvatures[uint64(place)] = ZERO

    @kernel
    def run_stages(
        clicks: ClickMatrix,
        problem: Problem,
        space: Workspace,
        cursors: np.ndarray,
        first_row: int,
        last_row: int,
        first_stage: int,
        last_stage: int,
        steps: int,
        block: int,
    ) -> None:
        """A tile has as many rows as `cursors`, and `block` rows of the other side make a block."""
        other_count = len(problem.other_scales)
        for tile in range(first_row, last_row, len(cursors)):
            size = min(len(cursors), last_row - tile)
            for stage in range(first_stage, last_stage):
                for place in range(size):
                    advance(problem, space, tile + place, place, stage, steps)
                    cursors[uint64(place)] = clicks.offsets[uint64(tile + place)]
                if stage > steps:
                    continue
                for limit in range(block, other_count + block, block):
                    for place in range(size):
                        start, end = (
                            cursors[uint64(place)],
                            clicks.offsets[uint64(tile + place + 1)],
                        )
                        if limit < other_count:
                            soon = cursors[uint64(min(place + 4, size - 1))]
                            prefetch(clicks.columns, soon, 32)
                            prefetch(clicks.codes, soon, 1)
                            last, end = end, start
                            while end < last and clicks.columns[uint64(end)] < limit:
                                end += 1
                            cursors[uint64(place)] = end
                        is_cold = block >= other_count and (
                            stage == first_stage or size > 1 or (end - start) * width > 1 << 17
                        )
                        walk(
                            clicks,
                            problem,
                            space,
                            tile + place,
                            place,
                            start,
                            end,
                            stage,
                            steps,
                            is_cold,
                        )

    return run_stages
