"""The FPSGD paper's comparisons (Zhuang et al. 2013), as held-out RMSE against training time.

Every method starts from the same biases, and keeps the best of a few settings. The goal is the
RMSE that FPSGD reaches in GOAL_EPOCHS. Preparation and scoring are off the clock for all.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any
from unittest import mock

import numpy as np
from scipy.sparse import csr_matrix

from bench import sgd_baselines
from bench.ccd import ccd_passes
from bench.harness import Bench
from gpucf import FPSGD, Ratings
from gpucf.fpsgd.cpu import grid
from gpucf.fpsgd.cpu.passes import CpuFactorKernels

EPOCHS, GOAL_EPOCHS = 10, 7
SGD_SETTINGS = [(0.02, 0.01), (0.04, 0.01), (0.04, 0.02)]  # rate, penalty
CCD_SETTINGS = [(0.02, 2), (0.04, 2), (0.04, 4)]  # penalty, inner iterations
CCD_PASSES = 3
ROW_PENALTY = 4  # penalty * prior
STRIPES = grid.USER_STRIPES, grid.ITEM_STRIPES
Curve = list[tuple[float, float]]  # seconds, RMSE

# How each method rearranges the product's blocks, its stripes a thread, and its schedule.
METHODS: dict[str, tuple[sgd_baselines.Rearrange, tuple[int, int], str]] = {
    "FPSGD": (lambda blocked: blocked, STRIPES, "reproducible"),
    "FPSGD, dynamic schedule": (lambda blocked: blocked, STRIPES, "dynamic"),
    "DSGD's barriers": (sgd_baselines.Barriers, (1, 1), "reproducible"),
    "random order in blocks": (sgd_baselines.random_in_blocks, STRIPES, "dynamic"),
    "Hogwild": (sgd_baselines.Hogwild, STRIPES, "reproducible"),
    "FPSGD, scalar": (sgd_baselines.Scalar, STRIPES, "reproducible"),
}


def run(bench: Bench) -> None:
    for data in bench.datasets("ml10m"):
        train, test = data.ratings(), data.ratings("test")
        for factors in bench.factors(32):
            options = {"factors": factors, "device": "cpu", "threads": bench.threads}
            tried = {name: list(_sgd_curves(name, train, test, options)) for name in METHODS}
            tried["CCD++"] = list(_ccd_curves(train, test, options))
            goal = min(curve[GOAL_EPOCHS - 1][1] for curve in tried["FPSGD"])
            best = {
                name: min(curves, key=lambda curve: (_seconds_to(curve, goal), curve[-1][1]))
                for name, curves in tried.items()
            }
            title = f"{data.name}, {factors} factors"
            for name, curve in best.items():
                bench.record(f"{title}, {name}, to RMSE {goal:.4f}", _seconds_to(curve, goal), "s")
                bench.record("  its least RMSE", min(rmse for _, rmse in curve), "RMSE")
            if bench.plots:
                _plot(best, goal, f"synthetic {title}", bench.plots / "fpsgd-paper.svg")


def _seconds_to(curve: Curve, goal: float) -> float:
    """Between two scorings, the RMSE is taken to fall in a straight line."""
    for (before, above), (after, below) in zip([curve[0], *curve], curve, strict=False):
        if below <= goal:
            return after - (after - before) * (goal - below) / max(above - below, 1e-12)
    return np.inf


def _sgd_curves(
    name: str, train: Ratings, test: Ratings, options: dict[str, Any]
) -> Iterator[Curve]:
    rearrange, stripes, schedule = METHODS[name]
    block, made = CpuFactorKernels.block, []

    def block_once(*arguments: Any) -> Any:
        made[:] = made or [rearrange(block(*arguments))]
        return made[0]

    with (
        mock.patch.object(CpuFactorKernels, "block", block_once),
        mock.patch.multiple(grid, USER_STRIPES=stripes[0], ITEM_STRIPES=stripes[1]),
    ):
        for rate, penalty in SGD_SETTINGS:
            settings = {"learning_rate": rate, "regularization": penalty, "schedule": schedule}
            model = FPSGD(
                **options, **settings, prior=ROW_PENALTY / penalty, epochs=EPOCHS, choices=False
            )
            history = model.fit(train, test=test).history
            times = np.cumsum([epoch.seconds for epoch in history])
            yield [(time, epoch.test["rmse"]) for time, epoch in zip(times, history, strict=True)]


def _ccd_curves(train: Ratings, test: Ratings, options: dict[str, Any]) -> Iterator[Curve]:
    held = FPSGD(**options, epochs=1, choices=False).fit(train).trained
    biases, matrix, pairs = held.baseline, train.matrix, held.align(test)
    levels = biases.mean + biases.users[train.user_rows()] + biases.items[matrix.columns]
    residuals = csr_matrix((matrix.values - levels, matrix.columns, matrix.offsets))
    start = biases.predict(pairs.users, pairs.items, (-np.inf, np.inf))

    def rmse(p: np.ndarray, q: np.ndarray) -> float:
        scores = start + pairs.known * np.vecdot(p[pairs.users], q[pairs.items])
        return float(np.sqrt(np.mean((np.clip(scores, *held.span) - pairs.values) ** 2)))

    def passes(penalty: float, inner: int) -> Iterator[tuple[float, np.ndarray, np.ndarray]]:
        prior = ROW_PENALTY / penalty
        return ccd_passes(residuals, options["factors"], penalty, prior, inner, options["threads"])

    next(passes(1.0, 1))  # compiles
    for setting in CCD_SETTINGS:
        yield [(spent, rmse(p, q)) for spent, p, q in islice(passes(*setting), 8 * CCD_PASSES)]


def _plot(curves: dict[str, Curve], goal: float, title: str, path: Any) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.add_subplot(title=title, xlabel="training seconds", ylabel="held-out RMSE")
    for name, curve in curves.items():
        axes.semilogx(*zip(*curve, strict=True), ".-", label=name)
    axes.axhline(goal, color="grey", linestyle=":")
    axes.legend(fontsize="small")
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
