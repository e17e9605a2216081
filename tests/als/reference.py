"""The least squares of gpucf/als/kernels.py in float64, a row at a time, and problems to try."""

import numpy as np

from gpucf.als.kernels import ClickMatrix, Problem
from gpucf.data.matrix import offsets_of

CONFIDENCES = np.linspace(0, 3, 256, dtype=np.float32)
CONFIDENCES[::5] = 0
NO_CLICK = -1


def random_codes(lengths, columns, seed=0):
    """A table of codes or NO_CLICK, with so many clicks in each row. A tenth have code 0."""
    random = np.random.default_rng(seed)
    table = np.full((len(lengths), columns), NO_CLICK)
    for row, length in zip(table, lengths, strict=True):
        codes = random.integers(256, size=length) * (random.random(length) > 0.1)
        row[random.choice(columns, length, replace=False)] = codes
    return table


def click_matrix(table):
    rows, columns = np.nonzero(table != NO_CLICK)
    offsets = offsets_of(np.bincount(rows, minlength=len(table)))
    return ClickMatrix(offsets, columns.astype(np.uint32), table[rows, columns].astype(np.uint8))


def confidences_of(table):
    return CONFIDENCES[np.maximum(table, 0)].astype(np.float64)


def random_problem(table, width, seed=0):
    """For the table's rows, on the host. The last three columns are padding."""
    random, (rows, columns) = np.random.default_rng(seed), table.shape
    used = np.arange(width) < width - 3
    problem = Problem(
        vectors=random.normal(0, width**-0.5, (rows, width)) * used,
        scales=random.uniform(0.5, 1.5, rows),
        penalties=random.uniform(0.1, 0.5, rows),
        masses=confidences_of(table).sum(axis=1),
        others=random.normal(0, width**-0.5, (columns, width)) * used,
        other_scales=random.uniform(0.5, 1.5, columns),
        gram=random.uniform(0.1, 2, width) * used,
        typical=random.uniform(0.5, 1.5, width) / width * used,
        confidences=CONFIDENCES,
    )
    return Problem(*(array.astype(np.float32) for array in problem))


def systems(table, problem):
    """For each row: its matrix, its right side, its preconditioner and its present value."""
    problem = Problem(*(array.astype(np.float64) for array in problem))
    for row, weights in enumerate(confidences_of(table)):
        weighted, diagonal = problem.others.T * weights, problem.gram + problem.penalties[row]
        yield (
            weighted @ problem.others + np.diag(diagonal),
            weighted @ (problem.scales[row] * problem.other_scales),
            diagonal + problem.masses[row] * problem.typical,
            problem.vectors[row],
        )


def exact(table, problem):
    rows = [np.linalg.solve(matrix, right) for matrix, right, _, _ in systems(table, problem)]
    return np.reshape(rows, problem.vectors.shape)


def conjugate_gradient(table, problem, steps):
    rows = []
    for matrix, right, preconditioner, x in systems(table, problem):
        residual = right - matrix @ x
        direction = residual / preconditioner
        norm = residual @ direction
        for _ in range(steps):
            if norm < 1e-25:
                break
            image = matrix @ direction
            step = norm / (direction @ image)
            x, residual = x + step * direction, residual - step * image
            old_norm, norm = norm, residual @ (residual / preconditioner)
            direction = residual / preconditioner + norm / old_norm * direction
        rows.append(x)
    return np.reshape(rows, problem.vectors.shape)
